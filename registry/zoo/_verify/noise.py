"""Comparing a graph that draws random numbers: both sides run a twin that has the same noise."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from zoo._runtime.backend import LoadedGraph, Runtime
from zoo._store.cases import CaseInfo
from zoo._verify.twins import twin_giving
from zoo._verify.uses import graphs_in, outline

_REPLACED = ("RandomNormal", "RandomUniform", "RandomNormalLike", "RandomUniformLike", "Bernoulli")
_PERIOD = 4099
"""The noise repeats after so many values. A prime falls into step with no axis."""
_SLICE_TAKES_INPUTS = 10


@contextmanager
def with_fixed_noise(path: Path) -> Iterator[Path]:
    """The twin, or `path` itself where there is nothing to replace."""
    model = outline(path)
    opset = max((o.version for o in model.opset_import if o.domain in ("", "ai.onnx")), default=0)
    seeds, changed = itertools.count(), False
    # Inner graphs first, since putting a graph's nodes back copies their bodies.
    for graph in reversed(list(graphs_in(model.graph))):
        if any(_is_replaced(node, opset) for node in graph.node):
            nodes = [
                new
                for node in graph.node
                for new in (
                    _fixed(node, next(seeds), opset) if _is_replaced(node, opset) else [node]
                )
            ]
            rebuilt = onnx.GraphProto(node=nodes)
            del graph.node[:]
            graph.node.extend(rebuilt.node)
            changed = True
    with ExitStack() as stack:
        yield stack.enter_context(twin_giving(model, path)) if changed else path


def load_for(runtime: Runtime, path: Path, cases: Sequence[CaseInfo]) -> LoadedGraph:
    """The graph as these cases need it."""
    if not any(case.fixed_noise for case in cases):
        return runtime.load(path)
    with ExitStack() as stack:
        graph = stack.enter_context(runtime.load(path))
        twin = stack.enter_context(runtime.load(stack.enter_context(with_fixed_noise(path))))
        return LoadedGraph(_Pair(graph, twin), graph.device, graph.lowerings, stack.pop_all())


class _Pair:
    """The runtime has to run the graph itself too, whatever numbers it draws."""

    def __init__(self, graph: LoadedGraph, twin: LoadedGraph) -> None:
        self._graph, self._twin = graph, twin
        self.placement = graph.placement

    def run(self, inputs: Mapping[str, Any]) -> Mapping[str, Any]:
        self._graph.run(inputs)
        return self._twin.run(inputs)


def _is_replaced(node: onnx.NodeProto, opset: int) -> bool:
    fits = not node.input or opset >= _SLICE_TAKES_INPUTS
    return node.op_type in _REPLACED and node.domain in ("", "ai.onnx") and fits


def _fixed(node: onnx.NodeProto, seed: int, opset: int) -> list[onnx.NodeProto]:
    """Nodes that give the same draws each time, in the shape that `node` would give."""
    given = {each.name: helper.get_attribute_value(each) for each in node.attribute}
    random, output = np.random.default_rng(seed), node.output[0]
    if "Normal" in node.op_type:
        draws = random.normal(given.get("mean", 0), given.get("scale", 1), _PERIOD)
    else:
        draws = random.uniform(given.get("low", 0), given.get("high", 1), _PERIOD)
    nodes: list[onnx.NodeProto] = []

    def add(operator: str, *inputs: str, **attributes: Any) -> str:
        name = f"{output}.noise.{len(nodes)}"
        nodes.append(helper.make_node(operator, inputs, [name], **attributes))
        return name

    def constant(value: Any, dtype: Any = np.int64) -> str:
        return add("Constant", value=numpy_helper.from_array(np.asarray(value, dtype)))

    dtype = given.get("dtype", None if node.input else TensorProto.FLOAT)
    if node.input:
        like = node.input[0]
        count = add("Reshape", add("Size", like), constant([1]))
        turns = add("Add", add("Div", count, constant([_PERIOD])), constant([1]))
        tiled = add("Tile", constant(draws, np.float32), turns)
        noise = add("Reshape", add("Slice", tiled, constant([0]), count), add("Shape", like))
    else:
        noise = constant(np.resize(draws, given["shape"]), np.float32)
    if node.op_type == "Bernoulli":
        noise = add("Less", noise, add("Cast", node.input[0], to=TensorProto.FLOAT))
    if dtype is None and opset >= onnx.defs.get_schema("CastLike", 15).since_version:
        add("CastLike", noise, node.input[0])
    else:
        add("Cast", noise, to=dtype or TensorProto.FLOAT)
    nodes[-1].output[0] = output
    return nodes
