"""Operations along axes: reductions, running sums and sorting."""

from collections.abc import Sequence

import onnx_ir as ir

from zoo_importers.coreml.program.calls import Call, Converter

_REDUCTIONS = {
    "reduce_l1_norm": "ReduceL1",
    "reduce_l2_norm": "ReduceL2",
    "reduce_log_sum": "ReduceLogSum",
    "reduce_log_sum_exp": "ReduceLogSumExp",
    "reduce_max": "ReduceMax",
    "reduce_mean": "ReduceMean",
    "reduce_min": "ReduceMin",
    "reduce_prod": "ReduceProd",
    "reduce_sum_square": "ReduceSumSquare",
}


def _reduce(call: Call) -> ir.Value:
    axes, keep = call.items("axes", range(call.rank())), int(call.item("keep_dims", False))
    if not axes:
        axes = list(range(call.rank()))
    if call.type == "reduce_sum":
        return call.op.ReduceSum(call["x"], call.ints(*axes), keepdims=keep)
    return call.op.node(_REDUCTIONS[call.type], call["x"], axes=axes or None, keepdims=keep)[0]


def _position(call: Call) -> ir.Value:
    call.ignore("output_dtype")
    find = call.op.ArgMax if call.type == "reduce_argmax" else call.op.ArgMin
    found = find(call["x"], axis=call.axis(-1), keepdims=int(call.item("keep_dims", False)))
    return call.op.Cast(found, to=call.results[0].dtype)


def _cumsum(call: Call) -> ir.Value:
    flags = {name: int(call.item(name, False)) for name in ("exclusive", "reverse")}
    return call.op.CumSum(call["x"], call.op.constant(call.axis(0)), **flags)


def _sorted(call: Call, count: ir.Value) -> list[ir.Value]:
    largest = int(not call.item("ascending", False))
    values, indices = call.op.node(
        "TopK", call["x"], count, outputs=2, axis=call.axis(-1), largest=largest
    )
    return [values, call.op.Cast(indices, to=ir.DataType.INT32)]


def _topk(call: Call) -> Sequence[ir.Value]:
    # Without `sort` any order will do.
    call.ignore("sort", "return_indices", "output_indices_dtype")
    count = call.op.Reshape(call.cast("k"), call.ints(1)) if "k" in call else call.ints(1)
    return _sorted(call, count)[: len(call.results)]


CONVERTERS: dict[str, Converter] = {
    **dict.fromkeys([*_REDUCTIONS, "reduce_sum"], _reduce),
    "argsort": lambda c: _sorted(c, c.ints(c.size("x", c.axis(-1))))[1],
    "cumsum": _cumsum,
    "reduce_argmax": _position,
    "reduce_argmin": _position,
    "softmax": lambda c: c.op.Softmax(c["x"], axis=c.axis(-1)),
    "topk": _topk,
}
