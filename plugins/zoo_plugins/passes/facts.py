"""The type and shape of a value, for files that do not record them.

ONNX's own inference stops at the first fused operator, and writes into the model. This one asks
ONNX about one node at a time, and only about the nodes that a value depends on.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import onnx
import onnx_ir as ir

from zoo.graph import constant_of, infer_node

Dim = int | str | None

# onnxruntime's operators whose first output has the type and rank of their first input.
_SAME_SHAPE = frozenset(
    {
        "BiasGelu",
        "FastGelu",
        "Gelu",
        "LayerNormalization",
        "QuickGelu",
        "RotaryEmbedding",
        "SimplifiedLayerNormalization",
        "SkipLayerNormalization",
        "SkipSimplifiedLayerNormalization",
    }
)
_SAME_RANK = frozenset({"DynamicQuantizeMatMul", "FusedConv", "FusedGemm", "MatMulNBits"})
_ATTENTIONS = frozenset({"Attention", "GroupQueryAttention", "MultiHeadAttention", "QAttention"})


@dataclass(frozen=True)
class Facts:
    dtype: ir.DataType | None = None
    shape: tuple[Dim, ...] | None = None

    @property
    def rank(self) -> int | None:
        return None if self.shape is None else len(self.shape)

    @property
    def declaration(self) -> ir.TypeAndShape:
        return ir.TypeAndShape(
            ir.TensorType(self.dtype) if self.dtype else None,
            None if self.shape is None else ir.Shape(self.shape),
        )

    def filled_from(self, other: "Facts") -> "Facts":
        return Facts(self.dtype or other.dtype, other.shape if self.shape is None else self.shape)


class Inference:
    def __init__(
        self, opsets: Mapping[str, int], functions: Mapping[ir.OperatorIdentifier, ir.Function]
    ) -> None:
        self._opsets = {"" if domain == "ai.onnx" else domain: v for domain, v in opsets.items()}
        self._functions = functions
        self._known: dict[ir.Value, Facts] = {}

    def __call__(self, wanted: ir.Value) -> Facts:
        pending, entered = [wanted], set()
        while pending:
            value = pending[-1]
            node, declared = value.producer(), declared_facts(value)
            if value in self._known:
                pending.pop()
            elif node is None or (declared.dtype and declared.shape is not None):
                self._known[value] = declared
            elif node not in entered:
                entered.add(node)
                pending += [source for source in _sources(node) if source is not None]
            else:
                inferred = [*self._outputs(node), *[Facts()] * len(node.outputs)]
                for output, facts in zip(node.outputs, inferred, strict=False):
                    self._known[output] = declared_facts(output).filled_from(facts)
        return self._known[wanted]

    def _outputs(self, node: ir.Node) -> Sequence[Facts]:
        given = [self._known.get(v, Facts()) if v is not None else Facts() for v in _sources(node)]
        if not given:
            return []
        if node.op_type == "If":
            count = len(node.outputs)
            return list(map(_agreed, given[:count], given[count:]))
        if node.op_type == "Loop":
            return [Facts(facts.dtype) for facts in given[1:]]
        if node.op_identifier() in self._functions:
            return self._returned(node.op_identifier(), given)
        return infer_outputs(node, self._opsets.get(node.domain, 0), given)

    def _returned(self, called: ir.OperatorIdentifier, given: list[Facts]) -> list[Facts]:
        function = self._functions[called]
        others = {key: other for key, other in self._functions.items() if key != called}
        inside = Inference({**function.opset_imports, **self._opsets}, others)
        inside._known.update(zip(function.inputs, given, strict=False))
        return [inside(output) for output in function.outputs]


def infer_outputs(node: ir.Node, opset: int, given: list[Facts]) -> list[Facts]:
    """What follows for an operator's first outputs from what is `given` of its inputs."""
    if onnx.defs.has(node.op_type, opset, node.domain):
        return _standard(onnx.defs.get_schema(node.op_type, opset, node.domain), node, given)
    return _fused(node.op_type, given) if node.domain in ("", "com.microsoft") else []


