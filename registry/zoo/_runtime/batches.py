"""Runs several items' calls of a graph as one batch, where that changes none of their outputs.

Whether it does is measured. A graph may mix its rows, as one with a scale for each tensor does, or
read its padding, as FNet does. So the first batches of each kind are held against a row alone.
"""

import itertools
import operator
import os
from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from zoo._base.cpus import thread_limit
from zoo._types.kv_cache import NEW_TOKENS, carried, states
from zoo._types.model import DimRange, GraphInfo
from zoo._types.tasks import Run

Outputs = Mapping[str, Any]
Axes = frozenset[tuple[str, int]]
"""Axes of tensors, each with its tensor's name."""

# On a CPU, larger batches than these are no faster, and take more memory.
_MOST_TOKENS = 256 * min(max(thread_limit() or os.cpu_count() or 1, 2), 8)
_MOST_VALUES = 1 << 20
_MOST_OUTPUT_BYTES = 128 << 20
_MOST_PADDING = 1 / 16
_FEW_TOKENS = 256
"""So small a batch gains more from further rows than it loses to their padding."""
_LENGTHS_TO_CHECK = 4
_SMALL = 16
_ROUNDING = {None: 2e-5, "float16": 4e-3, "bfloat16": 3e-2}
"""How far another order of the sums moves an output, as a share of its largest value."""


@dataclass(frozen=True, eq=False)
class Call:
    run: Run
    graph: str
    inputs: Mapping[str, Any]

    def alone(self) -> Outputs | Exception:
        try:
            return self.run(self.graph, self.inputs)
        except Exception as error:  # It is the task's to handle, as it would be in `predict`.
            return error


@dataclass
class _Proof:
    """What is known of batches that are padded along the same axes, or along none."""

    is_refuted: bool = False
    lengths: set[int] = field(default_factory=set)
    """Of the rows that gave in a batch what they give alone."""
    longest: int = 0
    sizes: set[int] = field(default_factory=set)
    """Of the batches that were checked."""
    growing: Axes = frozenset()
    """The outputs' axes that are longer by the padding."""


