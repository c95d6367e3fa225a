"""Running the float32 graph once, on made-up inputs, to see how large its values are.

Which channels and layers hold the large values is a property of the weights, and shows on any
input. The passes leave room for real inputs to be larger.
"""

import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx_ir as ir
import onnxruntime

from zoo.graph import constant_of
from zoo.plugin import note
from zoo_plugins.passes.precision.editing import Array, Editor

_BATCH, _TOKENS, _PIXELS, _SOUND_SAMPLES = 2, 48, 224, 8000
_LARGE_FEED = 100_000
_KEEPING_IDS = frozenset({"Cast", "Flatten", "Identity", "Reshape", "Squeeze", "Unsqueeze"})
_LOOKUPS = {"Gather": (1, 0), "EmbedLayerNormalization": (0, 2)}
"""The positions of the ids and of the table among an operator's inputs."""


def observe(
    model: ir.Model, values: Sequence[ir.Value], feeds: Sequence[Mapping[str, Any]] = ()
) -> dict[ir.Value, Array]:
    """What these values of the main graph hold. Nothing, if the graph cannot be run."""
    graph = model.graph
    wanted = [value for value in dict.fromkeys(values) if value.graph is graph]
    if not wanted:
        return {}
    count = len(graph.outputs)
    graph.outputs.extend([value for value in wanted if not value.is_graph_output()])
    with tempfile.TemporaryDirectory(prefix="zoo-precision-", ignore_cleanup_errors=True) as folder:
        path = Path(folder, "trial.onnx")
        try:
            ir.save(model, path, external_data="trial.data")
        finally:
            while len(graph.outputs) > count:
                graph.outputs.pop()
        try:
            feed = sampled(graph, feeds, _BATCH, 2 * _TOKENS) if feeds else made_up_inputs(graph)
            arrays = _session(path).run([value.name for value in wanted], dict(feed))
        except Exception as error:  # onnxruntime's errors share no base class.
            reason = str(error).strip().partition("\n")[0][:200]
            note(f"ranges were not measured, as the graph does not run on made-up inputs: {reason}")
            return {}
    return dict(zip(wanted, arrays, strict=True))


def peaks(model: ir.Model, values: Sequence[ir.Value]) -> dict[ir.Value, float]:
    """The largest magnitude in each of these results of nodes, without holding them all."""
    editor, added, largest = Editor(model), [], {}
    for value in values:
        if (producer := value.producer()) is not None and producer.graph is model.graph:
            absolute = editor.node(value.name, "Abs", [value], {})
            reduced = editor.node(value.name, "ReduceMax", absolute.outputs, {"keepdims": 0})
            model.graph.insert_after(producer, [absolute, reduced])
            added += [absolute, reduced]
            largest[reduced.outputs[0]] = value
    found = observe(model, list(largest))
    model.graph.remove(added, safe=True)
    return {largest[value]: float(peak) for value, peak in found.items()}


def _session(path: Path) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    # In the graph's own order, each value is measured and freed as soon as it can be.
    options.execution_order = onnxruntime.ExecutionOrder.PRIORITY_BASED
    options.log_severity_level = 4
    options.intra_op_num_threads = 1
    options.add_session_config_entry("session.disable_prepacking", "1")
    return onnxruntime.InferenceSession(str(path), options, providers=["CPUExecutionProvider"])


