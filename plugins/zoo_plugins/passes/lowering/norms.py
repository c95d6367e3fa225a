"""The normalisation inside the fused layer norms."""

from collections.abc import Sequence
from dataclasses import dataclass

import onnx_ir as ir

from zoo_plugins.passes.lowering.site import NotUnderstood, Precision, Site

LAYER_NORM_SINCE = 17


@dataclass(frozen=True)
class Normalized:
    output: ir.Value
    mean: ir.Value | None
    inverse_deviation: ir.Value


def normalize(
    site: Site,
    precision: Precision,
    x: ir.Value,
    scale: ir.Value,
    shift: ir.Value | None,
    *,
    epsilon: float,
    axes: Sequence[int] = (-1,),
    centre: bool = True,
) -> Normalized:
    """`x`, `scale`, `shift` and the results are all in the working type."""
    op = site.op
    mean = op.over("ReduceMean", x, axes) if centre else None
    centred = x if mean is None else op.Sub(x, mean)
    variance = op.over("ReduceMean", op.Mul(centred, centred), axes)
    deviation = op.Sqrt(op.Add(variance, precision.number(epsilon)))
    # The standard operator is shorter and faster, but it is defined to compute in float32.
    if centre and op.opset >= LAYER_NORM_SINCE and precision.working == ir.DataType.FLOAT:
        operands = (x, scale) if shift is None else (x, scale, shift)
        output = op.LayerNormalization(*operands, axis=axes[0], epsilon=epsilon)
    else:
        output = op.plus(op.Mul(op.Div(centred, deviation), scale), shift)
    return Normalized(output, mean, op.Reciprocal(deviation))


def plain_norm(site: Site, *, centre: bool) -> tuple[ir.Value, ir.Value | None, ir.Value]:
    """onnxruntime's two norms in the default domain: the output, mean and inverse deviation."""
    site.limit_inputs(3 if centre else 2)
    op, x, scale, shift = site.op, site.required(0), site.required(1), site.optional(2)
    axis = site.attribute("axis", -1)
    axes = range(axis if axis < 0 else axis - site.rank(x), 0)
    if not axes:
        raise NotUnderstood(f"its input has no axis {axis}")
    epsilon, stash = site.attribute("epsilon", 1e-5), site.attribute("stash_type", 1)
    # Their schemas allow any other attribute, and the kernels ignore it.
    site.unread_attributes.clear()

    # The input may have another type than the weights, whose type the output has.
    weights = site.precision(scale, shift)
    data = site.precision(x) if site.facts(x).dtype else weights

    def like_data(value: ir.Value) -> ir.Value:
        if data.stored == weights.stored:
            return data.widen(value)
        return op.Cast(value, to=data.working)

    result = normalize(
        site,
        data,
        data.widen(x),
        like_data(scale),
        None if shift is None else like_data(shift),
        epsilon=epsilon,
        axes=axes,
        centre=centre,
    )
    if data.stored == weights.stored:
        output = data.narrow(result.output)
    elif weights.stored is None:
        output = op.CastLike(result.output, scale)
    else:
        output = op.Cast(result.output, to=weights.stored)
    mean = None if result.mean is None else op.Cast(result.mean, to=stash)
    return output, mean, op.Cast(result.inverse_deviation, to=stash)


def skip_norm(site: Site, *, centre: bool) -> tuple[ir.Value, ...]:
    """A residual sum and its norm: the output, mean, inverse deviation and the sum itself."""
    site.limit_inputs(5 if centre else 4)
    op, x, skip, gamma = site.op, site.required(0), site.required(1), site.required(2)
    beta, bias = (site.optional(3), site.optional(4)) if centre else (None, site.optional(3))
    precision = site.precision(gamma, x, skip)
    total = precision.total(x, skip, bias)
    result = normalize(
        site,
        precision,
        total,
        precision.widen(gamma),
        None if beta is None else precision.widen(beta),
        epsilon=site.attribute("epsilon", 1e-12),
        centre=centre,
    )
    inverse_deviation = op.Cast(result.inverse_deviation, to=ir.DataType.FLOAT)
    if result.mean is None:
        mean = op.ConstantOfShape(op.Shape(inverse_deviation))
    else:
        mean = op.Cast(result.mean, to=ir.DataType.FLOAT)
    return precision.narrow(result.output), mean, inverse_deviation, precision.narrow(total)
