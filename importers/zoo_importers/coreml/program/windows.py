"""Convolutions and pools."""

from typing import Any

import onnx_ir as ir

from zoo_importers.coreml.program.calls import Call, Converter, Refusal

_PAD_TYPES = {name: name for name in ("valid", "custom", "same", "same_lower")}


def _steps(call: Call, name: str) -> list[int]:
    return call.items(name, [1] * (call.rank() - 2))


def _stated_pads(call: Call) -> tuple[str, list[int]]:
    """The type of padding, and the custom pads in ONNX's order: all starts, then all ends."""
    none = [0] * 2 * (call.rank() - 2)
    kind, pads = call.choice("pad_type", _PAD_TYPES, "valid"), call.items("pad", none)
    return kind, [*pads[::2], *pads[1::2]] if kind == "custom" else none


def _spans(call: Call) -> list[int]:
    """How far the kernel reaches along each axis."""
    dilations = enumerate(_steps(call, "dilations"), start=2)
    return [(call.fixed_size("weight", axis) - 1) * step + 1 for axis, step in dilations]


def _padding(call: Call, spans: list[int]) -> dict[str, Any]:
    kind, pads = _stated_pads(call)
    if not kind.startswith("same"):
        return {"pads": pads}
    totals = []
    sizes = call.operand("x").shape[2:]
    for size, span, stride in zip(sizes, spans, _steps(call, "strides"), strict=True):
        if size is None and stride > 1 and span > 1:
            return {"auto_pad": "SAME_UPPER" if kind == "same" else "SAME_LOWER"}
        totals.append(max(span - ((size or 1) % stride or stride), 0))
    less, more = [total // 2 for total in totals], [total - total // 2 for total in totals]
    return {"pads": less + more if kind == "same" else more + less}


def _convolve(call: Call, op_type: str, **padding: Any) -> ir.Value:
    return call.op.node(
        op_type,
        call["x"],
        call["weight"],
        call.optional("bias"),
        strides=_steps(call, "strides"),
        dilations=_steps(call, "dilations"),
        group=call.item("groups", 1),
        **padding,
    )[0]


def _conv_transpose(call: Call) -> ir.Value:
    kind, pads = _stated_pads(call)
    sizes, strides = call.operand("x").shape[2:], _steps(call, "strides")
    wanted = call.items("output_shape", [])[2:]
    starts, ends = pads[: len(sizes)], pads[len(sizes) :]
    for axis, span in enumerate(_spans(call)):
        if wanted:
            cut = (call.fixed_size("x", axis + 2) - 1) * strides[axis] + span - wanted[axis]
        else:
            cut = span - strides[axis] if kind.startswith("same") else starts[axis] + ends[axis]
        if kind.startswith("same"):
            starts[axis] = max(cut + (kind == "same_lower"), 0) // 2
        ends[axis] = cut - starts[axis]
    return _convolve(
        call,
        "ConvTranspose",
        pads=[*starts, *(max(end, 0) for end in ends)],
        output_padding=[max(-end, 0) for end in ends],
    )


def _pool(call: Call) -> ir.Value:
    x, kernel, strides = call["x"], call.items("kernel_sizes"), _steps(call, "strides")
    attributes = _padding(call, kernel)
    counts_pads = call.type == "avg_pool" and not call.item("exclude_padding_from_average", False)
    if call.item("ceil_mode", False) and "pads" in attributes:
        if None not in call.operand("x").shape[2:]:
            # Runtimes disagree on ceil_mode, so the overhang becomes padding that never counts.
            pads, count = attributes["pads"], len(kernel)
            overhangs = _overhangs(call, kernel, pads)
            if counts_pads:
                x = call.op.Pad(x, call.ints(0, 0, *pads[:count], 0, 0, *pads[count:]))
                pads, counts_pads = [0] * 2 * count, False
            ends = [end + more for end, more in zip(pads[count:], overhangs, strict=True)]
            attributes["pads"] = pads[:count] + ends
        elif call.type == "l2_pool":
            raise Refusal("with ceil_mode and flexible sizes")
        else:
            attributes["ceil_mode"] = 1
    if counts_pads:
        attributes["count_include_pad"] = 1
    op_type = {"avg_pool": "AveragePool", "l2_pool": "LpPool", "max_pool": "MaxPool"}[call.type]
    return call.op.node(op_type, x, kernel_shape=kernel, strides=strides, **attributes)[0]


def _overhangs(call: Call, kernel: list[int], pads: list[int]) -> list[int]:
    """How far the last window reaches past the padding, by the size that the program states."""
    overhangs = []
    for axis, stride in enumerate(_steps(call, "strides")):
        padded = call.fixed_size("x", axis + 2) + pads[axis] + pads[axis + len(kernel)]
        windows = call.results[0].shape[axis + 2] or 1
        overhangs.append(max((windows - 1) * stride + kernel[axis] - padded, 0))
    return overhangs


CONVERTERS: dict[str, Converter] = {
    "avg_pool": _pool,
    "conv": lambda c: _convolve(c, "Conv", **_padding(c, _spans(c))),
    "conv_transpose": _conv_transpose,
    "l2_pool": _pool,
    "max_pool": _pool,
}
