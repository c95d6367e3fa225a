"""Inputs that send a graph down both branches of the Ifs that look at values."""

import os
from collections.abc import Iterator, Mapping, Sequence, Set
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from msgspec.structs import replace

from zoo._base.events import note
from zoo._plugins.choice import choose
from zoo._runtime.backend import Runtime
from zoo._types.model import DEFAULT_BACKEND, GraphInfo, ValueRange
from zoo._types.specs import BackendSpec
from zoo._verify.inputs import draw, drawn_inputs
from zoo._verify.sizes import USUAL, input_shapes

_REALS = ((-1, -0.1), (0.1, 1), (-30, -3), (3, 30), (-1e-3, 1e-3), (0, 0), (-300, 300))
_WHOLES = ((0, 0), (1, 1), (2, 2), (5, 5), (-1, -1), (0, 3), (11, 11))
_COMPARISONS = ("Greater", "GreaterOrEqual", "Less", "LessOrEqual", "Equal")
_WIDE_TYPES = ("float32", "float64", "int32", "int64")
_MOST_LIMITS = 6

Inputs = dict[str, Any]


def branching_inputs(graph: GraphInfo, pins: Mapping[str, int]) -> list[Inputs]:
    """Those that take a branch which the usual inputs do not. A note counts the ones left over."""
    path = Path(graph.path)
    model = onnx.load(path, format="protobuf", load_external_data=False)
    varying = {info.name for info in graph.inputs}
    conditions, nested = _conditions(model.graph, varying)
    if not conditions and not nested:
        return []
    limits = sorted(set(_compared_numbers(model.graph, {})), key=abs)[-_MOST_LIMITS:]
    candidates = [*_other_values(graph, pins), *([] if nested else _around(limits, graph, pins))]
    # A condition inside a branch or a loop cannot be given out, so any input may be the one.
    if nested:
        return candidates
    taken: set[tuple[str, bool]] = set()
    chosen = []
    usual = list(drawn_inputs(graph, pins))
    try:
        with (
            twin_giving(model, path, conditions) as twin,
            Runtime(choose(BackendSpec, DEFAULT_BACKEND)).load(twin) as loaded,
        ):
            for number, inputs in enumerate([*usual, *candidates]):
                with suppress(Exception):
                    outputs = loaded.run(inputs)
                    sides = {(name, bool(np.all(outputs[name]))) for name in conditions}
                    if number >= len(usual) and not sides <= taken:
                        chosen.append(inputs)
                    taken |= sides
    except Exception:  # The check proper reports a graph that does not load.
        return candidates
    if missed := 2 * len(conditions) - len(taken):
        note(f"no made-up input took {missed} of the {2 * len(conditions)} branches of its Ifs")
    return chosen


def _conditions(graph: onnx.GraphProto, varying: set[str]) -> tuple[set[str], bool]:
    """The conditions that follow the inputs' values, and whether subgraphs hold more of them."""
    conditions, nested = set(), False
    for node in graph.node:
        varies = not varying.isdisjoint(node.input)
        if node.op_type == "If" and varies:
            conditions.add(node.input[0])
        for body in (attribute.g for attribute in node.attribute if attribute.HasField("g")):
            if varies:
                varying.update(value.name for value in body.input)
            inner, deeper = _conditions(body, varying)
            nested |= bool(inner) or deeper
            varies |= any(value.name in varying for value in body.output)
        if varies and node.op_type not in ("Shape", "Size"):
            varying.update(node.output)
    return conditions, nested


def _compared_numbers(
    graph: onnx.GraphProto, outer: Mapping[str, onnx.TensorProto]
) -> Iterator[float]:
    """The constants that the graph compares something with."""
    constants = {**outer, **{tensor.name: tensor for tensor in graph.initializer}}
    for node in graph.node:
        if node.op_type == "Constant" and node.attribute[0].HasField("t"):
            constants[node.output[0]] = node.attribute[0].t
        elif node.op_type in ("Cast", "Identity") and node.input[0] in constants:
            constants[node.output[0]] = constants[node.input[0]]
        elif node.op_type in _COMPARISONS:
            for tensor in (constants[name] for name in node.input if name in constants):
                if set(tensor.dims) <= {1} and not tensor.external_data:
                    number = onnx.numpy_helper.to_array(tensor).item()
                    if isinstance(number, int | float) and 0 < abs(number) < 2**24:
                        yield float(number)
        for body in (attribute.g for attribute in node.attribute if attribute.HasField("g")):
            yield from _compared_numbers(body, constants)


def _around(limits: Sequence[float], graph: GraphInfo, pins: Mapping[str, int]) -> Iterator[Inputs]:
    """Inputs past each limit, and at it. The usual ones are mostly on its near side."""
    free = [
        info.name
        for info in graph.inputs
        if info.name not in graph.values and info.dtype in _WIDE_TYPES
    ]
    shapes = input_shapes(graph, USUAL[0], pins)
    for limit in limits if free else ():
        for ends in (sorted((limit * 1.5, limit * 3)), (limit, limit)):
            values = {**graph.values, **dict.fromkeys(free, ValueRange(*ends))}
            yield draw(replace(graph, values=values), shapes, seed=0)


def _other_values(graph: GraphInfo, pins: Mapping[str, int]) -> Iterator[Inputs]:
    """All inputs of one sign and scale, and then neighbours of different ones."""
    free = [info for info in graph.inputs if info.name not in graph.values]
    strides = (0, 1) if len(free) > 1 else (0,) if free else ()
    for stride in strides:
        for turn in range(len(_REALS)):
            values = dict(graph.values)
            for place, info in enumerate(free):
                if info.dtype.startswith(("float", "int")):
                    table = _REALS if "float" in info.dtype else _WHOLES
                    values[info.name] = ValueRange(*table[(turn + stride * place) % len(table)])
            shapes = input_shapes(graph, USUAL[turn % 2], pins)
            yield draw(replace(graph, values=values), shapes, seed=turn)
    for end in ("low", "high") if graph.values else ():
        values = {
            name: replace(valid, low=getattr(valid, end), high=getattr(valid, end))
            for name, valid in graph.values.items()
        }
        yield draw(replace(graph, values=values), input_shapes(graph, USUAL[0], pins), seed=0)


@contextmanager
def twin_giving(model: onnx.ModelProto, path: Path, inner: Set[str]) -> Iterator[Path]:
    """`model` was read from `path` without its weights, and gains the outputs."""
    added = sorted(inner - {output.name for output in model.graph.output})
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in added)
    # Beside the original, so that both use one file of weights.
    twin = path.with_name(f".{os.getpid()}-{path.name}")
    try:
        onnx.save(model, twin, format="protobuf")
        yield twin
    finally:
        twin.unlink(missing_ok=True)
