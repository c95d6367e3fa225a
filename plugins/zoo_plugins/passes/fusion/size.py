"""A dimension as a polynomial in the sizes that only a run knows, such as `past + sequence`."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import count

Unknown = frozenset[str]
"""One name, or several for what broadcasting those against each other comes to."""
_Term = tuple[tuple[Unknown, ...], int]

_serials = count()


@dataclass(frozen=True)
class Size:
    """Two sizes compare equal only if they are equal in every run."""

    terms: frozenset[_Term]

    @staticmethod
    def of(dim: int | str | None) -> "Size":
        """A number, a name, or for None a size that equals no other."""
        if isinstance(dim, int):
            return _total([((), dim)])
        return _total([((frozenset([dim or f"?{next(_serials)}"]),), 1)])

    @property
    def fixed(self) -> int | None:
        if any(unknowns for unknowns, _ in self.terms):
            return None
        return sum(factor for _, factor in self.terms)

    def __add__(self, other: "Size") -> "Size":
        return _total([*self.terms, *other.terms])

    def __sub__(self, other: "Size") -> "Size":
        return self + other * Size.of(-1)

    def __mul__(self, other: "Size") -> "Size":
        return _total((a + b, m * n) for a, m in self.terms for b, n in other.terms)

    def over(self, other: "Size") -> "Size | None":
        """The quotient, if it is whole in every run."""
        if len(other.terms) != 1:
            return ONE if self == other and other.terms else None
        ((below, divisor),) = other.terms
        quotient = _total(
            (tuple((Counter(unknowns) - Counter(below)).elements()), factor // divisor)
            for unknowns, factor in self.terms
        )
        return quotient if quotient * other == self else None

    def equals(self, other: "Size") -> "Size | None":
        """1 or 0 where every run agrees. torch's `expand` compares sizes with -1."""
        difference = self - other
        if difference.fixed is not None:
            return Size.of(int(difference.fixed == 0))
        terms = dict(difference.terms)
        return Size.of(0) if () in terms and min(terms.values()) > 0 else None

    def broadcast(self, other: "Size") -> "Size":
        if self == other or other == ONE:
            return self
        if self == ONE or other.fixed is not None:
            return other
        if self.fixed is not None:
            return self
        return _total([((self._names() | other._names(),), 1)])

    def is_akin(self, other: "Size") -> bool:
        """Whether they are equal, or one is the other after a broadcast against something else."""
        return self == other or (
            self.fixed is None and other.fixed is None and self.broadcast(other) in (self, other)
        )

    def _names(self) -> Unknown:
        match list(self.terms):
            case [((unknown,), 1)]:
                return unknown
        return frozenset([str(sorted((list(map(sorted, u)), n) for u, n in self.terms))])


def _total(terms: Iterable[_Term]) -> Size:
    factors: Counter[tuple[Unknown, ...]] = Counter()
    for unknowns, factor in terms:
        factors[tuple(sorted(unknowns, key=sorted))] += factor
    return Size(frozenset(term for term in factors.items() if term[1]))


def product(sizes: Iterable[Size]) -> Size:
    result = ONE
    for size in sizes:
        result *= size
    return result


ONE = Size.of(1)
