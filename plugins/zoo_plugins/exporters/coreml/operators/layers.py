"""Matrix products and normalisations."""

from collections.abc import Sequence

import numpy as np

from zoo_plugins.exporters.coreml.program import Array, Value, is_constant, is_float
from zoo_plugins.exporters.coreml.site import Converter, Site


def matmul(site: Site) -> Value:
    x, y = site.inputs
    if not (is_constant(y) and y.ndim == 2 and is_float(y)):
        return site.emit("matmul", x=x, y=y)
    weight = site.program.weight(y.T)
    if site.rank > 3:
        return site.emit("matmul", x=x, y=weight, transpose_y=True)
    bias = np.zeros(y.shape[1], np.float32)
    if (found := site.follower("Add")) and found[1][0].shape == bias.shape:
        site.absorb(found[0])
        bias = found[1][0]
    return site.emit("linear", x=x, weight=weight, bias=bias)


def gemm(site: Site) -> Value:
    x, y, bias = site.x, site.inputs[1], site.input(2)
    alpha, beta = site.attribute("alpha", 1.0), site.attribute("beta", 1.0)
    turn_x, turn_y = bool(site.attribute("transA", 0)), bool(site.attribute("transB", 0))
    if is_constant(y):
        y, turn_y = site.program.weight(y if turn_y else y.T), True
        if not turn_x and alpha == 1 and is_constant(bias) and bias.shape == y.shape[:1]:
            return site.emit("linear", x=x, weight=y, bias=bias * beta)
    result = site.emit("matmul", x=x, y=y, transpose_x=turn_x, transpose_y=turn_y)
    if alpha != 1:
        result = site.emit("mul", x=result, y=alpha)
    if bias is None:
        return result
    return site.emit("add", x=result, y=bias if beta == 1 else site.emit("mul", x=bias, y=beta))


def layer_norm(site: Site) -> Value:
    site.attribute("stash_type")
    axes = list(range(site.axis(-1), site.rank))
    gain, bias, epsilon = site.inputs[1], site.input(2), site.attribute("epsilon", 1e-5)
    spanned = tuple(site.x.shape[axes[0] :])
    if all(part is None or (is_constant(part) and part.shape == spanned) for part in (gain, bias)):
        return site.emit("layer_norm", x=site.x, axes=axes, gamma=gain, beta=bias, epsilon=epsilon)
    result = site.emit(
        "mul", x=site.emit("layer_norm", x=site.x, axes=axes, epsilon=epsilon), y=gain
    )
    return result if bias is None else site.emit("add", x=result, y=bias)


def instance_norm(site: Site) -> Value:
    gain, bias, epsilon = site.constant(1), site.constant(2), site.attribute("epsilon", 1e-5)
    return site.emit("instance_norm", x=site.x, gamma=gain, beta=bias, epsilon=epsilon)


def scale_and_shift(statistics: Sequence[Array], epsilon: float) -> tuple[Array, Array]:
    """A batch normalisation without its variance, which float16 often cannot hold."""
    gain, bias, mean, variance = (each.astype(np.float64) for each in statistics)
    scale = gain / np.sqrt(variance + epsilon)
    return scale.astype(np.float32), (bias - mean * scale).astype(np.float32)


def batch_norm(site: Site) -> Value:
    site.attribute("momentum")
    site.require("training_mode", 0)
    site.require("spatial", 1)
    statistics = [site.constant(index) for index in range(1, 5)]
    scale, shift = scale_and_shift(statistics, site.attribute("epsilon", 1e-5))
    channels = (-1, *[1] * (site.rank - 2))
    scaled = site.emit("mul", x=site.x, y=scale.reshape(channels))
    return site.emit("add", x=scaled, y=shift.reshape(channels))


OPERATORS: dict[str, Converter] = {
    "BatchNormalization": batch_norm,
    "Gemm": gemm,
    "InstanceNormalization": instance_norm,
    "LayerNormalization": layer_norm,
    "MatMul": matmul,
}
