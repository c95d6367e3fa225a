"""Finding the nodes that must stay in float32."""

import re
from collections.abc import Iterator, Mapping, Set
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from zoo.graph import constant_of, operands, subgraphs_of
from zoo_plugins.passes.facts import Inference
from zoo_plugins.passes.precision import families
from zoo_plugins.passes.precision.editing import is_matrix
from zoo_plugins.passes.precision.masks import find_masks
from zoo_plugins.passes.precision.signatures import Slots, half_slots
from zoo_plugins.passes.precision.trial import peaks

LARGEST = float(np.finfo(np.float16).max)
_SMALLEST = float(np.finfo(np.float16).smallest_normal)
# Real inputs may give values several times those of the trial run.
_LARGEST_MEASURED = LARGEST / 8


@dataclass(frozen=True)
class Plan:
    halved: Mapping[ir.Node, Slots]
    floats: Set[ir.Value]
    """The float32 tensors of the graph as it was."""
    masks: Set[ir.Value]
    """Huge values that only ever reach a softmax, where any large one does as well."""
    misfits: Set[ir.Value]
    """Constants that float16 cannot hold."""


def plan(model: ir.Model, kept: Set[ir.Node]) -> Plan:
    nodes = list(_in_order(model.graph))
    infer = Inference(model.opset_imports, {})
    values = dict.fromkeys(v for node in nodes for v in (*operands(node), *_outputs(node)))
    floats = {value for value in values if infer(value).dtype == ir.DataType.FLOAT}
    untyped = {value for value in values if infer(value).dtype is None}
    sizes = _constant_peaks(nodes, floats)
    misfits = {v for v, size in sizes.items() if not _fits(v, size)}
    carrying_data = _carrying_data(nodes, floats)
    masks = find_masks(nodes, floats, sizes, carrying_data)

    candidates = {
        node: slots
        for node in nodes
        if node in carrying_data
        and node not in kept
        and untyped.isdisjoint((*node.inputs, *node.outputs))
        and not _is_always_wide(node, floats)
        and (slots := half_slots(node, model.opset_imports, floats))
    }
    wide = _after_fragile(nodes, floats, misfits - masks) | _before_exact(nodes, floats)
    wide |= _scaling_inputs(nodes, floats - masks, set(model.graph.inputs), carrying_data)
    ranged = floats - masks - sizes.keys() - _cubes_of_gelu(nodes)
    results = [value for node in nodes for value in node.outputs if value in ranged]
    measured = peaks(model, results) if candidates else {}
    for value, peak in measured.items():
        if _LARGEST_MEASURED < peak < np.inf or 0 < peak < _SMALLEST:
            wide |= {*value.consumers(), *filter(None, [value.producer()])}
    halved = {node: slots for node, slots in candidates.items() if node not in wide}
    return Plan(halved, floats, masks, misfits)


def _in_order(graph: ir.Graph) -> Iterator[ir.Node]:
    for node in graph:
        for subgraph in subgraphs_of(node):
            yield from _in_order(subgraph)
        yield node


def _outputs(node: ir.Node) -> list[ir.Value]:
    return [value for value in node.outputs if value.name]


def _constant_peaks(nodes: list[ir.Node], floats: Set[ir.Value]) -> dict[ir.Value, float]:
    """The largest finite magnitude of each constant. Weights are read one at a time."""
    tensors = {v: constant_of(v) for node in nodes for v in operands(node) if v in floats}
    for node in nodes:
        if node.op_type == "ConstantOfShape" and "value" in node.attributes:
            tensors[node.outputs[0]] = node.attributes["value"].as_tensor()
    return {v: _peak(tensor) for v, tensor in tensors.items() if tensor is not None and v in floats}


def _peak(tensor: ir.TensorProtocol) -> float:
    array = tensor.numpy()
    peak = max(float(array.max(initial=0)), -float(array.min(initial=0)))
    return peak if np.isfinite(peak) else float(np.abs(array[np.isfinite(array)]).max(initial=0))


def _fits(value: ir.Value, peak: float) -> bool:
    tensor = constant_of(value)
    if tensor is None or tensor.size == 1:
        # An epsilon, a factor or a fill, with room for adding a few together.
        return peak == 0 or _SMALLEST <= peak <= LARGEST / 4
    # A bias of almost nothing does no harm as nothing.
    return peak <= LARGEST and not (0 < peak < _SMALLEST and is_matrix(value))


def _carrying_data(nodes: list[ir.Node], floats: Set[ir.Value]) -> set[ir.Node]:
    """The nodes that weights or float inputs reach.

    The others work out masks, positions, angles and sizes from integers. They cost little, and
    float16 cannot even count past 2048.
    """
    found: set[ir.Node] = set()
    for node in nodes:
        if any(subgraphs_of(node)) or any(
            value.is_graph_input() or value.producer() in found or is_matrix(value)
            for value in operands(node)
            if value in floats
        ):
            found.add(node)
    return found