class Batcher:
    """For one graph. `precision` is the backend's, if that is coarser than the graph's."""

    def __init__(self, graph: GraphInfo, precision: str | None = None) -> None:
        self._graph = graph
        self._rounding = max(_ROUNDING.get(p, 4e-3) for p in (precision, graph.precision))
        first_axes = {info.name: (info.shape or [None])[0] for info in graph.inputs}
        self._stacked = {name for name, dim in first_axes.items() if not isinstance(dim, int)}
        self._most_rows = min(
            (self._allowed(dim).high or np.inf for dim in first_axes.values()), default=np.inf
        )
        self._carried = carried(graph)
        self._has_cache = bool(self._carried)
        self._is_exact = self._has_cache and graph.quantizes_activations()
        """In a quantised decoder, a last digit grows into other text. So it is never padded, and
        its steps are joined only if that changes no bit, at each size of batch."""
        self._has_state = bool(states(graph))
        self._steady: dict[str, tuple[Sequence[np.ndarray], Any]] = {}
        """What an encoder gave, as rows and joined. Copying it would be most of each step."""
        self._proofs: dict[Hashable, _Proof] = defaultdict(_Proof)
        self._output_share: dict[Hashable, float] = {}

    @property
    def is_in_vain(self) -> bool:
        """Whether items had better be answered one after the other, since none are joined."""
        return self._is_exact and any(proof.is_refuted for proof in self._proofs.values())

    def due(self, calls: Sequence[Call]) -> Sequence[Call]:
        """Those to run now. Where texts cannot be padded, the longer wait for the shortest."""
        if not self._is_exact:
            return calls
        shortest = min(map(_length, calls))
        return [call for call in calls if _length(call) == shortest]

    def outputs(
        self, calls: Sequence[Call], batch_size: int | None
    ) -> Iterator[tuple[Call, Outputs | Exception]]:
        """Of each call, in any order. The arrays are the call's own."""
        kinds: dict[Hashable, list[Call]] = defaultdict(list)
        for call in calls:
            kinds[self._kind(call)].append(call)
        for kind, waiting in kinds.items():
            waiting.sort(key=_size, reverse=True)  # The first of a batch gives it its shape.
            while waiting:
                batch, axes = self._next_batch(kind, waiting, batch_size)
                rows = self._together(kind, batch, axes) if len(batch) > 1 else None
                if rows is None and len(batch) > 1 and self._proofs[kind, axes].is_refuted:
                    continue
                del waiting[: len(batch)]
                for at, call in enumerate(batch):
                    yield call, rows[at] if rows else self._alone(kind, call)

    def release(self) -> None:
        """Lets go of the arrays of items that are answered."""
        self._steady.clear()

    def _allowed(self, dim: object) -> DimRange:
        return self._graph.dims.get(dim, DimRange()) if isinstance(dim, str) else DimRange()

    def _kind(self, call: Call) -> Hashable:
        """Calls of one kind differ only in the values and sizes of their rows. None: no rows."""
        rows = self._rows_in(call)
        kind: list[Hashable] = [call.run, rows]
        has_rows = False
        for name, value in call.inputs.items():
            if not isinstance(value, np.ndarray):
                return None
            if name in self._stacked and value.shape[:1] == (rows,):
                has_rows = True
                kind.append((name, value.dtype, value.ndim, value.size == 0))
            elif value.size <= _SMALL and not (value.ndim and name in self._stacked):
                kind.append((name, value.dtype, value.shape, value.tobytes()))
            else:
                return None
        return tuple(kind) if has_rows else None

    def _rows_in(self, call: Call) -> int:
        """A decoder has one for each beam. Any other call is joined only if it has one row."""
        cache = next((call.inputs.get(name) for name in self._carried), None)
        return len(cache) if isinstance(cache, np.ndarray) and cache.ndim and len(cache) else 1

    def _hides_padding(self, call: Call, axes: Axes) -> bool:
        """Before new tokens it would stand after those in the cache, or enter a recurrent state."""
        if not self._has_cache or not any(name.endswith(NEW_TOKENS) for name, _ in axes):
            return True
        return not (self._has_state or any(np.size(call.inputs.get(n, ())) for n in self._carried))

    def _next_batch(
        self, kind: Hashable, waiting: list[Call], batch_size: int | None
    ) -> tuple[list[Call], Axes]:
        first, axes = waiting[0], Axes()
        if kind is None or self._proofs[kind, axes].is_refuted:
            return [first], axes
        if self._is_exact and (self.is_in_vain or _new_tokens(first) != 1):
            return [first], axes
        length, count = _length(first), 1
        wasted = 0
        for call in waiting[1 : self._rows(kind, first, batch_size)]:
            if (more := _shorter_axes(call, first)) is None:
                break
            if more:
                if self._is_exact or not self._hides_padding(call, more):
                    break
                wasteful = wasted + length - _length(call) > _MOST_PADDING * length * count
                if wasteful and not (batch_size or self._has_cache or count * length < _FEW_TOKENS):
                    break
                if (axes and more != axes) or self._proofs[kind, more].is_refuted:
                    break
                axes, wasted = more, wasted + length - _length(call)
            count += 1
        return waiting[:count], axes

    def _rows(self, kind: Hashable, first: Call, batch_size: int | None) -> int:
        """How many calls of this size go into a batch."""
        most = self._most_rows / self._rows_in(first)
        if batch_size:
            return int(max(min(batch_size, most), 1))
        if kind not in self._output_share:  # One alone shows how large the outputs are.
            return 1
        limits = [_MOST_OUTPUT_BYTES / max(self._output_share[kind] * _size(first), 1)]
        for name, value in first.inputs.items():
            is_tokens = value.ndim == 2 and value.dtype.kind in "iu" and "mask" not in name
            if is_tokens or not self._has_cache:
                limits.append((_MOST_TOKENS if is_tokens else _MOST_VALUES) / max(value.size, 1))
        return int(max(min(*limits, most), 1))

    def _alone(self, kind: Hashable, call: Call) -> Outputs | Exception:
        if isinstance(outputs := call.alone(), Exception):
            return outputs
        written = sum(getattr(value, "nbytes", 0) for value in outputs.values())
        self._output_share[kind] = written / max(_size(call), 1)
        # A backend may write its next results into the same memory.
        return {name: v.copy() if isinstance(v, np.ndarray) else v for name, v in outputs.items()}

    def _together(self, kind: Hashable, batch: list[Call], axes: Axes) -> list[Outputs] | None:
        """None if each has to run alone this time, or if such batches are refuted from now on."""
        proof, first = self._proofs[kind, axes], batch[0]
        alone: dict[int, Outputs] = {}
        for at in self._witnesses(proof, batch, is_padded=bool(axes)):
            if isinstance(outputs := self._alone(kind, batch[at]), Exception):
                return None
            alone[at] = outputs
        outputs = Call(first.run, first.graph, self._joined(batch)).alone()
        if isinstance(outputs, Exception):
            # Once batches have worked, it is one bad row that fails them.
            proof.is_refuted = not proof.lengths
            return None
        growing = _grown(alone[len(batch) - 1], outputs) if alone else proof.growing
        each = self._rows_in(first)
        if any(getattr(v, "shape", ())[:1] != (len(batch) * each,) for v in outputs.values()):
            proof.is_refuted = True
            return None
        paddings = (_padding(call, first, axes) for call in batch)
        rows = [
            self._row(outputs, slice(at * each, (at + 1) * each), growing, padding)
            for at, padding in enumerate(paddings)
        ]
        if not all(self._is_same(own[k], rows[at][k]) for at, own in alone.items() for k in own):
            proof.is_refuted = True
            return None
        if len(alone) > 1 or (alone and proof.lengths):  # Equal rows cannot show that rows mix.
            proof.sizes.add(len(batch))
            proof.lengths |= {_length(batch[at]) for at in alone}
            proof.longest, proof.growing = max(proof.longest, _length(first)), growing
        return rows

    def _witnesses(self, proof: _Proof, batch: list[Call], *, is_padded: bool) -> list[int]:
        """The rows to run alone as well: the one with the most padding, and at first another."""
        last = len(batch) - 1
        if self._is_exact and len(batch) not in proof.sizes:
            return list(range(len(batch)))  # A kernel rounds a row by its place in the batch.
        if not proof.lengths:
            others = (at for at in reversed(range(last)) if _differ(batch[at], batch[last]))
            return [last, *itertools.islice(others, 1)]
        is_new = (
            _length(batch[last]) not in proof.lengths and len(proof.lengths) < _LENGTHS_TO_CHECK
        )
        return [last] if (is_padded and is_new) or self._passes_a_limit(proof, batch[0]) else []

    def _passes_a_limit(self, proof: _Proof, first: Call) -> bool:
        """Some models read long input in another way."""
        limits = (2 * proof.longest, *(n for each in self._graph.thresholds.values() for n in each))
        return any(proof.longest <= limit < _length(first) for limit in limits)

    def _joined(self, batch: list[Call]) -> dict[str, Any]:
        inputs = dict(batch[0].inputs)
        for name, longest in batch[0].inputs.items():
            if name not in self._stacked or not longest.ndim:
                continue
            rows = [call.inputs[name] for call in batch]
            before, joined = self._steady.get(name, ((), None))
            if len(before) != len(rows) or any(map(operator.is_not, before, rows)):
                joined = self._stack(rows)
            if self._has_cache and name not in self._carried and longest.ndim > 2:
                self._steady[name] = rows, joined
            inputs[name] = joined
        return inputs

    def _stack(self, rows: list[np.ndarray]) -> np.ndarray:
        each, *shape = rows[0].shape
        if rows[-1].shape == rows[0].shape:
            return np.concatenate(rows)
        joined = np.zeros((len(rows) * each, *shape), rows[0].dtype)
        for at, row in enumerate(rows):
            joined[at * each : (at + 1) * each, *map(self._part, row.shape[1:], shape)] = row
        return joined

    def _row(self, outputs: Outputs, own: slice, growing: Axes, padding: int) -> Outputs:
        row = {}
        for name, value in outputs.items():
            parts = [own]
            for axis, size in enumerate(value.shape[1:] if padding else (), 1):
                parts.append(self._part(size - padding * ((name, axis) in growing), size))
            row[name] = value[tuple(parts)].copy()
        return row

    def _part(self, own: int, padded: int) -> slice:
        """A decoder is padded on the left, since its last token has to stay the last."""
        return slice(padded - own, padded) if self._has_cache else slice(own)

    def _is_same(self, alone: Any, found: np.ndarray) -> bool:
        if not isinstance(alone, np.ndarray) or alone.shape != found.shape:
            return False
        if self._is_exact or alone.dtype.kind not in "fV":
            return np.array_equal(alone, found)
        alone, found = alone.astype(np.float64), found.astype(np.float64)
        # Logits that are masked, with -1e9 or so, must not excuse the others.
        largest = np.abs(alone).max(initial=0, where=np.abs(alone) < 1e4)
        return np.allclose(found, alone, self._rounding, self._rounding * largest, equal_nan=True)