def sampled(
    graph: ir.Graph, feeds: Sequence[Mapping[str, Any]], rows: int, tokens: int
) -> Mapping[str, Any]:
    """One small feed: the beginnings of some of the texts, in one batch if the graph takes one."""
    chosen = list(feeds[:: max(1, len(feeds) // rows)][:rows])
    shapes = {str(v.name): list(v.shape or ()) for v in graph.inputs if v.name in chosen[0]}
    if not all(isinstance(each, np.ndarray) and each.ndim for each in chosen[0].values()):
        return chosen[0]
    along = [
        name
        for name, shape in shapes.items()
        if (name == "inputs_embeds" or (len(shape) == 2 and chosen[0][name].dtype.kind in "iub"))
        and not isinstance(shape[1], int)
    ]
    if along and all(len({feed[name].shape[1] for name in along}) == 1 for feed in feeds):
        chosen = sorted(
            feeds[:: max(1, len(feeds) // (2 * rows))],
            key=lambda feed: -min(feed[along[0]].shape[1], tokens),
        )[:rows]
        length = min(tokens, *(feed[along[0]].shape[1] for feed in chosen))
        # A prompt of vectors begins with its picture, after which no word is chosen.
        kept = slice(-length, None) if "inputs_embeds" in along else slice(length)
        chosen = [{**feed, **{name: feed[name][:, kept] for name in along}} for feed in chosen]
    is_batched = all(shape and not isinstance(shape[0], int) for shape in shapes.values())
    is_alike = all(len({feed[name].shape[1:] for feed in chosen}) == 1 for name in shapes)
    if not (is_batched and is_alike) or sum(v.size for v in chosen[0].values()) > _LARGE_FEED:
        return chosen[0]
    return {name: np.concatenate([feed[name] for feed in chosen]) for name in shapes}


def made_up_inputs(graph: ir.Graph) -> dict[str, Array]:
    random = np.random.default_rng(0)
    inputs = [value for value in graph.inputs if not value.is_initializer()]
    sizes: dict[str, int] = {}
    return {str(value.name): _filled(value, _shape(value, sizes), random) for value in inputs}


def _shape(value: ir.Value, sizes: dict[str, int]) -> list[int]:
    dims = list(value.shape or ())
    is_float = value.dtype is not None and value.dtype.is_floating_point()
    is_picture = is_float and len(dims) == 4 and "past" not in str(value.name)

    def guess(axis: int, name: str) -> int:
        if axis == 0:
            return 1 if is_picture else _BATCH
        if name == "batch" and len(dims) > 4:  # The tiles of a picture.
            return 1
        if "+" in name or "total" in name:
            return 2 * _TOKENS
        if is_picture:
            return 3 if "channel" in name or (axis == 1 and dims[3] not in (1, 3)) else _PIXELS
        return _SOUND_SAMPLES if is_float and len(dims) == 2 else _TOKENS

    shape = []
    for axis, dim in enumerate(dims):
        if isinstance(dim, int):
            shape.append(dim)
        else:
            size = guess(axis, dim.value or "")
            shape.append(sizes.setdefault(dim.value, size) if dim.value else size)
    return shape


def _filled(value: ir.Value, shape: list[int], random: np.random.Generator) -> Array:
    dtype, name = value.dtype or ir.DataType.FLOAT, str(value.name).lower()
    if "mask" in name:
        return np.ones(shape, dtype.numpy())
    if dtype.is_floating_point():
        return np.asarray(random.standard_normal(shape), dtype.numpy())
    if rows := _rows_looked_up(value):
        # Vocabularies put their common tokens first, so half of the ids are drawn from there.
        common = np.floor(rows ** random.random(shape)) - 1
        ids = np.where(random.random(shape) < 0.5, common, random.integers(rows, size=shape))
        return ids.astype(dtype.numpy())
    if dtype == ir.DataType.UINT8:
        return random.integers(256, size=shape, dtype=np.uint8)
    return np.zeros(shape, dtype.numpy())


def _rows_looked_up(ids: ir.Value) -> int:
    """The rows of the table that these are indices of, or 0."""
    for node, index in ids.uses():
        if node.op_type in _KEEPING_IDS and (rows := _rows_looked_up(node.outputs[0])):
            return rows
        if node.op_type in _LOOKUPS and index == _LOOKUPS[node.op_type][0]:
            table = constant_of(node.inputs[_LOOKUPS[node.op_type][1]])
            if table is not None and len(table.shape) == 2:
                return table.shape.numpy()[0]
    return 0
