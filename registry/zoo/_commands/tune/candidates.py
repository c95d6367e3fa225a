"""The passes and backends that a tuning may try on this machine."""

import platform
from collections.abc import Sequence

from zoo._base.errors import UsageError, ZooError
from zoo._base.events import progress
from zoo._commands.tune.search import Precision
from zoo._commands.tune.trials import Trial
from zoo._plugins.choice import Choice, choose
from zoo._plugins.discovery import discover
from zoo._runtime.availability import all_backends, describe_backend, unavailable_error
from zoo._types.model import REFERENCE_BACKEND
from zoo._types.specs import INT8_ANSWER_FLOOR, BackendSpec, PassKind, PassSpec
from zoo._verify.floors import TUNING
from zoo._worker.worker import Worker

_X86 = ("x86_64", "amd64")


def passes_of(kind: PassKind) -> list[list[str]]:
    """Each pass of this kind: with its default options, then with each alternative."""
    return [[spec.name, *_others(spec)] for spec in discover().specs(PassSpec) if spec.kind == kind]


def fusions_to_try() -> tuple[list[list[str]], list[str]]:
    """Those that a precision may follow, each with its alternatives, and the others."""
    fusions = passes_of("fuse")
    first = [each for each in fusions if choose(PassSpec, each[0]).spec.precedes_rounding]
    return first, [text for each in fusions if each not in first for text in each]


def precisions_to_try(
    backends: Sequence[str], floor: float | None, against_all: str | None
) -> tuple[list[Precision], list[Trial]]:
    """The precision passes that have a chance, and a row for each one that is left out."""
    precisions, left_out = [], []
    for default, *others in passes_of("precision"):
        spec = choose(PassSpec, default).spec
        why = against_all or _why_not(spec, backends, floor)
        if why:
            left_out.append(Trial((default,), None, fault="skipped", detail=why))
            continue
        fallbacks = [f"{spec.name}:{options}" for options in spec.fallbacks]
        precisions.append(Precision(default, [t for t in others if t not in fallbacks], fallbacks))
    return precisions, left_out


def _why_not(spec: PassSpec, backends: Sequence[str], floor: float | None) -> str | None:
    # A pass's own floor says what it usually loses, and half of that is the most to hope for.
    reach = round((1 + spec.answer_floor) / 2, 6)
    if spec.answer_floor < INT8_ANSWER_FLOOR and (floor or TUNING.answers) > reach:
        return f"it loses too much for this floor, and is tried with --floor {reach:g} or less"
    on_a_cpu = all(choose(BackendSpec, text).spec.device == "cpu" for text in backends)
    is_widened = on_a_cpu and platform.machine().lower() in _X86
    if spec.name == "float16" and is_widened:
        return "an x86 CPU would compute it in float32"
    return None


def backends_to_try(worker: Worker, named: Sequence[str]) -> tuple[list[str], list[Trial]]:
    """The backends with their options, and a row for each one that is left out."""
    choices = [choose(BackendSpec, text) for text in named]
    if any(choice.spec.name == REFERENCE_BACKEND for choice in choices):
        raise UsageError(
            f"{REFERENCE_BACKEND} is for checking results, and no model is tuned for it",
            "name another backend, or none to try them all",
        )
    everything = [choice for choice in all_backends() if choice.spec.name != REFERENCE_BACKEND]
    rows: dict[str, Trial] = {}
    for choice in choices or everything:
        progress(f"starting {choice}")
        info = describe_backend(worker, choice)
        row = Trial((), str(choice))
        if not info.available and named:
            raise unavailable_error(choice, info.detail, info.hint)
        if not info.available:
            row = Trial((), str(choice), fault="unavailable", detail=info.detail)
        elif "software" in info.device.lower() and not named:
            detail = "its GPU is software; name it with --backend to try it"
            row = Trial((), str(choice), fault="skipped", detail=detail)
        rows[str(choice)] = row
        if row.holds and not choice.options:
            for text in _others(choice.spec):
                rows.setdefault(text, _alternative(worker, text))
    left_out = [row for row in rows.values() if not row.holds]
    return [text for text, row in rows.items() if row.holds], left_out


def precision_changes(choice: Choice[BackendSpec]) -> bool:
    """Runs in a worker. A device that lacks a type may take the option, and compute as before."""
    from zoo._runtime.backend import Runtime

    return Runtime(choice).precision != Runtime(Choice(choice.spec)).precision


def _others(spec: PassSpec | BackendSpec) -> list[str]:
    return [f"{spec.name}:{options}" for options in spec.alternatives]


def _alternative(worker: Worker, text: str) -> Trial:
    try:
        choice = choose(BackendSpec, text)
        if not (info := describe_backend(worker, choice)).available:
            return Trial((), text, fault="unavailable", detail=info.detail)
        if choice.options.keys() == {"precision"} and not worker.call(
            f"starting {choice}", precision_changes, choice
        ):
            return Trial((), text, fault="skipped", detail="it changes nothing on this machine")
    except ZooError as error:
        return Trial((), text, fault="unsupported", detail=error.message)
    return Trial((), text)
