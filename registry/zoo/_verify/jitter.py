"""A graph's twin that adds noise wherever a runtime may round."""

import random
from contextlib import suppress

import onnx_ir as ir
from onnx_ir.passes import common as passes

from zoo._base.errors import ZooError
from zoo._graph.builder import Builder
from zoo._graph.queries import constant_of, nodes_under, operands, opset_of, subgraphs_of
from zoo._graph.shapes import infer_node, infer_shapes
from zoo._verify.tolerance import ONE_ROUNDING, ROUNDING, coarsest


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


# They turn a small difference into a whole step, or into none.
_STEPS = _names(
    """ArgMax ArgMin Binarizer Ceil Equal Floor Greater GreaterOrEqual Hardmax LabelEncoder Less
    LessOrEqual Mod NonMaxSuppression NonZero OneHot OneHotEncoder Round Sign ThresholdedRelu TopK
    Unique"""
)
# They move or choose values, and have one right result.
_EXACT = _STEPS | _names(
    """Abs ArrayFeatureExtractor BitCast CenterCropPad Clip Compress Concat ConcatFromSequence
    Constant ConstantOfShape DepthToSpace Dropout Expand EyeLike Flatten Gather GatherElements
    GatherND GlobalMaxPool Identity If Imputer Loop Max MaxPool MaxUnpool Min Neg OptionalGetElement
    Pad ReduceMax ReduceMin Relu Reshape ReverseSequence Scan SequenceAt Slice SpaceToDepth Split
    Squeeze TensorScatter Tile Transpose Trilu Unsqueeze Where"""
)
# Their formula or its usual approximation adds a term to 1, so small results round as 1 does.
_THROUGH_ONE = _names(
    """Acosh Asinh Atanh BiasGelu Celu Cos Elu Erf FastGelu Gelu GRU LinearClassifier LogSoftmax
    LSTM Mish NegativeLogLikelihoodLoss QuickGelu ReduceLogSumExp RNN Selu Sigmoid Sin Sinh
    SoftmaxCrossEntropyLoss Softplus SVMClassifier Swish Tanh TreeEnsemble TreeEnsembleClassifier
    TreeEnsembleRegressor"""
)
# From whole numbers they give what every runtime gives.
_ARITHMETIC = _names("Add CumSum Div Mul Pow ReduceProd ReduceSum Sub Sum")
_RANDOM = _names(
    "Bernoulli Multinomial RandomNormal RandomNormalLike RandomUniform RandomUniformLike"
)
# From this place on, their inputs are settings, which have to stay as they are.
_SETTINGS_FROM = {"Pow": 1, "Range": 0, "Resize": 1, "Upsample": 1}
_CASTS = ("Cast", "CastLike")
_FLOATS = (ir.DataType.FLOAT, ir.DataType.DOUBLE, ir.DataType.FLOAT16, ir.DataType.BFLOAT16)

# Runtimes' sigmoids were seen to be off by 5e-7, which is this share of float32's noise.
_SHARE_OF_ONE = 1 / 16
# Above it a value is a mask, which noise would turn into infinity.
_LARGEST = 1e30
# Up to here, under 1 in 64 of a type's numbers is whole or a half by chance.
_LARGEST_WHOLE = {ir.DataType.FLOAT16: 8.0, ir.DataType.BFLOAT16: 1.0}
_LARGEST_WHOLE_IF_WIDER = 2.0**16
_LARGEST_SETTING = 8


def add_jitter(model: ir.Model, precision: str | None) -> str:
    """Change `model` into its twin. Gives the coarsest precision that an output depends on.

    `precision` is one that every value may have gone through, whatever its own type.
    """
    if model.functions:
        passes.InlinePass()(model)
    passes.TopologicalSortPass()(model)
    passes.RemoveUnusedNodesPass()(model)
    nodes = nodes_under(model.graph)
    if any(node.op_type in _RANDOM for node in nodes):
        raise ZooError("the graph draws random numbers")
    infer_shapes(model, propagate=False)
    for node in nodes:
        _guess_types(node, opset_of(model))
        if node.op_type == "Gemm" and opset_of(model) >= 11:
            _add_bias_apart(node)
    nodes = nodes_under(model.graph)
    twin = _Twin(nodes, opset_of(model), precision)
    for node in nodes:
        twin.add(node)
    return coarsest(precision, *twin.precisions) or "float32"


def seed_jitter(twin: ir.Model, seeds: random.Random) -> None:
    for node in nodes_under(twin.graph):
        if node.op_type == "RandomUniformLike":
            node.attributes.add(ir.AttrFloat32("seed", seeds.randrange(1, 2**24)))


