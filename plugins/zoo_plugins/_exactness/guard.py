"""Checks a graph's constants once, and at each run its inputs and what follows from them.

What follows is computed apart, in the graph's own types. That stops at the first large weight, so
that it costs little. Integers behind one are indices as a rule, and are not seen.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx.inliner
from onnx import ModelProto, NodeProto, TensorProto, helper, numpy_helper

from zoo.plugin import ZooError
from zoo_plugins._exactness.limits import FLOAT32, Limits
from zoo_plugins._exactness.watching import (
    INTEGERS,
    MOVERS,
    bodies_of,
    graphs_in,
    types_in,
    watched,
)

_LARGE_WEIGHT = 4096
_IR_VERSION = 10
_WHERE_SINCE = 9
_FLOATS = (TensorProto.FLOAT16, TensorProto.FLOAT, TensorProto.DOUBLE)

_Compute = Callable[[Mapping[str, Any]], Sequence[Any]]


class Guard:
    """Making one raises for a graph that the runtime would get wrong on any input."""

    def __init__(self, path: Path, limits: Limits) -> None:
        model = _outline(path)
        graph, types = model.graph, types_in(model.graph)
        self._limits, self._bits = limits, watched(graph, types, limits)
        _check_attributes(model, limits)
        _check_constants(model, self._bits, limits)

        nodes = _computable(model)
        known = {name for node in nodes for name in node.output}
        self._subjects: dict[str, str] = {}
        for node in graph.node:
            for name in (n for n in node.output if n in self._bits):
                # What it moves was checked at its source, unless the limit is one operator's.
                is_own = self._bits[name] != limits.integers and types[name] != TensorProto.DOUBLE
                is_own |= bool(limits.keeps_doubles)
                if node.op_type == "Constant" or (node.op_type in MOVERS and not is_own):
                    continue
                subject = f"the result {name} of {node.op_type}"
                if name in known:
                    self._subjects[name] = subject
                elif types[name] == TensorProto.DOUBLE and node.op_type != "Cast":
                    raise limits.refusal(f"{subject} is float64", FLOAT32)
        if any(not each.domain and each.version >= _WHERE_SINCE for each in model.opset_import):
            nodes = [part for node in nodes for part in _without_undefined(node, types)]
        cut = _cut(model, nodes, list(self._subjects))
        self._needed = [value.name for value in cut.graph.input]
        self._compute = _computer(cut) if self._subjects else None

    def check(self, inputs: Mapping[str, Any]) -> None:
        for name in (name for name in inputs if name in self._bits):
            self._limits.check(f"the input {name}", np.asarray(inputs[name]), self._bits[name])
        if self._compute is None:
            return
        try:
            results = self._compute({name: inputs[name] for name in self._needed})
        except Exception:  # The inputs do not fit the graph, and the runtime will say how.
            return
        for (name, subject), result in zip(self._subjects.items(), results, strict=True):
            self._limits.check(subject, np.asarray(result), self._bits[name])


def check_constants(path: Path, limits: Limits) -> None:
    """For an exporter, which sees no inputs."""
    model = _outline(path)
    _check_constants(model, watched(model.graph, types_in(model.graph), limits), limits)


def _outline(path: Path) -> ModelProto:
    """The graph with its types, and without the values of its large weights."""
    model = onnx.load(path, format="protobuf", load_external_data=False)
    for graph in graphs_in(model.graph):
        attributes = (each.t for node in graph.node for each in node.attribute if each.t.data_type)
        for tensor in (*graph.initializer, *attributes):
            if _is_large(tensor):
                tensor.ClearField("raw_data")
                tensor.ClearField("float_data")
            elif tensor.data_location == TensorProto.EXTERNAL:
                _embed(tensor, path.parent)
    with suppress(Exception):  # A graph that onnx finds fault with may still run.
        model = onnx.inliner.inline_local_functions(model) if model.functions else model
        model = onnx.shape_inference.infer_shapes(model)
    return model


def _is_large(tensor: TensorProto) -> bool:
    return tensor.data_type not in INTEGERS and math.prod(tensor.dims) > _LARGE_WEIGHT


def _embed(tensor: TensorProto, folder: Path) -> None:
    # onnx's own reader refuses links, which the runtime has just followed.
    place = onnx.external_data_helper.ExternalDataInfo(tensor)
    with (folder / place.location).open("rb") as file:
        file.seek(place.offset or 0)
        tensor.raw_data = file.read(-1 if place.length is None else place.length)
    tensor.ClearField("external_data")
    tensor.ClearField("data_location")


def _check_attributes(model: ModelProto, limits: Limits) -> None:
    opset = max((each.version for each in model.opset_import if not each.domain), default=0)
    for node in (node for graph in graphs_in(model.graph) for node in graph.node):
        if not node.domain and (name := limits.ignored(node, opset)):
            raise ZooError(f"{limits.runtime} would ignore the {name} of {node.op_type}")


def _check_constants(model: ModelProto, bits: Mapping[str, int], limits: Limits) -> None:
    for graph in graphs_in(model.graph):
        values: dict[str, Any] = {tensor.name: tensor for tensor in graph.initializer}
        for node in graph.node:
            if node.op_type == "Constant" and node.attribute:
                values[node.output[0]] = helper.get_attribute_value(node.attribute[0])
        for name, value in values.items():
            if name not in bits or isinstance(value, onnx.SparseTensorProto):
                continue
            if isinstance(value, TensorProto):
                if _is_large(value):
                    raise limits.refusal(f"the weight {name} is float64", FLOAT32)
                value = numpy_helper.to_array(value)
            limits.check(f"the constant {name}", np.asarray(value), bits[name])


def _computable(model: ModelProto) -> list[NodeProto]:
    """The standard nodes that come before any large weight."""
    graph = model.graph
    known = {"", *_given(graph)}
    known -= {tensor.name for tensor in graph.initializer if _is_large(tensor)}
    nodes = []
    for node in graph.node:
        inner = [each for body in bodies_of(node) for each in graphs_in(body)]
        parts = [node, *(part for each in inner for part in each.node)]
        weights = [tensor for each in inner for tensor in each.initializer]
        weights += [attribute.t for part in parts for attribute in part.attribute]
        is_plain = not any(part.domain for part in parts) and not any(map(_is_large, weights))
        if is_plain and known >= _reads(node):
            nodes.append(node)
            known.update(node.output)
    return nodes


def _without_undefined(node: NodeProto, types: Mapping[str, int]) -> list[NodeProto]:
    """An infinity or a NaN becomes the integer 0, since ONNX names none that could be changed.

    T5 casts the logarithm of a distance of 0, and then chooses another value in its place.
    """
    is_cast = node.op_type == "Cast" and types.get(node.output[0]) in INTEGERS
    if not is_cast or types.get(node.input[0]) not in _FLOATS:
        return [node]
    x, y = node.input[0], node.output[0]
    return [
        helper.make_node("Sub", [x, x], [f"{y}/zero"]),
        helper.make_node("IsNaN", [f"{y}/zero"], [f"{y}/undefined"]),
        helper.make_node("Cast", [x], [f"{y}/cast"], to=types[y]),
        helper.make_node("Sub", [f"{y}/cast"] * 2, [f"{y}/zeros"]),
        helper.make_node("Where", [f"{y}/undefined", f"{y}/zeros", f"{y}/cast"], [y]),
    ]


def _given(graph: onnx.GraphProto) -> set[str]:
    return {value.name for value in graph.input} | {tensor.name for tensor in graph.initializer}


def _reads(node: NodeProto) -> set[str]:
    """Its inputs, and what its bodies take from around it."""
    names = set(node.input)
    for body in bodies_of(node):
        own = _given(body)
        own.update(name for part in body.node for name in part.output)
        names |= {name for part in body.node for name in _reads(part)} - own
    return names


def _cut(model: ModelProto, nodes: list[NodeProto], outputs: list[str]) -> ModelProto:
    needed, kept = set(outputs), []
    for node in reversed(nodes):
        if not needed.isdisjoint(filter(None, node.output)):
            kept.append(node)
            needed |= _reads(node)
    weights = {tensor.name: tensor for tensor in model.graph.initializer if tensor.name in needed}
    inputs = [value for value in model.graph.input if value.name in needed - weights.keys()]
    results = [onnx.ValueInfoProto(name=name) for name in outputs]
    graph = helper.make_graph(kept[::-1], "watched", inputs, results, list(weights.values()))
    standard = [each for each in model.opset_import if each.domain in ("", "ai.onnx")]
    return helper.make_model(graph, opset_imports=standard, ir_version=_IR_VERSION)


def _computer(cut: ModelProto) -> _Compute:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    try:
        session = onnxruntime.InferenceSession(
            cut.SerializeToString(), options, ["CPUExecutionProvider"]
        )
    except Exception:  # It has few kernels for doubles and unsigned integers.
        return lambda inputs: _by_numpy(cut, inputs)
    return lambda inputs: session.run(None, inputs)


def _by_numpy(cut: ModelProto, inputs: Mapping[str, Any]) -> Sequence[Any]:
    from onnx.reference import ReferenceEvaluator

    with np.errstate(all="ignore"):
        return list(ReferenceEvaluator(cut).run(None, dict(inputs)))
