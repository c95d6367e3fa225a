"""What the layers reveal about the sizes of the inputs, which a symbol file does not record."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from zoo.plugin import DimRange
from zoo_importers.mxnet.params import Array

Dim = int | str | None
"""A size, the name of an unknown one, or None where it has not even a name."""

_TRIED = np.arange(1, 2049)


class Misfit(Exception):
    """A node cannot take the shapes that it was given."""


@dataclass(frozen=True)
class _Derived:
    root: str
    sizes: Array
    """Its size for each of `_TRIED` as the size of `root`."""


class Dimensions:
    def __init__(self, roots: Iterable[str]) -> None:
        """`roots` are the free dimensions of the inputs."""
        self.fixed: dict[str, int] = {}
        self.roles: dict[str, str] = {}
        self.tied: list[list[str]] = []
        """Groups of dimensions of which only the product is known."""
        self._derived = {root: _Derived(root, _TRIED) for root in roots}
        self._valid = {root: np.ones(len(_TRIED), bool) for root in self._derived}
        self._highest: dict[str, int] = {}
        self._same: dict[str, str] = {}
        self._products: dict[str, Sequence[Dim]] = {}

    def resolved(self, dim: Dim) -> Dim:
        while isinstance(dim, str) and dim in self._same:
            dim = self._same[dim]
        return self.fixed.get(dim, dim) if isinstance(dim, str) else dim

    def is_root(self, dim: Dim) -> bool:
        return dim in self._valid

    def name(self, dims: Sequence[Dim], *roles: str) -> None:
        """Say what these dimensions measure. The first to say so wins."""
        for dim, role in zip(dims, roles, strict=False):
            if isinstance(dim := self.resolved(dim), str) and dim in self._derived:
                self.roles.setdefault(self._derived[dim].root, role)

    def equate(self, first: Dim, second: Dim) -> Dim:
        """Record that two dimensions are equal, and give the better known."""
        first, second = self.resolved(first), self.resolved(second)
        if first == second or first is None or second is None:
            return second if first is None else first
        if isinstance(first, int):
            if isinstance(second, int):
                raise Misfit(f"the sizes {first} and {second} should be equal")
            first, second = second, first
        assert isinstance(first, str)
        if isinstance(second, int):
            self._require(self._products.get(first, [first]), second)
            return second
        if self.is_root(first) and self.is_root(second):
            self._same[second] = first
        return first

    def at_most(self, dim: Dim, size: int) -> None:
        if isinstance(dim, str) and self.is_root(dim):
            self._highest[dim] = min(size, self._highest.get(dim, size))

    def derive(self, dim: Dim, rule: Callable[[Any], Any]) -> Dim:
        """The dimension that a window or a scale makes of `dim`."""
        if isinstance(dim, int):
            if (size := int(rule(dim))) < 1:
                raise Misfit(f"a size of {dim} is too small for it")
            return size
        if dim is None or dim not in self._derived:
            return None
        source = self._derived[dim]
        sizes = rule(source.sizes)
        if np.array_equal(sizes, source.sizes):
            return dim
        self._valid[source.root] &= sizes >= 1
        name = f"\0derived{len(self._derived)}"
        self._derived[name] = _Derived(source.root, sizes)
        return name

    def product(self, dims: Sequence[Dim]) -> Dim:
        dims = [dim for dim in dims if dim != 1]
        if all(isinstance(dim, int) for dim in dims):
            return _known_product(dims)
        if len(dims) == 1:
            return dims[0]
        name = f"\0product{len(self._products)}"
        self._products[name] = dims
        return name

    def ranges(self) -> dict[str, DimRange]:
        found = {}
        for root, valid in self._valid.items():
            sizes = _TRIED[valid if valid.any() else ...]
            high = self._highest.get(root) if sizes[-1] == _TRIED[-1] else int(sizes[-1])
            if sizes[0] > 1 or high is not None:
                found[root] = DimRange(int(sizes[0]), high)
        return found

    def _require(self, factors: Sequence[Dim], size: int) -> None:
        known, free = _known_product(factors), [d for d in factors if not isinstance(d, int)]
        if not known or size % known:
            raise Misfit(f"{size} is no multiple of {known}")
        if len(free) == 1 and isinstance(free[0], str) and self.is_root(free[0]):
            self.fixed[free[0]] = size // known
            return
        parts = [self._derived[dim] for dim in free if dim in self._derived]
        if len(parts) < len(free):
            return
        roots = [part.root for part in parts]
        self.tied.append(roots)
        # Only the product is known, so a picture is taken to be square.
        if (fits := np.prod([part.sizes for part in parts], axis=0) == size // known).any():
            for root in roots:
                self._valid[root] &= fits


def _known_product(dims: Sequence[Dim]) -> int:
    return math.prod(dim for dim in dims if isinstance(dim, int))