class _Twin:
    def __init__(self, nodes: list[ir.Node], opset: int, precision: str | None) -> None:
        self.precisions: set[str] = set()
        self._opset, self._precision = opset, precision
        self._op, self._placed = Builder("jitter"), set(nodes)
        self._before_steps, self._measured = _before_steps(nodes), _measured(nodes)
        self._constant: set[ir.Value] = set()
        self._noisy: set[ir.Value] = set()
        self._weighted: set[ir.Value] = set()
        """Results of trained layers, which are whole only by chance."""

    def add(self, node: ir.Node) -> None:
        given, made = operands(node), [value for value in node.outputs if value.name]
        is_constant = all(map(self._is_constant, given)) and not any(subgraphs_of(node))
        if is_constant:
            self._constant.update(made)
        if not self._noisy.isdisjoint(given):
            self._noisy.update(made)
        is_weighted = not self._weighted.isdisjoint(given) or _is_trained_layer(node)
        if is_weighted and node.op_type not in _STEPS:
            self._weighted.update(filter(_is_float, made))
        if _quantises(node) and not is_constant:
            self.precisions.add("int8")
        # Sums on sizes, such as a Resize's scales, are meant to come out exactly.
        is_on_sizes = self._measured.isdisjoint(made) and not self._before_steps.isdisjoint(made)
        if node.op_type in _EXACT or is_on_sizes:
            return
        if node.op_type in (*_CASTS, "DequantizeLinear"):
            if is_constant or not _is_float(made[0]) or given[0].dtype == made[0].dtype:
                return
        else:
            self._jitter_operands(node, is_constant)
        for value in filter(_is_float, made):
            self._jitter_result(node, value)

    def _jitter_operands(self, node: ir.Node, is_constant: bool) -> None:
        """Noise in the terms of a sum stands for the rounding inside it."""
        if node.op_type.startswith("TreeEnsemble"):
            return
        has_weights = any(map(self._is_constant, operands(node)))
        spares_whole = (
            node.op_type in _ARITHMETIC
            or (node.op_type in ("MatMul", "Einsum") and not has_weights)
            or _quantises(node)
            or not self._before_steps.isdisjoint(node.outputs)
        )
        for place, value in enumerate(node.inputs[: _SETTINGS_FROM.get(node.op_type)]):
            if value is None or not _is_float(value) or value in self._noisy:
                continue
            # An operator from integers to integers rounds by way of its scales.
            is_scale = node.op_type.startswith(("QLinear", "QGemm"))
            if not self._is_constant(value) or (is_constant and place == 0) or is_scale:
                node.replace_input_with(place, noisy := self._jittered(value, node, spares_whole))
                assert node.graph is not None
                node.graph.insert_before(node, self._unplaced(noisy))

    def _jitter_result(self, node: ir.Node, value: ir.Value) -> None:
        graph, readers = node.graph, list(value.uses())
        assert graph is not None
        noisy = self._jittered(
            value,
            node,
            spares_whole=value not in self._weighted,
            through_one=node.op_type in _THROUGH_ONE,
        )
        graph.insert_after(node, self._unplaced(noisy))
        for reader, place in readers:
            reader.replace_input_with(place, noisy)
        for place, output in enumerate(graph.outputs):
            if output is value:
                graph.outputs[place] = noisy
        value.name, noisy.name = noisy.name, value.name
        noisy.type, noisy.shape = value.type, value.shape
        if not self._adds_offset(node):  # Its noise is too fine for the terms of a later sum.
            self._noisy.add(noisy)
        for known in (self._noisy, self._constant, self._measured, self._weighted):
            if value in known:
                known.add(noisy)

    def _jittered(
        self, value: ir.Value, node: ir.Node, spares_whole: bool, through_one: bool = False
    ) -> ir.Value:
        op, dtype = self._op, value.dtype
        assert dtype is not None
        precision = coarsest(dtype.numpy().name, self._precision) or "float32"
        self.precisions.add(precision)
        size = ROUNDING[precision]
        if self._adds_offset(node):
            size = ONE_ROUNDING.get(precision, size)
        x = value if dtype == ir.DataType.FLOAT else op.Cast(value, to=ir.DataType.FLOAT)
        noise = op.Mul(self._clipped(x, _LARGEST), self._drawn(x, size))
        if spares_whole:
            # A whole number or a half was not rounded. Masks and ties depend on that.
            near = self._clipped(x, _LARGEST_WHOLE.get(dtype, _LARGEST_WHOLE_IF_WIDER))
            rest = op.Sub(op.Floor(op.Add(near, near)), op.Add(x, x))
            noise = op.Mul(noise, op.Cast(op.Cast(rest, to=ir.DataType.BOOL), to=ir.DataType.FLOAT))
        if through_one:
            noise = op.Add(noise, self._drawn(x, size * _SHARE_OF_ONE))
        if dtype == ir.DataType.DOUBLE:
            return op.Add(value, op.Cast(noise, to=dtype))
        return op.Add(x, noise) if x is value else op.Cast(op.Add(x, noise), to=dtype)

    def _adds_offset(self, node: ir.Node) -> bool:
        return node.op_type in ("Add", "Sub") and sum(map(self._is_constant, operands(node))) == 1

    def _drawn(self, like: ir.Value, size: float) -> ir.Value:
        return self._op.RandomUniformLike(like, low=-size, high=size)

    def _clipped(self, x: ir.Value, limit: float) -> ir.Value:
        if self._opset < 11:
            return self._op.Clip(x, min=-limit, max=limit)
        return self._op.Clip(x, self._op.constant(-limit), self._op.constant(limit))

    def _unplaced(self, value: ir.Value) -> list[ir.Node]:
        """The new nodes that lead to a value, in order."""
        if (node := value.producer()) is None or node in self._placed:
            return []
        self._placed.add(node)
        return [*(n for operand in operands(node) for n in self._unplaced(operand)), node]

    def _is_constant(self, value: ir.Value) -> bool:
        return value in self._constant or value.const_value is not None


