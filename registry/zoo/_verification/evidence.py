"""Expected values that were written down before the import."""

from dataclasses import dataclass
from pathlib import Path

from zoo._catalog.entry import Expectation
from zoo._catalog.lock import LockedValues
from zoo._hashing import file_hash, value_hash


@dataclass(frozen=True)
class Evidence:
    bundle: tuple[Path, ...] = ()
    locked: LockedValues | None = None
    expect: tuple[Expectation, ...] = ()

    def __bool__(self) -> bool:
        return bool(self.bundle or self.locked or self.expect)

    def digests(self) -> set[str]:
        """One for each piece, to tell later whether a stored model has met it."""
        pieces = [[file_hash(path) for path in self.bundle], self.locked, *self.expect]
        return {value_hash(piece) for piece in pieces if piece}
