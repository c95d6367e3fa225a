"""`zoo tune`."""

import math
import textwrap
from collections.abc import Mapping, Sequence

import click

from zoo import TuneResult, TuneTrial
from zoo._catalog.notation import parse_dim
from zoo._cli.invocation import Invocation, command, data_option, once_each
from zoo._cli.models import first_run
from zoo._cli.progress import showing_progress
from zoo._cli.terminal import fields, plain, show, show_json, styled, wrapped
from zoo._types.model import shown_accuracy, shown_figure, shown_name

_AS_IT_IS = "as it is"
_WIDEST_FORM = 38
_WORTH_A_FOOTNOTE = 0.02
_LONGEST_DETAIL = 160
_WORTH_A_LOWER_FLOOR = 0.9
_LOWEST_FLOOR_TO_SUGGEST = 0.9


@command(
    "tune",
    "zoo tune bert-base-cased",
    "zoo tune bert-base-cased --dim batch=8 --dim sequence=64",
    "zoo tune bert-base-cased --backend onnxruntime --data texts.txt --floor 0.95",
    workers=True,
)
@click.argument("name")
@click.option(
    "--backend",
    "backends",
    multiple=True,
    metavar="B",
    help="Try only this backend. Can be repeated. [default: all that work here]",
)
@click.option(
    "--dim",
    "dims",
    multiple=True,
    metavar="NAME=SIZE",
    help="A size to time it at. The stored model still takes any.",
)
@click.option(
    "--floor",
    type=float,
    metavar="X",
    help="The share of NAME's answers to keep, or with no task the cosine. "
    "1 keeps full precision. "
    "[default: 0.99, or cosine 0.999]",
)
@data_option
def tune(
    invocation: Invocation,
    name: str,
    backends: tuple[str, ...],
    dims: tuple[str, ...],
    floor: float | None,
    data: str | None,
) -> None:
    """Find a model's fastest form that is still right.

    It tries fusions, precisions and backends, and stores the winner as NAME:tuned, which then
    runs on that backend. NAME is unchanged. A lower precision needs real inputs to be judged
    on: the task's samples, a bundle, or --data.
    """
    sizes = once_each(map(parse_dim, dims))
    with showing_progress():
        result = invocation.zoo.tune(name, backends=backends, dims=sizes, floor=floor, data=data)
    if invocation.json:
        show_json(result)
    else:
        show(*tuning_lines(result))


def tuning_lines(result: TuneResult) -> list[str]:
    model, trials = result.model, result.trials
    ran = [t for t in trials if t.backend and (t.median_ms or not _left_out(t))]
    fusions = _numbered_fusions(ran)
    lines = [f"{plain(model.name)}: {styled(model.verification.status)}", *fields(_verdict(result))]
    widths = [len(_form(trial, fusions)) for trial in ran]
    room = max((width for width in widths if width <= _WIDEST_FORM), default=0)
    if fusions:
        lines += ["", "fusions", *(f"  {n}  {plain(name)}" for name, n in fusions.items())]
    for backend in dict.fromkeys(trial.backend for trial in ran):
        lines += ["", *wrapped(f"on {backend}")]
        for trial in (trial for trial in ran if trial.backend == backend):
            mark = "*" if _winner_then(trial, trials[0]) else " "
            lines += _trial_lines(trial, _form(trial, fusions), room, mark, result.measure)
    if then := next(filter(None, (_winner_then(trial, trials[0]) for trial in ran)), None):
        lines += ["", *wrapped(f"* from the short trials, in which the winner took {_shown(then)}")]
    if others := _not_run([trial for trial in trials if trial not in ran]):
        lines += ["", "not run", *others]
    return [*lines, "", *_lower_floor(result, fusions), f"next: {plain(first_run(model))}"]


def _verdict(result: TuneResult) -> list[tuple[str, str]]:
    winner, baseline, parent = result.trials[0], result.baseline, result.model.parent
    time = _time(winner)
    if baseline == winner:
        speed = f"{time}; nothing was clearly faster than {parent} as it is"
    elif baseline.slowdown is None:
        speed = f"{time}; {parent} does not run on {baseline.backend}"
    elif baseline.outcome == "within_noise":
        speed = f"{time}, within noise of {parent} on {baseline.backend}"
    elif baseline.slowdown < 1:
        speed = f"{time}, slower than {parent} on {baseline.backend}, which takes {_time(baseline)}"
    else:
        speed = f"{baseline.slowdown:.2f} times as fast as {parent}: {time}, from {_time(baseline)}"
    sizes = ", ".join(f"{dim}={size}" for dim, size in result.dims.items())
    sizes += f", and then {result.steps} tokens one by one" if result.steps else ""
    verification = result.model.verification
    rows = [
        ("speed", speed),
        ("at", sizes),
        ("backend", winner.backend),
        ("passes", " + ".join(winner.passes) or "none"),
        *_accuracy(result),
        ("why", verification.detail if verification.status == "unverified" else None),
    ]
    return [(label, text) for label, text in rows if text]