def _add_bias_apart(gemm: ir.Node) -> None:
    """So that a large bias does not set the noise of the product."""
    bias, product = gemm.inputs[2] if len(gemm.inputs) > 2 else None, gemm.outputs[0]
    if bias is None or gemm.attributes.get_float("beta", 1.0) != 1:
        return
    assert gemm.graph is not None
    left, right = gemm.inputs[:2]
    bare = ir.Node("", "Gemm", [left, right], list(gemm.attributes.values()))
    bare.outputs[0].name, bare.outputs[0].type = f"{product.name}/product", product.type
    gemm.graph.insert_before(gemm, bare)
    gemm.op_type = "Add"
    gemm.attributes.clear()
    gemm.replace_input_with(0, bare.outputs[0])
    gemm.replace_input_with(1, bias)
    gemm.resize_inputs(2)


def _before_steps(nodes: list[ir.Node]) -> set[ir.Value]:
    """The values whose contents reach a step or a setting."""
    found: set[ir.Value] = set()
    for node in reversed(nodes):
        is_step = node.op_type in _STEPS or node.op_type.startswith("TreeEnsemble")
        is_step |= node.op_type in _CASTS and not _is_float(node.outputs[0])
        if is_step or not (node.op_type in ("Shape", "Size") or found.isdisjoint(node.outputs)):
            found.update(operands(node))
        elif node.op_type in _SETTINGS_FROM:
            found.update(v for v in node.inputs[_SETTINGS_FROM[node.op_type] :] if v is not None)
    return found


def _measured(nodes: list[ir.Node]) -> set[ir.Value]:
    """The values that come from real numbers, in an input or a weight, and not from sizes alone."""
    found: set[ir.Value] = set()

    def is_source(value: ir.Value) -> bool:
        tensor = value.const_value if value.const_value is not None else constant_of(value)
        if tensor is not None:
            return tensor.size > _LARGEST_SETTING and tensor.dtype != ir.DataType.INT64
        return value.producer() is None and value.dtype not in (ir.DataType.INT64, ir.DataType.BOOL)

    for node in nodes:
        is_fed = any(value in found or is_source(value) for value in operands(node))
        if (is_fed or any(subgraphs_of(node))) and node.op_type not in ("Shape", "Size"):
            found.update(node.outputs)
    return found


def _is_trained_layer(node: ir.Node) -> bool:
    weight = constant_of(node.inputs[1]) if node.op_type in ("Conv", "Gemm", "MatMul") else None
    if weight is None or weight.dtype != ir.DataType.FLOAT:
        return False
    return bool((weight.numpy().flat[:_LARGEST_SETTING] % 0.5).any())


def _quantises(node: ir.Node) -> bool:
    return node.op_type.startswith(
        ("QuantizeLinear", "DynamicQuantize", "QLinear", "QGemm", "QAttention")
    ) or (node.op_type == "MatMulNBits" and node.attributes.get_int("accuracy_level", 0) == 4)


def _guess_types(node: ir.Node, opset: int) -> None:
    """Inference stops at a vendor's operator, which mostly gives the type that it takes."""
    if all(value.type is not None for value in node.outputs):
        return
    if node.domain == "":
        with suppress(Exception):  # What stays unknown gets no noise.
            for value, found in zip(node.outputs, infer_node(node, opset), strict=True):
                value.type = value.type or found.type
            return
    is_integer = node.op_type.startswith(("QuantizeLinear", "QLinear", "QGemm"))
    taken = next(filter(_is_float, operands(node)), None)
    if taken is not None and node.outputs[0].type is None and not is_integer:
        node.outputs[0].type = taken.type


def _is_float(value: ir.Value) -> bool:
    return isinstance(value.type, ir.TensorType) and value.dtype in _FLOATS
