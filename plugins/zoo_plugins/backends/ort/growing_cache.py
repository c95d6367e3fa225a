"""A decoder's cache that GroupQueryAttention extends where it lies, instead of copying it.

A step's `present` outputs are views of buffers with room to spare. Given those very arrays back,
the next step writes behind them. Nothing that a view shows is ever changed, and only one step may
follow a given one in place, so a caller cannot tell this from copying.
"""

import weakref
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

_OPERATOR = "GroupQueryAttention"
_MASK = "attention_mask"
_LARGEST_GRAPH = 32 << 20
_SPARE_TOKENS = 256


def growing_pairs(model: Path) -> dict[str, str]:
    """Each past with its present, if that operator alone reads the one and writes the other."""
    if model.stat().st_size > _LARGEST_GRAPH:
        return {}
    if _OPERATOR.encode() not in (content := model.read_bytes()):
        return {}
    import onnx

    graph = onnx.load_from_string(content).graph
    if any(each.HasField("g") for node in graph.node for each in node.attribute):
        return {}
    reads = [name for node in graph.node for name in node.input]
    floats = {i.name for i in graph.input if i.type.tensor_type.elem_type == onnx.TensorProto.FLOAT}
    outputs = {output.name for output in graph.output} - set(reads)
    pairs = {
        past: present
        for node in graph.node
        if node.op_type == _OPERATOR
        and all(each.name != "sliding_window_cache" for each in node.attribute)
        for past, present in zip(node.input[3:5], node.output[1:3], strict=False)
    }
    is_alone = all(p in floats and reads.count(p) == 1 and q in outputs for p, q in pairs.items())
    return pairs if is_alone and any(each.name == _MASK for each in graph.input) else {}


class _Buffers:
    """One cache, bound to a session for as long as it has room."""

    def __init__(
        self, session: Any, pairs: Mapping[str, str], inputs: Mapping[str, Any], total: int
    ) -> None:
        self.room = total + max(_SPARE_TOKENS, total // 4)
        self.binding = session.io_binding()
        self.arrays = []
        self.views: Sequence[weakref.ref[np.ndarray]] = ()
        for past, present in pairs.items():
            batch, heads, length, size = np.shape(inputs[past])
            array = np.zeros((batch, heads, self.room, size), np.float32)
            array[:, :, :length] = inputs[past]
            place = ("cpu", 0, np.float32, array.shape, array.ctypes.data)
            self.binding.bind_input(past, *place)
            self.binding.bind_output(present, *place)
            self.arrays.append(array)


class GrowingCache:
    def __init__(self, session: Any, pairs: Mapping[str, str]) -> None:
        self._session, self._pairs = session, pairs
        self._others = [o.name for o in session.get_outputs() if o.name not in pairs.values()]
        self._plain = [i.name for i in session.get_inputs() if i.name not in pairs]
        self._open: dict[int, _Buffers] = {}
        """By the first array that its last step gave."""

    def suits(self, inputs: Mapping[str, Any]) -> bool:
        """With padding, a graph may put the new tokens inside the past."""
        mask, first = inputs.get(_MASK), inputs.get(next(iter(self._pairs)))
        if not isinstance(mask, np.ndarray) or mask.ndim != 2 or np.ndim(first) != 4:  # type: ignore[arg-type]
            return False
        new = np.shape(inputs.get("input_ids", ()))[1:2]
        is_whole = len(inputs) == len(self._pairs) + len(self._plain)
        return is_whole and new == (mask.shape[1] - np.shape(first)[2],) and bool(mask.all())  # type: ignore[arg-type]

    def run(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        total, pasts = inputs[_MASK].shape[1], [inputs[name] for name in self._pairs]
        buffers = self._open.pop(id(pasts[0]), None)
        if (
            buffers is None
            or buffers.room < total
            or any(view() is not past for view, past in zip(buffers.views, pasts, strict=True))
        ):
            buffers = _Buffers(self._session, self._pairs, inputs, total)
        binding = buffers.binding
        given = [np.ascontiguousarray(inputs[name]) for name in self._plain]
        for name, value in zip(self._plain, given, strict=True):
            binding.bind_cpu_input(name, value)
        for name in self._others:
            binding.bind_output(name)
        self._session.run_with_iobinding(binding)
        results = binding.get_outputs_as_ortvaluevector()
        outputs = {n: results[at].numpy() for at, n in enumerate(self._others, len(self._pairs))}
        views = [array[:, :, :total] for array in buffers.arrays]
        buffers.views = [weakref.ref(view) for view in views]
        self._open[id(views[0])] = buffers
        weakref.finalize(views[0], self._open.pop, id(views[0]), None)
        return outputs | dict(zip(self._pairs.values(), views, strict=True))
