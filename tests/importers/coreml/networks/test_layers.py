"""Each layer against torch or numpy, with fixed sizes and with a flexible first axis."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from support.coreml_networks import assert_close, noise, one_layer, run, stored
from zoo_importers.coreml.networks import recurrent
from zoo_importers.coreml.networks.conversion import LAYERS


def t(*shape, seed=0):
    return torch.from_numpy(noise(*shape, seed=seed))


def edges(top, bottom, left, right):
    sides = [(top, bottom), (left, right)]
    return {"borderAmounts": [{"startEdgeSize": a, "endEdgeSize": b} for a, b in sides]}


CASES = []


def case(kind, inputs, expected, /, **params):
    CASES.append(pytest.param(kind, inputs, expected, params, id=f"{kind}-{len(CASES)}"))


X, Y, FIVE = t(2, 4, 7, 6), t(2, 4, 7, 6, seed=1), t(3, 2, 4, 5, 6)
POSITIVE, UNIT, WHOLE, OTHER = X.abs() + 1, X.tanh() * 0.9, X.round(), Y.round()
C, C2, M = t(4), t(4, seed=1), t(5, 6)
CHW, CHW2 = C[:, None, None], C2[:, None, None]
AB = {"alpha": 0.5, "beta": 0.25}

for name, params, expected in [
    ("linear", AB, X / 2 + 0.25),
    ("ReLU", {}, X.relu()),
    ("leakyReLU", {"alpha": 0.2}, F.leaky_relu(X, 0.2)),
    ("PReLU", {"alpha": stored(C)}, F.prelu(X, C)),
    ("PReLU", {"alpha": stored(C[:1])}, F.prelu(X, C[:1])),
    ("tanh", {}, X.tanh()),
    ("scaledTanh", AB, (X / 4).tanh() / 2),
    ("sigmoid", {}, X.sigmoid()),
    ("sigmoidHard", AB, (X / 2 + 0.25).clip(0, 1)),
    ("ELU", {"alpha": 0.3}, F.elu(X, 0.3)),
    ("softsign", {}, F.softsign(X)),
    ("softplus", {}, F.softplus(X)),
    ("parametricSoftplus", {"alpha": stored(C), "beta": stored(C2)}, CHW * F.softplus(CHW2 * X)),
]:
    case("activation", [X], expected, **{name: params})
case("activation", [WHOLE], WHOLE * (WHOLE >= 1), thresholdedReLU={"alpha": 1})
for name in ("sqrt", "rsqrt", "exp", "log", "abs"):
    expected = getattr(torch, name)(2 * POSITIVE - 1)
    case("unary", [POSITIVE], expected, type=name.upper(), scale=2, shift=-1)
case("unary", [POSITIVE], 1 / (POSITIVE + 0.5), type="INVERSE", epsilon=0.5)
case("unary", [X], X**3, type="POWER", alpha=3)
case("unary", [X], X.clamp(min=0.5), type="THRESHOLD", alpha=0.5)
for name in ("ceil", "floor", "sign", "round", "sin", "cos", "tan", "asin", "acos", "atan", "exp2"):
    case(name, [UNIT], getattr(torch, name)(UNIT))
for name in ("sinh", "cosh", "tanh", "asinh", "atanh", "erf"):
    case(name, [UNIT], getattr(torch, name)(UNIT))
case("acosh", [POSITIVE], POSITIVE.acosh())
case("gelu", [X], F.gelu(X))
case("gelu", [X], F.gelu(X, approximate="tanh"), mode="TANH_APPROXIMATION")
case("gelu", [X], X * (1.702 * X).sigmoid(), mode="SIGMOID_APPROXIMATION")
case("clip", [X], X.clip(-0.5, 1), minVal=-0.5, maxVal=1)
case("clampedReLU", [X], F.leaky_relu(X, 0.5).clamp(max=0.25), **AB)
case("copy", [X], X)
case("scale", [X], X * CHW, shapeScale=[4], scale=stored(C))
PLANE = {"hasBias": True, "shapeBias": [1, 7, 6], "bias": stored(Y[0, 0])}
case("scale", [X], X * 3 + Y[0, 0], shapeScale=[1], scale=stored([3]), **PLANE)
case("bias", [X], X + Y[0], shape=[4, 7, 6], bias=stored(Y[0]))
case("add", [X], X + 2, alpha=2)
case("add", [X, Y, CHW], X + Y + CHW, alpha=2)
case("multiply", [X], X * 0)
case("multiply", [X, Y], X * Y)
case("average", [X, Y, UNIT], (X + Y + UNIT) / 3)
case("max", [X, Y], X.maximum(Y))
case("min", [X, Y], X.minimum(Y))
for name in ("add", "subtract", "multiply", "divide", "pow", "max", "min"):
    case(f"{name}Broadcastable", [POSITIVE, CHW], getattr(torch, name)(POSITIVE, CHW))
case("floorDivBroadcastable", [X, CHW], X.floor_divide(CHW))
case("modBroadcastable", [X, CHW], X.remainder(CHW))
for name, compare in {
    **{"equal": torch.eq, "notEqual": torch.ne, "lessThan": torch.lt, "lessEqual": torch.le},
    **{"greaterThan": torch.gt, "greaterEqual": torch.ge},
}.items():
    case(name, [WHOLE, OTHER], compare(WHOLE, OTHER))
    case(name, [WHOLE], compare(WHOLE, 1), alpha=1)
for name in ("And", "Or", "Xor"):
    case(f"logical{name}", [WHOLE, OTHER], getattr(torch, f"logical_{name.lower()}")(WHOLE, OTHER))
case("logicalNot", [WHOLE], WHOLE == 0)
case("whereBroadcastable", [WHOLE, Y, CHW], torch.where(WHOLE != 0, Y, CHW))

K, B = t(6, 2, 3, 2), t(6)
BIAS = {"hasBias": True, "bias": stored(B)}
CONV = {"outputChannels": 6, "nGroups": 2, "kernelSize": [3, 2], **BIAS}
FORWARD = {**CONV, "kernelChannels": 2, "weights": stored(K)}
for params, pads, stride, dilation in [
    ({"valid": {}}, (0, 0, 0, 0), (1, 1), (1, 1)),
    ({"valid": {"paddingAmounts": edges(1, 2, 0, 3)}}, (0, 3, 1, 2), (2, 1), (1, 1)),
    ({"same": {}}, (0, 1, 1, 1), (1, 1), (1, 1)),
    ({"same": {"asymmetryMode": "TOP_LEFT_HEAVY"}}, (1, 0, 1, 1), (1, 1), (1, 1)),
    ({"same": {}}, (0, 0, 1, 1), (2, 3), (1, 1)),
    ({"same": {}}, (1, 2, 2, 2), (1, 1), (2, 3)),
]:
    expected = F.conv2d(F.pad(X, pads), K, B, stride, 0, dilation, 2)
    case("convolution", [X], expected, **FORWARD, **params, stride=stride, dilationFactor=dilation)
expected = F.conv2d(FIVE.flatten(0, 1), K, B, groups=2).unflatten(0, (3, 2))
case("convolution", [FIVE], expected, **FORWARD)
case("convolution", [X, K], F.conv2d(X, K, B, groups=2), **CONV, kernelChannels=2)
KT = t(4, 3, 3, 2)
BACK = {**CONV, "kernelChannels": 4, "weights": stored(KT), "isDeconvolution": True}
FULL = F.conv_transpose2d(X, KT, B, 2, groups=2)
EXTENDED = F.conv_transpose2d(X, KT, B, 2, (1, 0), (1, 1), groups=2)
for params, expected in [
    ({"valid": {}}, FULL),
    ({"valid": {"paddingAmounts": edges(1, 2, 0, 1)}}, FULL[..., 1:-2, :-1]),
    ({"same": {}}, FULL[..., :-1, :]),
    ({"same": {"asymmetryMode": "TOP_LEFT_HEAVY"}}, FULL[..., 1:, :]),
    ({"same": {}, "outputShape": [14, 12]}, FULL[..., :-1, :]),
    ({"valid": {"paddingAmounts": edges(1, 1, 0, 0)}, "outputShape": [14, 13]}, EXTENDED),
]:
    case("convolution", [X], expected, **BACK, **params, stride=[2, 2])
CUBE = {
    f"{part}{axis}": 2 for part in ("kernel", "stride") for axis in ("Depth", "Height", "Width")
}
K3 = t(6, 2, 2, 2, 2)
CONV3 = {**CUBE, **BIAS, "dilationDepth": 1, "dilationHeight": 2, "dilationWidth": 1}
CONV3 |= {"inputChannels": 2, "outputChannels": 6, "weights": stored(K3)}
expected = F.conv3d(F.pad(FIVE, (0, 2, 0, 0, 1, 0)), K3, B, 2, 0, (1, 2, 1))
case("convolution3d", [FIVE], expected, **CONV3, customPaddingFront=1, customPaddingRight=2)
expected = F.conv_transpose3d(FIVE, K3.reshape(2, 6, 2, 2, 2), B, 2, dilation=(1, 2, 1))
case("convolution3d", [FIVE], expected, **CONV3, paddingType="VALID", isDeconvolution=True)
case("pooling3d", [FIVE], F.avg_pool3d(FIVE, 2), **CUBE, type="AVERAGE", paddingType="VALID")
case("pooling3d", [FIVE], F.max_pool3d(FIVE, 2, ceil_mode=True), **CUBE, paddingType="SAME")
case("globalPooling3d", [FIVE], F.adaptive_max_pool3d(FIVE, 1))
case("pooling", [X], F.max_pool2d(X, 3, 1), valid={})
case("pooling", [X], F.lp_pool2d(X, 2, 3, 1), valid={}, type="L2")
case("pooling", [X], X.mean((2, 3), True), globalPooling=True, type="AVERAGE")
case("pooling", [X], X.amax((2, 3), True), globalPooling=True)
case("pooling", [X], X.norm(2, (2, 3), True), globalPooling=True, type="L2")
case("pooling", [X], F.max_pool2d(F.pad(X, (0, 1, 1, 1), value=-9), 3, 2), same={}, stride=[2, 2])
for kernel, stride, pad in [(3, 2, 0), (3, 2, 1), (2, 2, 1), (3, 3, 1)]:
    window = {"kernelSize": [kernel] * 2, "stride": [stride] * 2}
    for ceil, padding in enumerate(
        [
            {"valid": {"paddingAmounts": edges(*[pad] * 4)}},
            {"includeLastPixel": {"paddingAmounts": [pad] * 2}},
        ]
    ):
        expected = F.max_pool2d(X, kernel, stride, pad, 1, bool(ceil))
        case("pooling", [X], expected, **window, **padding)
        for exclude in (False, True):
            expected = F.avg_pool2d(X, kernel, stride, pad, bool(ceil), not exclude)
            average = {"type": "AVERAGE", "avgPoolExcludePadding": exclude}
            case("pooling", [X], expected, **window, **padding, **average)

AMOUNTS = {"paddingAmounts": edges(1, 2, 3, 0)}
case("padding", [X], F.pad(X, (3, 0, 1, 2), value=2), **AMOUNTS, constant={"value": 2})
case("padding", [X], F.pad(X, (3, 0, 1, 2), "reflect"), **AMOUNTS, reflection={})
case("padding", [X], F.pad(X, (3, 0, 1, 2), "replicate"), **AMOUNTS, replication={})
case("crop", [X], X[..., 1:-2, 3:], cropAmounts=edges(1, 2, 3, 0))
case("crop", [X, t(2, 1, 3, 2)], X[..., 1:4, 2:4], offset=[1, 2])


def sampled(rows, columns):
    """X between its pixels."""
    x = np.apply_along_axis(lambda v: np.interp(rows, range(7), v), 2, X.numpy())
    return np.apply_along_axis(lambda v: np.interp(columns, range(6), v), 3, x)


case("upsample", [X], F.interpolate(X, scale_factor=(2, 3)), scalingFactor=[2, 3])
DOUBLED = sampled(np.arange(14) / 2, np.arange(12) / 2)
case("upsample", [X], DOUBLED, scalingFactor=[2, 2], mode="BILINEAR")
for align in (True, False):
    params = {"mode": "BILINEAR", "linearUpsampleMode": f"ALIGN_CORNERS_{align}".upper()}
    expected = F.interpolate(X, (10, 4), mode="bilinear", align_corners=align)
    case("upsample", [X], expected, **params, fractionalScalingFactor=[1.5, 0.75])
for method, expected in {
    "STRICT_ALIGN_ENDPOINTS_MODE": sampled([0], np.linspace(0, 5, 9)),
    "ALIGN_ENDPOINTS_MODE": sampled([3], np.linspace(0, 5, 9)),
    "UPSAMPLE_MODE": sampled([0], np.arange(9) * 6 / 9),
    "ROI_ALIGN_MODE": sampled([3], (np.arange(9) + 0.5) * 5 / 9),
}.items():
    case("resizeBilinear", [X], expected, targetSize=[1, 9], mode={"samplingMethod": method})
DEEP = t(2, 8, 2, 3)
SPREAD = F.pixel_shuffle(DEEP.unflatten(1, (4, 2)).transpose(1, 2).flatten(1, 2), 2)
case("reorganizeData", [DEEP], F.pixel_shuffle(DEEP, 2), mode="PIXEL_SHUFFLE", blockSize=2)
case("reorganizeData", [DEEP], SPREAD, mode="DEPTH_TO_SPACE", blockSize=2)
case("reorganizeData", [SPREAD], DEEP, mode="SPACE_TO_DEPTH", blockSize=2)
case("flatten", [X], X.reshape(2, -1, 1, 1))
case("flatten", [X], X.movedim(1, 3).reshape(2, -1, 1, 1), mode="CHANNEL_LAST")
case("reshape", [FIVE], FIVE.reshape(3, 2, 10, 3, 4), targetShape=[10, 3, 4])
expected = FIVE[:, :1].movedim(2, 4).reshape(6, 1, 3, 4, 5).movedim(4, 2)
case("reshape", [FIVE[:, :1]], expected, targetShape=[6, 5, 3, 4], mode="CHANNEL_LAST")
case("permute", [FIVE], FIVE.permute(4, 1, 0, 2, 3), axis=[3, 0, 1, 2])

for x, rows in [(C, C), (t(2, 3, 4), t(2, 3, 4)), (X, X.flatten(1)), (FIVE, FIVE.flatten(2))]:
    w = t(6, rows.shape[-1])
    expected = F.linear(rows, w, B)[(..., None, None) if x.ndim > 3 else ...]
    sizes = {"inputChannels": w.shape[1], "outputChannels": 6}
    case("innerProduct", [x], expected, **sizes, **BIAS, weights=stored(w))
case("batchedMatmul", [X, Y], X @ Y.mT, transposeB=True)
case("batchedMatmul", [X, Y], X.mT @ Y, transposeA=True)
TABLE = {"weights": stored(M.T), **BIAS}
SIZES = {"weightMatrixFirstDimension": 5, "weightMatrixSecondDimension": 6}
case("batchedMatmul", [FIVE.mT], FIVE.mT @ M + B, **SIZES, **TABLE)
IDS = torch.tensor([[4, 0, 2], [1, 1, 3]])
case("embeddingND", [IDS[..., None]], M[IDS] + B, vocabSize=5, embeddingSize=6, **TABLE)
expected = (M[IDS] + B)[..., None, None]
case("embedding", [IDS[..., None, None, None]], expected, inputDim=5, outputChannels=6, **TABLE)
U, V = X[..., :1, :1], Y[..., :1, :1]
case("dot", [U, V], (U * V).sum(1, True))
case("dot", [U, V], F.cosine_similarity(U, V)[:, None], cosineSimilarity=True)

NORM = {"channels": 4, "gamma": stored(C), "beta": stored(C2)}
expected = F.batch_norm(X, C2, C.abs(), C, C2, eps=0.1)
case("batchnorm", [X], expected, **NORM, mean=stored(C2), variance=stored(C.abs()), epsilon=0.1)
case("batchnorm", [X], F.batch_norm(X, None, None, C, C2, True), **NORM, computeMeanVar=True)
expected = F.instance_norm(X, weight=C, bias=C2)[0]
case("batchnorm", [X[0]], expected, **NORM, computeMeanVar=True, instanceNormalization=True)
case("mvn", [X], F.layer_norm(X, (4, 7, 6), eps=1e-6), acrossChannels=True, normalizeVariance=True)
case("mvn", [X], F.instance_norm(X, eps=0.1), normalizeVariance=True, epsilon=0.1)
case("mvn", [X], X - X.mean((2, 3), True))
case("l2normalize", [X], F.normalize(X.flatten(1)).reshape(X.shape))
case("lrn", [X], F.local_response_norm(X, 3, 0.5, 0.25), localSize=3, **AB)
AFFINE = {"gamma": stored(Y[0, 0]), "beta": stored(Y[0, 1]), "eps": 0.1}
expected = F.layer_norm(X, (7, 6), Y[0, 0], Y[0, 1], 0.1)
case("layerNormalization", [X], expected, normalizedShape=[7, 6], **AFFINE)
case("softmax", [X], X.softmax(1))
case("softmax", [X[0]], X[0].softmax(-1))
case("softmaxND", [X], X.softmax(2), axis=-2)

REDUCTIONS = {
    **{"Sum": torch.sum, "Mean": torch.mean, "Max": torch.amax, "Min": torch.amin},
    "Prod": torch.prod,
    "L1": lambda x, *args: x.abs().sum(*args),
    "L2": lambda x, *args: x.norm(2, *args),
    "SumSquare": lambda x, *args: x.square().sum(*args),
}
for name, compute in REDUCTIONS.items():
    case(f"reduce{name}", [X], compute(X, 1, False), axes=[1])
    case("reduce", [X], compute(X, 2, True), mode=name.upper().replace("MEAN", "AVG"), axis="H")
case("reduceSum", [X], X.sum()[None], reduceAll=True)
case("reduceLogSum", [POSITIVE], POSITIVE.sum((1, 3), True).log(), axes=[1, -1], keepDims=True)
case("reduceLogSumExp", [X], X.logsumexp(3), axes=[3])
case("reduce", [POSITIVE], POSITIVE.log().sum((1, 2, 3), True), mode="LOGSUM", axis="CHW")
case("reduce", [X], X.argmax(1, True), mode="ARGMAX", axis="C")
case("argMax", [X], X.argmax(2), axis=2, removeDim=True)
case("argMin", [X], X.argmin(-1, True), axis=-1)
case("argSort", [X], X.argsort(0, True), descending=True)
case("topK", [X], tuple(X.topk(2, 1, False)), axis=1, K=2, useBottomK=True)
case("topK", [X, [3]], tuple(X.topk(3, -1)), axis=-1)
case("cumSum", [X], X.flip(2).cumsum(2).flip(2) - X, axis=2, reverse=True, excludeFinalSum=True)

case("loadConstant", [], X[:1][None], shape=[4, 7, 6], data=stored(X[0]))
case("loadConstantND", [], M, shape=[5, 6], data=stored(M))
case("getShape", [X], [2, 4, 7, 6])
case("fillLike", [X], torch.full_like(X, 3), value=3)
case("fillStatic", [], np.full((2, 3), 3), value=3, targetShape=[2, 3])
case("fillDynamic", [[2, 3]], np.full((2, 3), 3), value=3)
case("rangeStatic", [], [1, 3, 5], startValue=1, endValue=6, stepSizeValue=2)
case("rangeDynamic", [[6], [2]], [2, 5], startValue=1, stepSizeValue=3)
case("broadcastToLike", [CHW, X], CHW.expand_as(X))
case("broadcastToStatic", [B], B.expand(2, 6), targetShape=[2, 6])
case("broadcastToDynamic", [B, [2, 6]], B.expand(2, 6))
case("reshapeLike", [X, X.mT], X.reshape(2, 4, 6, 7))
case("reshapeStatic", [X], X.reshape(8, 42), targetShape=[-1, 42])
case("reshapeDynamic", [X, [-1, 21]], X.reshape(16, 21))
case("rankPreservingReshape", [X], X.reshape(2, 14, 2, 6), targetShape=[0, -1, 2, 0])
case("flattenTo2D", [X], X.reshape(8, 42), axis=-2)
case("squeeze", [U], U[..., 0], axes=[-1])
case("expandDims", [M], M[None, ..., None], axes=[0, -1])
case("transpose", [X], X.permute(2, 0, 3, 1), axes=[2, 0, 3, 1])
case("concat", [X, Y], torch.cat([X, Y], 1))
case("concat", [FIVE, -FIVE], torch.cat([FIVE, -FIVE]), sequenceConcat=True)
case("concatND", [X, Y], torch.cat([X, Y], -1), axis=-1)
case("concatND", [X, Y], torch.stack([X, Y], 3).flatten(2, 3), axis=2, interleave=True)
case("stack", [X, Y], torch.stack([X, Y], -1), axis=-1)
case("split", [X], X.chunk(2, 1), nOutputs=2)
case("splitND", [X], X.chunk(3, 3), axis=-1, numSplits=3)
case("splitND", [X], X.split([2, 5], 2), axis=2, splitSizes=[2, 5])
case("tile", [M], M.tile(2, 3), reps=[2, 3])
case("tile", [M, [2, 3]], M.tile(2, 3))
case("sequenceRepeat", [FIVE], torch.cat([FIVE, FIVE]), nRepetitions=2)
case("constantPad", [M], F.pad(M, (0, 3, 1, 2), value=2), padAmounts=[1, 2, 0, 3], value=2)
case("constantPad", [M, [1, 2, 0, 3]], F.pad(M, (0, 3, 1, 2)))
expected = F.pad(M, (0, 2, 4, 0))
case("constantPad", [M], expected, padAmounts=[9, 0, 0, 8], padToGivenOutputSizeMode=True)

case("slice", [X], X[:, :, 1:-1:2], startIndex=1, endIndex=-1, stride=2, axis="HEIGHT_AXIS")
MASKS = {"beginMasks": [0, 1, 0, 0], "endMasks": [0, 1, 0, 1], "squeezeMasks": [1, 0, 0, 0]}
MASKS = {key: list(map(bool, mask)) for key, mask in MASKS.items()} | {"strides": [1, -1, 2, 1]}
SLICED = X.numpy()[-1, ::-1, 1:6:2, 2:]
case("sliceStatic", [X], SLICED, beginIds=[-1, 0, 1, 2], endIds=[0, 0, 6, 0], **MASKS)
case("sliceDynamic", [X, [-1, 0, 1, 2], [0, 0, 6, 0]], SLICED, **MASKS)
case("sliceDynamic", [X, [-1, 0, 1, 2]], SLICED, endIds=[0, 0, 6, 0], **MASKS)
case("sliceBySize", [X, [2]], X[:, :, 2:5], size=3, axis=2)
case("slidingWindows", [X], X.unfold(2, 3, 2).movedim(4, 3), axis=2, windowSize=3, step=2)
case("reverse", [X], X.flip(0, 3), reverseDim=[True, False, False, True])
expected = torch.stack([X[0].flip(2), X[1][..., [2, 1, 0, 3, 4, 5]]])
case("reverseSeq", [X, [6, 3]], expected, batchAxis=0, sequenceAxis=-1)
case("gather", [X, IDS], X[:, :, IDS], axis=2)
case("gatherND", [M, IDS.T], M[IDS[0], IDS[1]])
case("gatherAlongAxis", [M[:2], IDS], M.gather(1, IDS), axis=1)
ROWS = t(5, 3)
case("scatter", [M, IDS[0], ROWS], M.index_copy(1, IDS[0], ROWS), axis=1)
case("scatter", [M, IDS[1], ROWS], M.index_add(1, IDS[1], -ROWS), axis=1, mode="SCATTER_SUB")
case("scatterND", [M, IDS.T, B[:3]], M.index_put(tuple(IDS), B[:3], True), mode="SCATTER_ADD")
expected = M[:2].scatter_reduce(1, IDS, 1 / ROWS[:2], "prod")
case("scatterAlongAxis", [M[:2], IDS, ROWS[:2]], expected, axis=1, mode="SCATTER_DIV")
case("oneHot", [IDS], F.one_hot(IDS) * 3 - 1, oneHotVectorSize=5, axis=-1, onValue=2, offValue=-1)
case("whereNonZero", [WHOLE], WHOLE.nonzero())
case("matrixBandPart", [X], X.triu(-1).tril(2), numLower=1, numUpper=2)
case("lowerTriangular", [X], X.tril(1), k=1)
case("upperTriangular", [X], X.triu(-1), k=-1)


@pytest.mark.parametrize(("kind", "arrays", "expected", "params"), CASES)
def test_a_layer_computes_what_torch_does(kind, arrays, expected, params):
    expected = expected if isinstance(expected, tuple) else (expected,)
    builder, inputs = one_layer(kind, arrays, [f"y{i}" for i in range(len(expected))], **params)
    flexible = {name: [None, *x.shape[1:]] for name, x in inputs.items() if x.ndim > 1}
    for shapes in ({}, flexible):
        for actual, wanted in zip(run(builder.spec, inputs, **shapes), expected, strict=True):
            assert_close(actual, wanted)


def test_every_layer_has_a_case():
    in_files_of_their_own = {*recurrent.LAYERS, "NonMaximumSuppression"}
    assert {each.values[0] for each in CASES} == LAYERS.keys() - in_files_of_their_own


@pytest.mark.parametrize("size", [6, 7])
def test_same_padding_follows_a_flexible_image_size(size):
    x = t(1, 4, size, size)
    builder, inputs = one_layer("convolution", [x], **FORWARD, same={}, stride=[2, 2])
    odd = size % 2
    (actual,) = run(builder.spec, inputs, x0=[1, 4, "height", "width"])
    assert_close(actual, F.conv2d(F.pad(x, (0, odd, odd, 1)), K, B, 2, groups=2))