def _accuracy(result: TuneResult) -> list[tuple[str, str]]:
    accuracy = result.model.verification.accuracy
    if accuracy is None or accuracy.measure is None:
        return [("accuracy", "in full precision; --data lets it try lower ones")]
    figure = f"{shown_accuracy(accuracy)}; the floor is {result.floor:g}"
    return [("accuracy", figure), ("samples", accuracy.samples)]


def _winner_then(trial: TuneTrial, winner: TuneTrial) -> float | None:
    """The winner's time when this trial was timed, if it is not the one that is shown."""
    if not (trial.median_ms and trial.slowdown and winner.median_ms):
        return None
    then = trial.median_ms / trial.slowdown
    return then if abs(then / winner.median_ms - 1) > _WORTH_A_FOOTNOTE else None


def _trial_lines(
    trial: TuneTrial, form: str, room: int, mark: str, measure: str | None
) -> list[str]:
    above = wrapped(form, "  ") if len(form) > room else []
    label = f"{'' if above else plain(form):{room}}  {_time(trial):>9}{mark} "
    return [*above, *wrapped(_reason(trial, measure), "  ", label)]


def _reason(trial: TuneTrial, measure: str | None = None) -> str:
    figure = ""
    if measure and trial.measured is not None:
        figure = f"{shown_name(measure)} {shown_figure(measure, trial.measured)}"
    inexact = figure and f", {figure}"
    if trial.outcome == "won":
        return f"won{inexact}"
    if trial.outcome == "within_noise":
        return f"within noise{inexact}"
    if trial.outcome == "slower" and trial.slowdown:
        if trial.slowdown < 2:
            return f"{trial.slowdown - 1:.0%} slower{inexact}"
        return f"{trial.slowdown:.1f} times as slow{inexact}"
    detail = textwrap.shorten(trial.detail or "", _LONGEST_DETAIL, placeholder=" ...")
    if trial.outcome == "below_floor":
        return f"below the floor: {detail or figure}"
    word = {"unsupported": "refused" if trial.backend else "failed"}.get(trial.outcome)
    return detail if trial.outcome == "skipped" else f"{word or trial.outcome}: {detail}"


def _not_run(trials: Sequence[TuneTrial]) -> list[str]:
    """Those that share a reason share a line."""
    names: dict[str, list[str]] = {}
    for trial in trials:
        missing = trial.outcome == "unavailable" and ":" not in (trial.backend or ":")
        reason = "unavailable (`zoo backends` says why)" if missing else _reason(trial)
        names.setdefault(reason, []).append(trial.backend or trial.passes[-1])
    lines = []
    for reason, which in names.items():
        lines += [*wrapped(", ".join(dict.fromkeys(which)), "  "), *wrapped(reason, "    ")]
    return lines


def _lower_floor(result: TuneResult, fusions: Mapping[str, int]) -> list[str]:
    for trial in result.trials:
        reached, slowdown = trial.measured or 0, trial.slowdown or 1
        near = _LOWEST_FLOOR_TO_SUGGEST < reached < result.floor
        if trial.outcome == "below_floor" and near and slowdown < _WORTH_A_LOWER_FLOOR:
            steps = 10 ** max(3, math.ceil(-math.log10(1 - reached)))
            floor = math.floor(reached * steps) / steps
            return wrapped(
                f"--floor {floor:g} admits {_form(trial, fusions)} on {trial.backend}, "
                f"about {1 / slowdown:.1f} times as fast again",
                label="hint: ",
            )
    return []


def _left_out(trial: TuneTrial) -> bool:
    return trial.outcome in ("skipped", "unavailable")


def _numbered_fusions(trials: Sequence[TuneTrial]) -> dict[str, int]:
    """Several fusions' names do not fit a row. Where no row has several, none is numbered."""
    chains = [[name for name in trial.passes if name.startswith("fuse-")] for trial in trials]
    chains.sort(key=len, reverse=True)
    names = dict.fromkeys(name for chain in chains for name in chain) if chains[0][1:] else {}
    return {name: number for number, name in enumerate(names, 1)}


def _form(trial: TuneTrial, fusions: Mapping[str, int]) -> str:
    numbers = [str(fusions[name]) for name in trial.passes if name in fusions]
    fused = [f"fusion{'s' if numbers[1:] else ''} {','.join(numbers)}"] if numbers else []
    return " + ".join([*fused, *(n for n in trial.passes if n not in fusions)]) or _AS_IT_IS


def _time(trial: TuneTrial) -> str:
    return "" if trial.median_ms is None else _shown(trial.median_ms)


def _shown(time: float) -> str:
    return f"{time:.3g} ms" if time < 999.5 else f"{time / 1000:.3g} s"
