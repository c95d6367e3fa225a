"""Einsum, as one matrix product after another. Core ML's own takes only two equations."""

import math
from collections.abc import Collection, Sequence
from functools import partial, reduce
from typing import NamedTuple

import numpy as np

from zoo_plugins.exporters.coreml.program import (
    HIGHEST_RANK,
    Unsupported,
    Value,
    dtype_of,
    is_constant,
    is_fixed,
)
from zoo_plugins.exporters.coreml.site import Converter, Site

# The axes under an ellipsis get these as labels, from the right.
_DOTS = "0123456789"


class _Term(NamedTuple):
    value: Value
    labels: str

    def size(self, label: str) -> Value:
        return self.value.shape[self.labels.index(label)]


def einsum(site: Site) -> Value:
    left, arrow, wanted = site.attribute("equation").replace(" ", "").partition("->")
    terms = [
        _Term(
            value, labels.replace("...", _DOTS[len(_DOTS) - len(value.shape) + len(labels) - 3 :])
        )
        for value, labels in zip(site.inputs, left.split(","), strict=True)
    ]
    every = "".join(term.labels for term in terms)
    if not arrow:
        wanted = "..." + "".join(sorted(x for x in every if x.isalpha() and every.count(x) == 1))
    wanted = wanted.replace("...", _among(_DOTS, every))

    result, *rest = (_unstretched(site, _diagonal(site, term), terms) for term in terms)
    while rest:
        other, *rest = rest
        result = _product(site, result, other, wanted + "".join(term.labels for term in rest))
    return _grouped(site, _summed(site, result, wanted), list(wanted))


def _among(labels: str, others: Collection[str]) -> str:
    return "".join(label for label in labels if label in others)


def _without(labels: str, others: Collection[str]) -> str:
    return "".join(label for label in labels if label not in others)


def _diagonal(site: Site, term: _Term) -> _Term:
    value, labels = term
    for axis in reversed(range(len(labels))):
        if (first := labels.index(labels[axis])) == axis:
            continue
        if not is_fixed(size := value.shape[axis]):
            raise Unsupported("a diagonal of flexible size; give --dim one size")
        shape = [size if each in (first, axis) else 1 for each in range(len(labels))]
        on_it = np.eye(size, dtype=bool).reshape(shape)
        value = site.emit("select", cond=on_it, a=value, b=np.zeros((), dtype_of(value)))
        value = site.emit("reduce_sum", x=value, axes=[axis])
        labels = labels[:axis] + labels[axis + 1 :]
    return _Term(value, labels)


def _unstretched(site: Site, term: _Term, terms: Sequence[_Term]) -> _Term:
    """Without the axes of size 1 that are broadcast against another operand's."""
    longer = {label for other in terms for label in other.labels if other.size(label) != 1}
    return _summed(site, term, [x for x in term.labels if term.size(x) != 1 or x not in longer])


def _summed(site: Site, term: _Term, kept: Collection[str]) -> _Term:
    axes = [axis for axis, label in enumerate(term.labels) if label not in kept]
    value = site.emit("reduce_sum", x=term.value, axes=axes) if axes else term.value
    return _Term(value, _among(term.labels, kept))


def _product(site: Site, a: _Term, b: _Term, needed: str) -> _Term:
    a, b = _summed(site, a, needed + b.labels), _summed(site, b, needed + a.labels)
    shared = _among(a.labels, b.labels)
    batch, inner = _among(shared, needed), _without(shared, needed)
    rows, columns = _without(a.labels, shared), _without(b.labels, shared)
    labels = batch + rows + columns
    if not inner:
        x, y = (_grouped(site, term, [_among(x, term.labels) for x in labels]) for term in (a, b))
        return _Term(site.emit("mul", x=x, y=y), labels)
    stacks = list(batch) if len(batch) + 2 <= HIGHEST_RANK else [batch]
    x, y = _grouped(site, a, [*stacks, rows, inner]), _grouped(site, b, [*stacks, columns, inner])
    y = site.program.weight(y) if is_constant(y) else y
    value = site.emit("matmul", x=x, y=y, transpose_y=True)
    if all(len(group) == 1 for group in (*stacks, rows, columns)):
        return _Term(value, labels)
    sizes = [[_size(site, a if label in a.labels else b, label)] for label in labels]
    return _Term(_reshaped(site, value, sizes), labels)


def _grouped(site: Site, term: _Term, groups: Sequence[str]) -> Value:
    """With one axis for each group of labels."""
    value, order = term.value, [term.labels.index(label) for label in "".join(groups)]
    if is_constant(value):
        sizes = [math.prod(map(term.size, group)) for group in groups]
        return np.transpose(value, order).reshape(sizes)
    if order != sorted(order):
        value = site.emit("transpose", x=value, perm=order)
    if any(len(group) > 1 for group in groups):
        return _reshaped(site, value, [[_size(site, term, x) for x in group] for group in groups])
    added = [axis for axis, group in enumerate(groups) if not group]
    return site.emit("expand_dims", x=value, axes=added) if added else value


def _size(site: Site, term: _Term, label: str) -> Value:
    return site.size(term.value, term.labels.index(label))


def _reshaped(site: Site, value: Value, factors: Sequence[Sequence[Value]]) -> Value:
    """To a shape in which each size is a product."""
    if not factors:
        return site.emit("squeeze", x=value)
    sizes = [reduce(partial(_times, site), each or [np.array([1])]) for each in factors]
    if sum(not is_constant(size) for size in sizes) > 1:
        return site.emit("reshape", x=value, shape=site.emit("concat", values=tuple(sizes), axis=0))
    return site.emit("reshape", x=value, shape=[x.item() if is_constant(x) else -1 for x in sizes])


def _times(site: Site, x: Value, y: Value) -> Value:
    return x * y if is_constant(x) and is_constant(y) else site.emit("mul", x=x, y=y)


OPERATORS: dict[str, Converter] = {"Einsum": einsum}
