"""Normalisations and softmax."""

from onnx_ir import Value

from zoo.plugin import ZooError
from zoo_importers.coreml.networks import weights
from zoo_importers.coreml.networks.network import Layer, Network, Params, axis_of, rank


def batchnorm(net: Network, p: Params, x: Value) -> Value:
    epsilon = p.epsilon or 1e-5

    def vector(stored: Params) -> Value:
        return net.weight(weights.read(stored, [p.channels]))

    def normalize(images: Value) -> Value:
        gamma, beta = vector(p.gamma), vector(p.beta)
        if not p.computeMeanVar:
            mean, variance = vector(p.mean), vector(p.variance)
            return net.BatchNormalization(images, gamma, beta, mean, variance, epsilon=epsilon)
        if p.instanceNormalization:
            return net.InstanceNormalization(images, gamma, beta, epsilon=epsilon)
        scaled = net.Mul(_standardized(net, images, [0, 2, 3], epsilon), net.unsqueeze(gamma, 1, 2))
        return net.Add(scaled, net.unsqueeze(beta, 1, 2))

    return net.on_images(x, normalize)


def mvn(net: Network, p: Params, x: Value) -> Value:
    axes = [-3, -2, -1] if p.acrossChannels else [-2, -1]
    if p.normalizeVariance:
        return _standardized(net, x, axes, p.epsilon or 1e-6)
    return net.Sub(x, net.ReduceMean(x, axes=axes))


def l2_normalize(net: Network, p: Params, x: Value) -> Value:
    squares = net.ReduceSumSquare(x, axes=[-3, -2, -1])
    return net.Div(x, net.Sqrt(net.affine(squares, 1, p.epsilon or 1e-6)))


def lrn(net: Network, p: Params, x: Value) -> Value:
    if p.localSize % 2 == 0:
        raise ZooError(f"localSize is {p.localSize}, and only an odd window has a known centre")
    return net.on_images(
        x, lambda v: net.LRN(v, size=p.localSize, alpha=p.alpha, beta=p.beta, bias=p.k or 1.0)
    )


def layer_normalization(net: Network, p: Params, x: Value) -> Value:
    sizes = list(p.normalizedShape)
    gamma, beta = (net.weight(weights.read(stored, sizes)) for stored in (p.gamma, p.beta))
    return net.LayerNormalization(x, gamma, beta, axis=-len(sizes), epsilon=p.eps)


def softmax(net: Network, p: Params, x: Value) -> Value:
    # The specification says axis -3 throughout, but at rank 3 Core ML takes the last, and the
    # GPT-2 of swift-coreml-transformers relies on it: github.com/apple/coremltools/issues/1714
    return net.Softmax(x, axis=-1 if rank(x) == 3 else axis_of(x, -3))


def _standardized(net: Network, x: Value, axes: list[int], epsilon: float) -> Value:
    centred = net.Sub(x, net.ReduceMean(x, axes=axes))
    variance = net.ReduceMean(net.Mul(centred, centred), axes=axes)
    return net.Div(centred, net.Sqrt(net.affine(variance, 1, epsilon)))


LAYERS: dict[str, Layer] = {
    "batchnorm": batchnorm,
    "mvn": mvn,
    "l2normalize": l2_normalize,
    "lrn": lrn,
    "layerNormalization": layer_normalization,
    "softmax": softmax,
    "softmaxND": lambda net, p, x: net.Softmax(x, axis=p.axis),
}