def _sources(node: ir.Node) -> Sequence[ir.Value | None]:
    if node.op_type not in ("If", "Loop"):
        return node.inputs
    bodies = (a.as_graph() for a in node.attributes.values() if a.type == ir.AttributeType.GRAPH)
    return [output for body in bodies for output in body.outputs]


def declared_facts(value: ir.Value) -> Facts:
    if (tensor := constant_of(value)) is not None:
        return Facts(tensor.dtype, tuple(tensor.shape.numpy()))
    return _facts(value.type, value.shape)


def _facts(kind: ir.TypeProtocol | None, shape: ir.Shape | None) -> Facts:
    dims = None if shape is None else tuple(d if isinstance(d, int) else d.value for d in shape)
    return Facts((kind.dtype or None) if isinstance(kind, ir.TensorType) else None, dims)


def _agreed(one: Facts, other: Facts) -> Facts:
    rank = one.rank if one.rank == other.rank else None
    return _of_rank(one.dtype or other.dtype, rank)


def _of_rank(dtype: ir.DataType | None, rank: int | None) -> Facts:
    return Facts(dtype, None if rank is None else (None,) * rank)


def _standard(schema: onnx.defs.OpSchema, node: ir.Node, given: list[Facts]) -> list[Facts]:
    if any(attribute.is_ref() for attribute in node.attributes.values()):
        return _by_type_constraint(schema, node, given)
    present = (f for v, f in zip(node.inputs, given, strict=True) if v is not None and v.name)
    if any(facts.dtype is None for facts in present):
        return _by_type_constraint(schema, node, given)
    try:
        found = infer_node(node, schema.since_version, [facts.declaration for facts in given])
    except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError):
        return _by_type_constraint(schema, node, given)
    outputs = [_facts(one.type, one.shape) if _is_tensor(one) else Facts() for one in found]
    if node.op_type == "Reshape" and len(given) > 1 and given[1].rank == 1:
        (length,) = given[1].shape or ()
        return [outputs[0].filled_from(_of_rank(None, length if isinstance(length, int) else None))]
    return outputs


def _is_tensor(found: ir.TypeAndShape) -> bool:
    return isinstance(found.type, ir.TensorType)


def _by_type_constraint(
    schema: onnx.defs.OpSchema, node: ir.Node, given: list[Facts]
) -> list[Facts]:
    """With an input unknown, an output still has the type of any input that shares its `T`."""
    bound = {
        formal.type_str: facts.dtype
        for formal, facts in zip(schema.inputs, given, strict=False)
        if facts.dtype and formal.is_homogeneous
    }
    if node.op_type == "Cast" and "to" in node.attributes:
        return [Facts(ir.DataType(node.attributes["to"].value or 0) or None)]
    return [Facts(bound.get(formal.type_str)) for formal in schema.outputs]


def _fused(op_type: str, given: list[Facts]) -> list[Facts]:
    first, second, third, *_ = *given, Facts(), Facts()
    if op_type in _SAME_SHAPE:
        # The fourth output is the sum that the Skip operators normalise.
        return [first, Facts(), Facts(), first]
    if op_type in _SAME_RANK:
        return [_of_rank(first.dtype, first.rank)]
    if op_type in _ATTENTIONS:
        dtype = third.dtype if op_type == "QAttention" else first.dtype
        cache = _of_rank(dtype, 5 if op_type in ("Attention", "QAttention") else 4)
        return [_of_rank(dtype, 3), cache, cache]
    if op_type == "EmbedLayerNormalization":
        hidden = _of_rank(third.dtype, 3)
        return [hidden, _of_rank(ir.DataType.INT32, 1), hidden]
    if op_type == "FusedMatMul":
        ranks = (first.rank or 0, second.rank or 0)
        return [_of_rank(first.dtype or second.dtype, max(ranks) if min(ranks) > 1 else None)]
    return []
