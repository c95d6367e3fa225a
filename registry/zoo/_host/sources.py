"""Asking the source plugins what the text of a `source` means."""

import sys
from contextlib import redirect_stdout
from dataclasses import dataclass, replace
from pathlib import Path
from threading import RLock

from zoo._contract.sources import Location, Snapshot, Source
from zoo._contract.specs import SourceSpec
from zoo._errors import Unavailable, ZooError
from zoo._events import warn
from zoo._host.discovery import discover
from zoo._host.targets import Choice

STDOUT_TURN = RLock()
"""Redirecting stdout affects every thread, so they take turns to redirect it and to print."""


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
    for spec in discover().specs(SourceSpec):
        if (location := _ask(spec, text, base)) is not None:
            return Located(spec, location)
    raise ZooError(
        f"{text} is no model's name, file, folder, Hub id or URL",
        "`zoo list` shows the names; a Hub id looks like google-bert/bert-base-cased",
    )


def _ask(spec: SourceSpec, text: str, base: Path) -> Location | None:
    """Every source is asked about every text, so a faulty one must not stop the others."""
    try:
        with STDOUT_TURN, redirect_stdout(sys.stderr):
            source: Source = Choice(spec).create()
            return source.locate(text, base)
    except Unavailable:
        return None
    except ZooError:
        raise
    except Exception as error:
        warn(f"the source {spec.name} failed, and is passed over: {type(error).__name__}: {error}")
        return None


def canonical_source(text: str, base: Path) -> str | None:
    try:
        return locate(text, base).location.source
    except ZooError:
        return None
