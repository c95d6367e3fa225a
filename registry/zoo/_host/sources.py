"""Asking the source plugins what the text of a `source` means."""

from dataclasses import dataclass, replace
from pathlib import Path

from zoo._contract.sources import Location, Snapshot, Source
from zoo._contract.specs import SourceSpec
from zoo._errors import Unavailable, ZooError
from zoo._host.discovery import discover
from zoo._host.targets import Choice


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
        try:
            source: Source = Choice(spec).create()
        except Unavailable:
            continue
        if (location := source.locate(text, base)) is not None:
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
