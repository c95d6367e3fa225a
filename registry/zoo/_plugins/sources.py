"""Asking the source plugins what the text of a `source` means."""

import os
import re
import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING

from zoo._base.addresses import is_masked, masked, watch_for, without_secrets_of
from zoo._base.errors import BUG_HINT, Unavailable, ZooError, from_os_error, portable
from zoo._base.events import current_listener, listening
from zoo._plugins import discovery
from zoo._plugins.choice import Choice
from zoo._plugins.declarations import fault_of
from zoo._types.sources import Location, Snapshot, Source
from zoo._types.specs import SourceSpec

if TYPE_CHECKING:
    from zoo._worker.worker import StandingWorker


# A whole catalogue may be located, and each crash costs a new process.
_MOST_CRASHES = 2
_crashes: Counter[SourceSpec] = Counter()


@dataclass(frozen=True)
class Located:
    plugin: SourceSpec
    location: Location
    """Its `source` is masked."""
    unmasked: str | None = field(default=None, kw_only=True, repr=False)
    """The plugin's own spelling of it, where that differs."""

    def at(self, revision: str | None) -> "Located":
        if revision is None:
            return self
        return replace(self, location=replace(self.location, revision=revision))

    def afresh(self) -> "Located":
        return replace(self, location=replace(self.location, afresh=True))

    def snapshot(self) -> Snapshot:
        source: Source = Choice(self.plugin).create()
        location = replace(self.location, source=self.unmasked or self.location.source)
        if is_masked(location.source):
            return _kept_copy(source, location)
        address = location.address or location.source
        with _keeping_secret(address):
            snapshot = source.snapshot(location)
        if snapshot.download is None or masked(address) == address:
            return snapshot
        return replace(snapshot, download=_keeping_secret(address)(snapshot.download))


def _kept_copy(source: Source, location: Location) -> Snapshot:
    """Without its query an address may give another file, so only a fixed revision will do."""
    if location.revision is not None:
        with suppress(ZooError):
            return source.snapshot(location)
    raise ZooError(
        f"the whole address of {location.source} is needed: zoo keeps none of its secrets",
        "import it by that address, or write the address in zoo.yaml",
    )


@contextmanager
def _keeping_secret(address: str) -> Iterator[None]:
    """What a plugin says or raises in the block shows no part of the address that is secret."""
    if masked(address) == address:
        yield
        return
    watch_for(address)
    hide, tell = partial(without_secrets_of, address), current_listener()
    try:
        with listening(lambda event: tell(event._replace(text=hide(event.text)))):
            yield
    except ZooError as error:
        kind = type(portable(error))
        raise kind(hide(error.message), error.hint and hide(error.hint)) from None
    except Exception as error:
        if os.environ.get("ZOO_DEBUG"):
            import traceback

            print(hide(traceback.format_exc()), end="", file=sys.stderr)
        hint = from_os_error(error).hint if isinstance(error, OSError) else BUG_HINT
        raise _Fault(hide(f"{type(error).__name__}: {error}"), hint) from None


class _Fault(ZooError):
    """What a plugin raised that is no ZooError."""


def locate(text: str, base: Path) -> Located:
    watch_for(text)
    plugins = discovery.discover()
    for spec in plugins.specs(SourceSpec):
        ask = _ask_apart if plugins.is_guarded(spec) else _ask_here
        if (location := ask(spec, text, base)) is not None:
            return _located(spec, location, text)
    raise ZooError(
        f"{text} is no model's name, file, folder, Hub id or URL",
        "`zoo list` shows the names; a Hub id looks like google-bert/bert-base-cased",
    )


def _located(spec: SourceSpec, location: Location, text: str) -> Located:
    if masked(text) != text:  # A name that is cut from the text may end in its query.
        location = replace(location, name=re.split("[?;]", location.name)[0] or "model")
    own = location.source
    if (source := masked(own)) == own:
        return Located(spec, location)
    location = replace(location, source=source, address=location.address or own)
    return Located(spec, location, unmasked=own)


def canonical_source(text: str, base: Path) -> str | None:
    try:
        return locate(text, base).location.source
    except ZooError:
        return None


def location_by(source: Source, text: str, base: Path) -> Location | None:
    try:
        with _keeping_secret(text):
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
    except _Fault as fault:
        return fault.message
    except ZooError:
        raise
    except Exception as error:
        return fault_of(error)


def _ask_here(spec: SourceSpec, text: str, base: Path) -> Location | None:
    return location_by(Choice(spec).create(), text, base)


def _ask_apart(spec: SourceSpec, text: str, base: Path) -> Location | None:
    """Every source is asked about every text, so a faulty one must not stop the others."""
    from zoo._plugins.guard import title_of
    from zoo._worker.worker import WorkerDied, tell_of_failure

    if _crashes[spec] >= _MOST_CRASHES:
        return None
    try:
        answer = _worker().call(discovery.PATIENCE, location_or_fault, spec, text, base.absolute())
    except WorkerDied as death:
        answer = death.cause
        _crashes[spec] += _MOST_CRASHES if death.status == "timeout" else 1
    if isinstance(answer, str):
        tell_of_failure(title_of(spec), answer)
        return None
    return answer


@cache
def _worker() -> "StandingWorker":
    from zoo._worker.worker import StandingWorker

    return StandingWorker()