def _is_always_wide(node: ir.Node, floats: Set[ir.Value]) -> bool:
    return (
        node.op_type in families.ALWAYS_WIDE
        or (node.op_type in ("Cast", "CastLike") and node.outputs[0] not in floats)
        or re.search("^Q[A-Z]|[Qq]uantize", node.op_type) is not None
        or any(True for _ in subgraphs_of(node))
    )


def _cubes_of_gelu(nodes: list[ir.Node]) -> set[ir.Value]:
    """They may overflow: tanh is 1 for an infinity, as it is for the true value."""
    found = set()
    for node in filter(lambda node: _is_cube(node) or _is_square(node), nodes):
        chain = [node.outputs[0]]
        while len(users := chain[-1].consumers()) == 1 and not chain[-1].is_graph_output():
            if users[0].op_type == "Tanh":
                found.update(chain)
            elif users[0].op_type in ("Add", "Mul") and all(
                value in (chain[-1], node.inputs[0]) or constant_of(value) is not None
                for value in users[0].inputs
            ):
                chain.append(users[0].outputs[0])
                continue
            break
    return found


def _is_cube(node: ir.Node) -> bool:
    exponent = constant_of(node.inputs[1]) if node.op_type == "Pow" else None
    return exponent is not None and exponent.numpy().ravel().tolist() == [3]


def _is_square(node: ir.Node) -> bool:
    return node.op_type == "Mul" and node.inputs[0] is node.inputs[1]


def _after_fragile(
    nodes: list[ir.Node], floats: Set[ir.Value], misfits: Set[ir.Value]
) -> set[ir.Node]:
    """From each square, sum or epsilon to the division that brings it back into range."""
    fragile = set(misfits)
    wide = set()
    for node in nodes:
        inputs = [value for value in operands(node) if value in floats]
        if node.op_type == "Clip":
            # Exporters write the largest float32 for a side that has no limit.
            inputs = [value for value in inputs if not _is_no_limit(value)]
        if _makes_fragile(node):
            fragile.update(node.outputs)
            wide.add(node)
        elif not fragile.isdisjoint(inputs):
            wide.add(node)
            if not _restores(node, fragile):
                fragile.update(node.outputs)
    return wide


def _is_no_limit(value: ir.Value) -> bool:
    tensor = constant_of(value)
    return tensor is not None and tensor.size == 1 and _peak(tensor) > 1e38


def _makes_fragile(node: ir.Node) -> bool:
    if node.op_type == "Pow":
        return not _is_cube(node)
    if _is_square(node):
        return any(user.op_type.startswith("Reduce") for user in node.outputs[0].consumers())
    if node.op_type == "Clip" and "min" in node.attributes:
        return 0 < node.attributes["min"].as_float() < _SMALLEST
    return node.op_type in families.UNBOUNDED


def _restores(node: ir.Node, fragile: Set[ir.Value]) -> bool:
    if node.op_type in families.BOUNDED or node.op_type.endswith("Normalization"):
        return not any(value in fragile and is_matrix(value) for value in operands(node))
    if node.op_type not in ("Div", "Mul") or any(constant_of(v) is not None for v in node.inputs):
        return False
    return node.op_type == "Div" or not all(value in fragile for value in node.inputs)


def _scaling_inputs(
    nodes: list[ir.Node], floats: Set[ir.Value], inputs: Set[ir.Value], carrying_data: Set[ir.Node]
) -> set[ir.Node]:
    """The arithmetic between the inputs and the first layer, where a graph has a layer.

    Prices, times and pixels come in units of their own, of which no trial run knows.
    """
    raw = {value for value in inputs if value in floats and not value.is_initializer()}
    ahead = []
    for node in nodes:
        given = [value for value in operands(node) if value in floats]
        computed = [v for v in given if v not in raw and v.producer() in carrying_data]
        is_plain = node.op_type in families.SCALING or node.op_type in families.MOVING
        if is_plain and not computed and not raw.isdisjoint(given):
            raw.update(node.outputs)
            ahead.append(node)
    if not any(node.op_type in families.PRODUCTS for node in nodes):
        return set()
    wide: set[ir.Node] = set()
    for node in reversed(ahead):
        users = (user for value in node.outputs for user in value.consumers())
        if node.op_type in families.SCALING or not wide.isdisjoint(users):
            wide.add(node)
    return wide


def _before_exact(nodes: list[ir.Node], floats: Set[ir.Value]) -> set[ir.Node]:
    """Angles and what is rounded to integers, back to the layer that they come from."""
    wide: set[ir.Node] = set()
    for node in reversed(nodes):
        is_rounding = (
            node.op_type == "Cast" and ir.DataType(node.attributes["to"].value).is_integer()
        )
        results = [value for value in node.outputs if value in floats]
        leads_there = any(user in wide for value in results for user in value.consumers())
        if (
            node.op_type in families.NEEDING_EXACT_INPUTS
            or is_rounding
            or (leads_there and node.op_type in families.CARRYING)
        ):
            wide.add(node)
    return wide
