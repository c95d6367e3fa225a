"""Matrix products and embeddings."""

from onnx_ir import Value

from zoo_importers.coreml.networks import weights
from zoo_importers.coreml.networks.network import Layer, Network, Params, rank


def inner_product(net: Network, p: Params, x: Value) -> Value:
    if rank(x) <= 3:
        return _project(net, p, x, p.inputChannels, p.outputChannels)
    rows = net.reshape(x, [*[0] * (rank(x) - 3), p.inputChannels])
    return net.unsqueeze(_project(net, p, rows, p.inputChannels, p.outputChannels), -2, -1)


def batched_matmul(net: Network, p: Params, a: Value, b: Value | None = None) -> Value:
    if b is None:
        # The transpose flags apply only when both matrices are inputs.
        return _project(net, p, a, p.weightMatrixFirstDimension, p.weightMatrixSecondDimension)
    if rank(a) == rank(b) == 1:
        return net.MatMul(net.unsqueeze(a, 0), b)
    a, b = (
        net.transpose_last(x, 1, 0) if transposed and rank(x) > 1 else x
        for x, transposed in ((a, p.transposeA), (b, p.transposeB))
    )
    return net.MatMul(a, b)


def embedding(net: Network, p: Params, ids: Value) -> Value:
    found = _look_up(net, p, net.squeeze(ids, -3, -2, -1), p.inputDim, p.outputChannels)
    return net.unsqueeze(found, -2, -1)


def embedding_nd(net: Network, p: Params, ids: Value) -> Value:
    return _look_up(net, p, net.squeeze(ids, -1), p.vocabSize, p.embeddingSize)


def dot(net: Network, p: Params, x: Value, y: Value) -> Value:
    product = net.ReduceSum(net.Mul(x, y), net.ints([-3]))
    if not p.cosineSimilarity:
        return product
    return net.Div(product, net.Mul(net.ReduceL2(x, axes=[-3]), net.ReduceL2(y, axes=[-3])))


def _project(net: Network, p: Params, x: Value, inputs: int, outputs: int) -> Value:
    matrix = net.weight(weights.read(p.weights, [outputs, inputs]).T)
    return _biased(net, p, net.MatMul(x, matrix), outputs)


def _look_up(net: Network, p: Params, ids: Value, words: int, width: int) -> Value:
    table = net.weight(weights.read(p.weights, [width, words]).T)
    return _biased(net, p, net.Gather(table, net.indices(ids)), width)


def _biased(net: Network, p: Params, x: Value, width: int) -> Value:
    return net.Add(x, net.weight(weights.read(p.bias, [width]))) if p.hasBias else x


LAYERS: dict[str, Layer] = {
    "innerProduct": inner_product,
    "batchedMatmul": batched_matmul,
    "embedding": embedding,
    "embeddingND": embedding_nd,
    "dot": dot,
}
