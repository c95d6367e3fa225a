"""`zoo tune`: search, race the best few, and store the winner as `NAME:tuned`."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from msgspec import structs

from zoo._base.errors import UsageError, VerificationError, ZooError
from zoo._base.events import collected_notes, note
from zoo._build.build import build
from zoo._build.job import Policy, job_of_record
from zoo._catalog.notation import check_name
from zoo._commands.tune.candidates import backends_to_try, fusions_to_try, precisions_to_try
from zoo._commands.tune.runner import TrialRunner, failed
from zoo._commands.tune.search import search
from zoo._commands.tune.trials import Trial, finalists, preferred, standings, tied_in_a_race
from zoo._plugins.choice import name_of
from zoo._store.integrity import intact_model
from zoo._store.record import Record
from zoo._store.workspace import Workspace
from zoo._timing.sizes import check_dims, named_sizes, shapes_for
from zoo._types.model import DEFAULT_BACKEND, Model, shown_accuracy
from zoo._types.results import TuneResult
from zoo._verify.floors import TUNING, check_floor


def tune_model(
    workspace: Workspace,
    record: Record,
    named: Sequence[str],
    dims: Mapping[str, int],
    floor: float | None,
) -> TuneResult:
    check_floor(floor)
    parent = parent_to_tune(workspace, record)
    graphs = parent.model.graphs
    floor = floor or parent.entry.floor
    # No sample can show that a lower precision keeps every answer, and float noise is no loss.
    exact, floor = floor == 1, None if floor == 1 else floor
    check_dims([graphs], dims)
    with workspace.store.staging() as folder, workspace.worker() as worker:
        with collected_notes():  # What a backend says of its options is in their rows.
            backends, left_out = backends_to_try(worker, named)
        worker.close()
        floors = replace(TUNING, asked=floor)
        runner = TrialRunner(workspace, worker, parent, dims, floors, folder, exact=exact)
        # `--backend onnxruntime:threads=1` is fairly compared only with the parent on one thread.
        usual = next((b for b in backends if name_of(b) == DEFAULT_BACKEND), None)
        baseline = runner.baseline(usual or DEFAULT_BACKEND)
        precisions, skipped = precisions_to_try(backends, floor, runner.against_rounding)
        # The default backend goes first, since its time decides which others are measured.
        backends.sort(key=lambda backend: backend != usual)
        fusions, apart = fusions_to_try()
        tried = search(runner, backends, fusions, precisions, apart=apart, named=bool(named))
        if not (best := finalists(tried)):
            raise _no_winner(parent.model, tried)
        if baseline.holds and baseline not in best:
            best.append(baseline)
        runner.keep_only([trial.passes for trial in best])
        raced = runner.final_race(best)
    model, winner, raced = _store_the_best(workspace, parent, raced, backends, floor)
    if usual is None:
        tried.append(baseline)
        raced = [_for_comparison(t, winner) if t.key == baseline.key else t for t in raced]
    rows = standings(winner, raced, [*tried, *runner.unbuilt.values(), *left_out, *skipped])
    sizes = map(named_sizes, graphs, shapes_for(graphs, dims, runner.steps))
    accuracy = model.verification.accuracy
    return TuneResult(
        model=model,
        floor=accuracy.floor if accuracy else floor or TUNING.cosine,
        measure=accuracy.measure if accuracy else None,
        dims={dim: size for each in sizes for dim, size in each.items()},
        steps=runner.steps,
        baseline=next(row for row in rows if (row.passes, row.backend) == baseline.key),
        trials=tuple(rows),
    )


def _store_the_best(
    workspace: Workspace,
    parent: Record,
    raced: Sequence[Trial],
    backends: Sequence[str],
    floor: float | None,
) -> tuple[Model, Trial, list[Trial]]:
    """The import checks the winner on more inputs. Should it fail there, the next one wins."""
    standing, errors = list(raced), []
    while eligible := [trial for trial in standing if trial.holds and trial.backend in backends]:
        winner = preferred(eligible, tied_in_a_race)
        try:
            return store_tuned(workspace, parent, winner, floor), winner, standing
        except ZooError as error:
            errors.append(error)
            standing[standing.index(winner)] = failed(winner, error)
    if errors:
        raise errors[0]
    raise _no_winner(parent.model, [t for t in standing if t.backend in backends])


def _for_comparison(baseline: Trial, winner: Trial) -> Trial:
    if not baseline.holds or baseline.seconds > winner.seconds or tied_in_a_race(baseline, winner):
        return baseline
    return replace(baseline, fault="skipped", detail="it is faster, but was not named")


def _no_winner(parent: Model, trials: Sequence[Trial]) -> ZooError:
    near = [t for t in trials if t.fault == "below_floor" and t.detail is None]
    nearest = max(near, key=lambda trial: trial.measured or -math.inf, default=None)
    if nearest and nearest.accuracy:
        return VerificationError(
            f"no form of {parent.name} holds the floor of {nearest.accuracy.floor:g}: "
            f"the nearest is {nearest}, with {shown_accuracy(nearest.accuracy)}",
            "give a lower --floor, or name another backend",
        )
    simplest = min(len(trial.passes) for trial in trials)
    causes = [f"{trial}: {trial.detail}" for trial in trials if len(trial.passes) == simplest]
    kind = VerificationError if any(t.fault == "below_floor" for t in trials) else ZooError
    return kind(
        "\n".join([f"no backend runs {parent.name} correctly and by itself", *causes]),
        f"`zoo coverage report {parent.name}` finds the cause; --dim sets the sizes that are timed",
    )


def parent_to_tune(workspace: Workspace, record: Record) -> Record:
    """Whatever would stop the result from being stored is found here, before the search."""
    model = record.model
    if model.parent is not None and model.name == _tuned_name(model.parent) and model.backend:
        parent = workspace.store.get(model.parent)
        if parent is None:
            raise ZooError(
                f"{model.name} is tuned from {model.parent}, which is no longer imported",
                f"run `zoo import {model.parent}`, or import {model.source} under that name",
            )
        note(f"{model.name} is tuned already, so this starts again from {model.parent}")
        record, model = parent, parent.model
    if model.verification.status == "approximate" or job_of_record(record).rounding():
        raise UsageError(
            f"{model.name} is approximate already, and the losses of a tuning would add to its own",
            f"run `zoo tune {model.parent or 'NAME'}` on the model in full precision; "
            "a lower --floor admits more",
        )
    intact_model(record)
    check_name(name := _tuned_name(model.name))
    if (old := workspace.store.readable(name)) is not None and old.model.backend is None:
        raise ZooError(
            f"the name {name} is taken by a model that is no tuning",
            f"free it with `zoo remove {name}`",
        )
    return record


def store_tuned(workspace: Workspace, parent: Record, winner: Trial, floor: float | None) -> Model:
    """As any variant is imported, so that it has a recipe and a proof like any other."""
    job = job_of_record(parent)
    bundle = job.entry.bundle
    entry = structs.replace(
        job.entry,
        name=_tuned_name(parent.model.name),
        passes=(*job.entry.passes, *winner.passes),
        # One that has gone lives on among the parent's cases.
        bundle=bundle if bundle and Path(bundle).exists() else None,
    )
    job = replace(job, entry=entry, parent=parent.model.name, stored_parent=parent)
    tuned = replace(job, floor=floor, backend=winner.backend)
    return build(workspace, tuned, Policy(force=True)).model


def _tuned_name(name: str) -> str:
    return f"{name}:tuned"
