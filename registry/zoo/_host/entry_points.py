"""Finding the `zoo` entry points, among distributions whose metadata may be broken."""

import re
from collections.abc import Iterator
from contextlib import suppress
from importlib.metadata import Distribution, distributions
from pathlib import Path
from typing import NamedTuple

DISTRIBUTION = "zoo-registry"


class EntryPoint(NamedTuple):
    distribution: str
    name: str
    version: str
    value: str = ""
    fault: str | None = None
    """What is wrong with the metadata, in which case there is nothing to load."""

    @property
    def is_built_in(self) -> bool:
        return self.distribution == DISTRIBUTION

    @property
    def names(self) -> set[str]:
        """What ZOO_DISABLE_PLUGINS may call it."""
        return {normalised(self.name), normalised(self.distribution)}


def normalised(name: str) -> str:
    """As pip compares names."""
    return re.sub(r"[-_.]+", "-", name).lower()


def entry_points() -> list[EntryPoint]:
    """Built-ins come first, which is how they win a contested name.

    importlib's own function parses every distribution's file, and raises for any broken one.
    """
    found: dict[str, list[EntryPoint]] = {}
    for distribution in distributions():
        if own := list(_entry_points_of(distribution)):
            found.setdefault(normalised(own[0].distribution), own)  # The first on the path wins.
    every = [point for own in found.values() for point in own]
    return sorted(every, key=lambda p: (not p.is_built_in, p.distribution, p.name))


def _entry_points_of(distribution: Distribution) -> Iterator[EntryPoint]:
    try:
        text = distribution.read_text("entry_points.txt") or ""
    except UnicodeDecodeError as error:
        text = error.object.decode(errors="replace")
    except OSError:
        return
    if "[zoo]" not in text:
        return
    name, version = _name_and_version(distribution)
    try:
        points = distribution.entry_points.select(group="zoo")
    except Exception as error:
        fault = f"its entry_points.txt cannot be read ({type(error).__name__}): reinstall it"
        yield EntryPoint(name, name, version, fault=fault)
    else:
        yield from (EntryPoint(name, point.name, version, point.value) for point in points)


def _name_and_version(distribution: Distribution) -> tuple[str, str]:
    with suppress(OSError, ValueError, TypeError, AttributeError):
        metadata = distribution.metadata
        if "Name" in metadata:
            return metadata["Name"], metadata["Version"] or ""
    name, _, version = Path(str(getattr(distribution, "_path", "unknown"))).stem.partition("-")
    return name, version
