"""Finding the nodes that must stay in float32, and the masks that may be cut down to float16."""

from collections.abc import Iterator, Mapping, Set
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from zoo_plugins._graphs.traversal import subgraphs_of
from zoo_plugins.passes.lowering.inference import Inference
from zoo_plugins.passes.precision.editing import constant_of
from zoo_plugins.passes.precision.signatures import Slots, half_slots
from zoo_plugins.passes.precision.trial import peaks

LARGEST = float(np.finfo(np.float16).max)
_SMALLEST = float(np.finfo(np.float16).smallest_normal)
# Real inputs may give values several times those of the trial run.
_LARGEST_MEASURED = LARGEST / 8
_SMALLEST_MASK = 1e4


def _operators(names: str) -> frozenset[str]:
    return frozenset(names.split())


_MOVING = _operators(
    "Cast CastLike Concat Expand Flatten Gather Identity Pad Reshape ScatterND Slice Split Squeeze "
    "Tile Transpose Trilu Unsqueeze Where"
)
_CARRYING = _MOVING | _operators("Add Clip Div Max Min Mul Neg Sub Sum")
_ATTENTIONS = _operators("Attention GroupQueryAttention MultiHeadAttention")
_TAKING_MASKS = _ATTENTIONS | _operators("BiasSoftmax Shape Softmax")
_PRODUCTS = _operators("Conv ConvTranspose Einsum FusedMatMul Gemm MatMul")
_UNBOUNDED = _operators(
    "CumSum Exp ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceProd ReduceSum ReduceSumSquare"
)
_BOUNDED = (
    _PRODUCTS
    | _ATTENTIONS
    | _operators("Cos Erf Log LogSoftmax Sigmoid Sin Softmax Tanh LpNormalization")
)
_NEEDING_EXACT_INPUTS = _operators("Ceil Cos Floor Mod Range Round Sin Tan")
_ALWAYS_WIDE = _operators(
    "Det DFT GridSample LpNormalization MeanVarianceNormalization RoiAlign Softplus STFT"
)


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
    values = dict.fromkeys(v for node in nodes for v in (*_inputs(node), *_outputs(node)))
    floats = {value for value in values if infer(value).dtype == ir.DataType.FLOAT}
    untyped = {value for value in values if infer(value).dtype is None}
    sizes = _constant_peaks(nodes, floats)
    masks = _masks(nodes, floats, {v for v, size in sizes.items() if size >= _SMALLEST_MASK})
    misfits = {v for v, size in sizes.items() if not _fits(v, size)}

    carrying_data = _carrying_data(nodes, floats)
    candidates = {
        node: slots
        for node in nodes
        if node in carrying_data
        and node not in kept
        and untyped.isdisjoint((*node.inputs, *node.outputs))
        and not _is_always_wide(node, floats)
        and (slots := half_slots(node, model.opset_imports, floats))
    }
    wide = _after_fragile(nodes, floats, masks, misfits) | _before_exact(nodes, floats)
    results = [v for node in nodes for v in node.outputs if v in floats and v not in masks]
    measured = peaks(model, [v for v in results if v not in sizes]) if candidates else {}
    for value, peak in measured.items():
        if _LARGEST_MEASURED < peak < np.inf or 0 < peak < _SMALLEST:
            wide |= {*value.consumers(), *filter(None, [value.producer()])}
    halved = {node: slots for node, slots in candidates.items() if node not in wide}
    return Plan(halved, floats, masks, misfits)


def is_matrix(value: ir.Value) -> bool:
    """Whether it is a layer's weight, and no constant of a formula."""
    tensor = constant_of(value)
    return tensor is not None and sum(size > 1 for size in tensor.shape.numpy()) > 1


def _in_order(graph: ir.Graph) -> Iterator[ir.Node]:
    for node in graph:
        for subgraph in subgraphs_of(node):
            yield from _in_order(subgraph)
        yield node


def _inputs(node: ir.Node) -> list[ir.Value]:
    return [value for value in node.inputs if value is not None]


def _outputs(node: ir.Node) -> list[ir.Value]:
    return [value for value in node.outputs if value.name]


def _constant_peaks(nodes: list[ir.Node], floats: Set[ir.Value]) -> dict[ir.Value, float]:
    """The largest finite magnitude of each constant. Weights are read one at a time."""
    tensors = {v: constant_of(v) for node in nodes for v in _inputs(node) if v in floats}
    for node in nodes:
        if node.op_type == "ConstantOfShape" and "value" in node.attributes:
            tensors[node.outputs[0]] = node.attributes["value"].as_tensor()
    return {v: _peak(tensor) for v, tensor in tensors.items() if tensor is not None and v in floats}


def _peak(tensor: ir.TensorProtocol) -> float:
    array = tensor.numpy()
    peak = max(float(array.max(initial=0)), -float(array.min(initial=0)))
    return peak if np.isfinite(peak) else float(np.abs(array[np.isfinite(array)]).max(initial=0))