def _differ(call: Call, other: Call) -> bool:
    return not all(np.array_equal(value, other.inputs[name]) for name, value in call.inputs.items())


def _size(call: Call) -> int:
    return sum(getattr(value, "size", 0) for value in call.inputs.values())


def _new_tokens(call: Call) -> int:
    rows = (value for name, value in call.inputs.items() if name.endswith(NEW_TOKENS))
    return max((row.shape[1] for row in rows if row.ndim > 1), default=0)


def _length(call: Call) -> int:
    """Of its longest mask."""
    masks = (value for name, value in call.inputs.items() if "mask" in name.lower())
    return max((mask.shape[1] for mask in masks if mask.ndim == 2), default=0)


def _shorter_axes(call: Call, first: Call) -> Axes | None:
    """Where it needs padding to fit. None unless that is as much on each, and a mask hides it."""
    gaps = {
        (name, axis): size - own
        for name, value in first.inputs.items()
        if (shape := call.inputs[name].shape) != value.shape
        for axis, (own, size) in enumerate(zip(shape, value.shape, strict=True))
        if own != size
    }
    is_hidden = any("mask" in name.lower() and first.inputs[name].ndim == 2 for name, _ in gaps)
    if gaps and not (is_hidden and len({*gaps.values()}) == 1 and min(gaps.values()) > 0):
        return None
    return frozenset(gaps)


def _padding(call: Call, first: Call, axes: Axes) -> int:
    for name, axis in axes:
        return int(first.inputs[name].shape[axis] - call.inputs[name].shape[axis])
    return 0


def _grown(alone: Outputs, batched: Outputs) -> Axes:
    return frozenset(
        (name, axis)
        for name, value in batched.items()
        for axis, (own, size) in enumerate(
            zip(*(getattr(v, "shape", ()) for v in (alone[name], value)), strict=False)
        )
        if axis and own != size
    )
