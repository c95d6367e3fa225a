"""The operators of a graph, and the places where each stands."""

from msgspec import Struct

from zoo._report import OperatorCoverage


class Place(Struct, frozen=True):
    """One node. Its position in `Inventory.places` is its number everywhere."""

    name: str
    operator: int
    """Its operator's position in `Inventory.operators`."""
    parent: int | None
    """The If, Loop or call of a local function that it is in."""
    certain: bool
    """It runs whenever the model does, and an output depends on it."""


class Inventory(Struct, frozen=True):
    operators: tuple[OperatorCoverage, ...]
    places: tuple[Place, ...]
