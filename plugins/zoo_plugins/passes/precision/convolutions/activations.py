"""Running the float32 graph on real inputs, to see what each channel of a value holds."""

import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx_ir as ir
import onnxruntime

from zoo_plugins.passes.precision.editing import Array, Editor

Feeds = Sequence[Mapping[str, Any]]

_ROWS, _FEWEST_PLACES = 2048, 8
# A prime, so that its multiples visit each place of a picture once before any of them twice.
_STRIDE = 1_000_003
_AXES_ARE_INPUTS_SINCE = 18


@dataclass(frozen=True)
class Activation:
    rows: Array
    """All channels, at some places of each input."""
    highs: Array
    lows: Array
    """For each input and channel, over all places."""
    places: float
    """How many an input has, on average."""
    rank: int

    def __truediv__(self, balance: Array) -> "Activation":
        rows, highs, lows = (each / balance for each in (self.rows, self.highs, self.lows))
        return Activation(rows, highs, lows, self.places, self.rank)

    @property
    def peaks(self) -> Array:
        peaks: Array = np.maximum(self.highs, -self.lows).max(axis=0)
        return peaks


def sample(model: ir.Model, values: Sequence[ir.Value], feeds: Feeds) -> dict[ir.Value, Activation]:
    """The graph reduces each value as it goes, since all of them together may not fit in memory."""
    copy = model.clone()
    editor, named = Editor(copy), ir.convenience.create_value_mapping(copy.graph)
    count = max(_FEWEST_PLACES, _ROWS // len(feeds))
    places = editor.weight("places", np.arange(1, count + 1, dtype=np.int64) * _STRIDE)
    summaries = [_summary(editor, copy.graph, named[str(value.name)], places) for value in values]
    copy.graph.outputs.clear()
    copy.graph.outputs.extend(value for summary in summaries for value in summary)
    with session_of(copy) as session:
        runs = [session.run(None, dict(feed)) for feed in feeds]

    def activation(at: int) -> Activation:
        rows, highs, lows, shapes = zip(*(run[4 * at : 4 * at + 4] for run in runs), strict=True)
        sizes = [shape[2:].prod() for shape in shapes]
        distinct = [r[..., :size].transpose(0, 2, 1) for r, size in zip(rows, sizes, strict=True)]
        return Activation(
            np.concatenate([each.reshape(-1, each.shape[-1]) for each in distinct]),
            np.concatenate(highs),
            np.concatenate(lows),
            float(np.mean(sizes)),
            len(shapes[0]),
        )

    return {value: activation(at) for at, value in enumerate(values)}


def _summary(editor: Editor, graph: ir.Graph, value: ir.Value, places: ir.Value) -> list[ir.Value]:
    nodes = []

    def op(op_type: str, *inputs: ir.Value, **attributes: Any) -> ir.Value:
        nodes.append(editor.node(value.name, op_type, inputs, attributes))
        return nodes[-1].outputs[0]

    def over_places(op_type: str) -> ir.Value:
        if editor.opset < _AXES_ARE_INPUTS_SINCE:
            return op(op_type, flat, axes=[2], keepdims=0)
        return op(op_type, flat, editor.constant([2], np.int64), keepdims=0)

    flat = op("Reshape", value, editor.constant([0, 0, -1], np.int64))
    size = op("Gather", op("Shape", flat), editor.constant(2, np.int64))
    rows = op("Gather", flat, op("Mod", places, size), axis=2)
    summary = [rows, over_places("ReduceMax"), over_places("ReduceMin"), op("Shape", value)]
    graph.insert_after(value.producer() or graph[0], nodes)
    return summary


@contextmanager
def session_of(model: ir.Model) -> Iterator[onnxruntime.InferenceSession]:
    options = onnxruntime.SessionOptions()
    # In the graph's own order, each value is measured and freed as soon as it can be.
    options.execution_order = onnxruntime.ExecutionOrder.PRIORITY_BASED
    options.log_severity_level = 4
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    with tempfile.TemporaryDirectory(prefix="zoo-precision-", ignore_cleanup_errors=True) as folder:
        ir.save(model, path := Path(folder, "trial.onnx"), external_data="trial.data")
        yield onnxruntime.InferenceSession(str(path), options, providers=["CPUExecutionProvider"])