def _fits(value: ir.Value, peak: float) -> bool:
    if 0 < peak < _SMALLEST:
        # A bias of almost nothing does no harm as nothing. An epsilon or a factor does.
        tensor = constant_of(value)
        return tensor is not None and tensor.size > 1 and not is_matrix(value)
    return peak <= LARGEST


def _masks(nodes: list[ir.Node], floats: Set[ir.Value], huge: set[ir.Value]) -> set[ir.Value]:
    masks = set(huge)
    for node in nodes:
        if node.op_type in _CARRYING and not masks.isdisjoint(node.inputs):
            masks.update(value for value in node.outputs if value in floats)

    def takes_a_mask(node: ir.Node, index: int) -> bool:
        if node.op_type in _ATTENTIONS:
            return index > 2
        if node.op_type in ("Equal", "Greater", "Less"):
            return True
        is_divisor = node.op_type == "Div" and index == 1
        return node.op_type in _TAKING_MASKS or (node.outputs[0] in masks and not is_divisor)

    results = [value for node in reversed(nodes) for value in node.outputs]
    for value in (*results, *huge):
        if value in masks and (
            value.is_graph_output() or not all(takes_a_mask(*use) for use in value.uses())
        ):
            masks.remove(value)
    return masks


def _carrying_data(nodes: list[ir.Node], floats: Set[ir.Value]) -> set[ir.Node]:
    """The nodes that weights or float inputs reach.

    The others work out masks, positions, angles and sizes from integers. They cost little, and
    float16 cannot even count past 2048.
    """
    found: set[ir.Node] = set()
    for node in nodes:
        if any(subgraphs_of(node)) or any(
            value.is_graph_input() or value.producer() in found or is_matrix(value)
            for value in _inputs(node)
            if value in floats
        ):
            found.add(node)
    return found


def _is_always_wide(node: ir.Node, floats: Set[ir.Value]) -> bool:
    return (
        node.op_type in _ALWAYS_WIDE
        or node.op_type in ("Shape", "Size")
        or (node.op_type == "Cast" and node.outputs[0] not in floats)
        or node.op_type.startswith("Q") != (node.op_type == "QuickGelu")
        or "quantize" in node.op_type.lower()
        or node.op_type in ("MatMulIntegerToFloat", "MatMulNBits")
        or any(True for _ in subgraphs_of(node))
    )


def _after_fragile(
    nodes: list[ir.Node], floats: Set[ir.Value], masks: Set[ir.Value], misfits: Set[ir.Value]
) -> set[ir.Node]:
    """From each square, sum or epsilon to the division that brings it back into range."""
    fragile = set(misfits - masks)
    wide = set()
    for node in nodes:
        inputs = [value for value in _inputs(node) if value in floats]
        if node.op_type == "Clip":
            # Exporters write the largest float32 for a side that has no limit.
            inputs = [value for value in inputs if not _is_no_limit(value)]
        if node.op_type in ("Equal", "Greater", "Less") and not masks.isdisjoint(inputs):
            wide.add(node)
        if _makes_fragile(node):
            fragile.update(node.outputs)
            wide.add(node)
        elif not fragile.isdisjoint(inputs):
            wide.add(node)
            if not _restores(node, fragile):
                fragile.update(node.outputs)
        elif node.op_type in ("Mul", "Div") and not masks.isdisjoint(inputs):
            # Cutting a factor down would change more than the masked places.
            if any(value in masks and constant_of(value) is not None for value in inputs):
                wide.add(node)
    return wide


def _is_no_limit(value: ir.Value) -> bool:
    tensor = constant_of(value)
    return tensor is not None and tensor.size == 1 and _peak(tensor) > 1e38


def _makes_fragile(node: ir.Node) -> bool:
    if node.op_type == "Pow":
        # The cube in GELU goes into a tanh, which takes even an infinity.
        exponent = constant_of(node.inputs[1])
        return exponent is None or exponent.size != 1 or exponent.numpy().item() != 3
    if node.op_type == "Mul" and node.inputs[0] is node.inputs[1]:
        return any(user.op_type.startswith("Reduce") for user in node.outputs[0].consumers())
    if node.op_type == "Clip" and "min" in node.attributes:
        return 0 < node.attributes["min"].as_float() < _SMALLEST
    return node.op_type in _UNBOUNDED


def _restores(node: ir.Node, fragile: Set[ir.Value]) -> bool:
    if node.op_type in _BOUNDED or node.op_type.endswith("Normalization"):
        return not any(value in fragile and is_matrix(value) for value in _inputs(node))
    if node.op_type not in ("Div", "Mul") or any(constant_of(v) is not None for v in node.inputs):
        return False
    return node.op_type == "Div" or not all(value in fragile for value in node.inputs)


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
            node.op_type in _NEEDING_EXACT_INPUTS
            or is_rounding
            or (leads_there and node.op_type in _CARRYING)
        ):
            wide.add(node)
    return wide
