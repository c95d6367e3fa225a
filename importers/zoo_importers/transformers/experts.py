"""A mixture of experts in which each expert reads only the tokens that chose it.

The choices are sorted by expert, and one Split hands each expert its rows, which may be none. So
every expert is a plain MatMul with a constant matrix, which runtimes pack and passes quantise.
"""

from typing import Any

import onnx_ir as ir
import torch
from onnx_ir.tensor_adapters import TorchTensor

# The exporter is slow on thousands of nodes, so it sees one that stands for all experts.
_DOMAIN, _PLACEHOLDER = "zoo.tracing", "ByExpert"


def has_experts_interface(module: Any) -> bool:
    return hasattr(module, "has_gate") and hasattr(module, "is_transposed")


def chosen_experts(experts: Any, tokens: Any, chosen: Any, shares: Any) -> Any:
    """In place of the usual loop, whose trace keeps only the experts that it met."""
    picks = int(chosen.shape[-1])
    owners, order = chosen.flatten().sort()
    counts = (torch.arange(len(experts.down_proj))[:, None] == owners).int().sum(1)

    def project(x: Any, name: str) -> Any:
        y = _by_expert(x, getattr(experts, name), counts, bool(experts.is_transposed))
        return y + getattr(experts, f"{name}_bias")[owners] if experts.has_bias else y

    rows = tokens.index_select(0, torch.div(order, picks, rounding_mode="trunc"))
    inner = project(rows, "gate_up_proj" if experts.has_gate else "up_proj")
    inner = experts._apply_gate(inner) if experts.has_gate else experts.act_fn(inner)
    outputs = project(inner, "down_proj")
    if experts.has_post_expert_norm:
        outputs = experts._apply_post_expert_norm(outputs, owners)
    by_token = outputs.index_select(0, order.argsort()).reshape(-1, picks, int(outputs.shape[1]))
    return (by_token * shares.reshape(-1, picks, 1)).sum(1)


def _by_expert(x: Any, matrices: Any, counts: Any, by_columns: bool) -> Any:
    if not torch.compiler.is_exporting():
        return _ByExpert.apply(x, matrices, counts, by_columns)
    return torch.onnx.ops.symbolic(
        f"{_DOMAIN}::{_PLACEHOLDER}",
        (x, matrices, counts),
        {"by_columns": int(by_columns)},
        dtype=x.dtype,
        shape=(x.shape[0], matrices.shape[2 if by_columns else 1]),
        version=1,
    )


class _ByExpert(torch.autograd.Function):  # type: ignore[misc]
    """Multiplies each run of rows by its expert's matrix. `counts` has the runs' lengths."""

    apply = vars(torch.autograd.Function)["apply"]  # Tracing replaces that of other functions.

    @staticmethod
    def forward(_: Any, x: Any, matrices: Any, counts: Any, by_columns: bool) -> Any:
        runs = enumerate(x.split(counts.tolist()))
        turned = matrices if by_columns else matrices.mT
        return torch.cat([rows @ turned[expert] for expert, rows in runs if len(rows)])

    @staticmethod
    def symbolic(graph: Any, x: Any, matrices: Any, counts: Any, by_columns: bool) -> Any:
        width = matrices.type().sizes()[2 if by_columns else 1]
        y = graph.op(f"{_DOMAIN}::{_PLACEHOLDER}", x, matrices, counts, by_columns_i=by_columns)
        return y.setType(matrices.type().with_sizes([None, width]))


def spell_out_experts(model: ir.Model) -> None:
    """Replace the placeholders by standard operators."""
    graph = model.graph
    for node in [node for node in graph if node.domain == _DOMAIN]:
        x, stacked, counts = node.inputs
        assert stacked is not None
        matrices = _matrices(graph, stacked, bool(node.attributes.get_int("by_columns")))
        split = ir.node("Split", [x, counts], {"axis": 0}, num_outputs=len(matrices))
        products = [ir.node("MatMul", pair) for pair in zip(split.outputs, matrices, strict=True)]
        joined = ir.node("Concat", [product.outputs[0] for product in products], {"axis": 0})
        added = [split, *products, joined]
        for number, each in enumerate(added):
            each.name = f"{node.name}/{each.op_type}_{number}"
            for place, value in enumerate(each.outputs):
                value.name = f"{each.name}_output_{place}"
        graph.insert_before(node, added)
        node.outputs[0].replace_all_uses_with(joined.outputs[0])
        graph.remove(node, safe=True)
        if not stacked.uses():
            del graph.initializers[str(stacked.name)]
    model.opset_imports.pop(_DOMAIN, None)


def _matrices(graph: ir.Graph, stacked: ir.Value, by_columns: bool) -> list[ir.Value]:
    """An initializer for each expert, as MatMul reads it. Layers may share them."""
    assert stacked.const_value is not None
    raw: Any = stacked.const_value.raw
    found = []
    for number, matrix in enumerate(raw if by_columns else raw.mT):
        if (name := f"{stacked.name}.{number}") not in graph.initializers:
            tensor = _copied_late(matrix, name)
            graph.register_initializer(ir.val(name, tensor.dtype, tensor.shape, const_value=tensor))
        found.append(graph.initializers[name])
    return found


def _copied_late(matrix: Any, name: str) -> ir.LazyTensor:
    shape = ir.Shape(matrix.shape)
    return ir.LazyTensor(
        lambda: TorchTensor(matrix.contiguous()), ir.DataType.FLOAT, shape, name=name
    )
