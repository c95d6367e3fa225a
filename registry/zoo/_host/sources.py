"""Asking the source plugins what the text of a `source` means."""

from collections import Counter
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, cast

from zoo._contract.sources import Location, Snapshot, Source
from zoo._contract.specs import SourceSpec
from zoo._errors import Unavailable, ZooError
from zoo._host import discovery
from zoo._host.declarations import fault_of
from zoo._host.targets import Choice

if TYPE_CHECKING:
    from zoo._host.standing import StandingWorker

# A whole catalogue may be located, and each crash costs a new process.
_MOST_CRASHES = 2
_crashes: Counter[SourceSpec] = Counter()


@dataclass(frozen=True)
class Located:
    plugin: SourceSpec
    location: Location

    def at(self, revision: str | None) -> "Located":
        if revision is None:
            return self
        return replace(self, location=replace(self.location, revision=revision))

    def snapshot(self) -> Snapshot:
        source: Source = Choice(self.plugin).create()
        return source.snapshot(self.location)


def locate(text: str, base: Path) -> Located:
    plugins = discovery.discover()
    for spec in plugins.specs(SourceSpec):
        ask = _ask_here if plugins.is_built_in(spec) else _ask_apart
        if (location := ask(spec, text, base)) is not None:
            return Located(spec, location)
    raise ZooError(
        f"{text} is no model's name, file, folder, Hub id or URL",
        "`zoo list` shows the names; a Hub id looks like google-bert/bert-base-cased",
    )


def canonical_source(text: str, base: Path) -> str | None:
    try:
        return locate(text, base).location.source
    except ZooError:
        return None


def location_by(source: Source, text: str, base: Path) -> Location | None:
    try:
        location = source.locate(text, base)
    except Unavailable:
        return None
    if location is not None and not isinstance(location, Location):
        raise TypeError(f"locate() gave {location!r}, not a Location or None")
    return location


def location_or_fault(spec: SourceSpec, text: str, base: Path) -> Location | str | None:
    """Runs in a worker."""
    try:
        source = Choice(spec).create()
    except Unavailable:
        return None
    except Exception as error:
        return fault_of(error)
    try:
        return location_by(source, text, base)
    except ZooError:
        raise
    except Exception as error:
        return fault_of(error)


def _ask_here(spec: SourceSpec, text: str, base: Path) -> Location | None:
    return location_by(Choice(spec).create(), text, base)


def _ask_apart(spec: SourceSpec, text: str, base: Path) -> Location | None:
    """Every source is asked about every text, so a faulty one must not stop the others."""
    from zoo._host.passing_over import tell_of_failure, title_of
    from zoo._host.worker import WorkerDied

    if _crashes[spec] >= _MOST_CRASHES:
        return None
    function = f"{__name__}:location_or_fault"
    try:
        answer = _worker().call(discovery.PATIENCE, function, spec, text, base.absolute())
    except WorkerDied as death:
        answer = death.cause
        _crashes[spec] += _MOST_CRASHES if death.status == "timeout" else 1
    if isinstance(answer, str):
        tell_of_failure(title_of(spec), answer)
        return None
    return cast("Location | None", answer)


@cache
def _worker() -> "StandingWorker":
    from zoo._host.standing import StandingWorker

    return StandingWorker()
