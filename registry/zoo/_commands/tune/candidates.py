"""The passes and backends that a tuning may try on this machine."""

from collections.abc import Sequence

from zoo._base.errors import Unavailable, UsageError, ZooError
from zoo._base.events import progress
from zoo._commands.tune.trials import Trial
from zoo._plugins.choice import Choice, choose
from zoo._plugins.discovery import discover
from zoo._runtime.availability import all_backends, describe_backend
from zoo._types.model import REFERENCE_BACKEND
from zoo._types.specs import BackendSpec, PassKind, PassSpec
from zoo._worker.worker import Worker


def passes_of(kind: PassKind) -> list[list[str]]:
    """Each pass of this kind: with its default options, then with each alternative."""
    return [[spec.name, *_others(spec)] for spec in discover().specs(PassSpec) if spec.kind == kind]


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
            raise Unavailable(
                f"{choice} is unavailable: {info.detail}",
                info.hint or "`zoo backends` shows those that work here",
            )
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
