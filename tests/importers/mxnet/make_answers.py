"""Writes answers.npz: small symbols, their .params, and what MXNet computes from them.

    python3.11 -m venv mx && mx/bin/pip install mxnet==1.9.1 numpy==1.23.5
    mx/bin/python tests/importers/mxnet/make_answers.py

A case is an expression over `mx.sym` and the inputs below. Its other variables become weights.
"""

import json
import tempfile
import zlib
from pathlib import Path

import mxnet as mx
import numpy as np

SHAPES = {
    "x": (2, 4, 6, 7), "x2": (2, 4, 6, 7), "small": (2, 4, 3, 4), "half": (2, 2, 3, 3),
    "even": (1, 2, 6, 6), "line": (2, 3, 8), "cube": (1, 2, 4, 5, 4), "a": (2, 5), "b": (2, 5),
    "row": (1, 5), "v": (5,), "t": (4, 3, 2), "u": (4, 2, 5), "qkv": (4, 3, 12), "kv": (5, 3, 8),
    "q": (4, 3, 4), "scores": (6, 4, 4), "cross": (6, 4, 5), "state": (4, 3, 3), "cell": (4, 3, 3),
}  # fmt: skip
VALUES = {
    "unit": [[0.1, 0.35, 0.6], [0.75, 0.9, 0.2]],
    "m": [[-2.5, -1.5, -0.5, 0, 0.5], [1.5, 2.5, 2, -1.2, 3.7]],
    "n": [[2, -1.5, 0, 0, -2], [1, 3, 2, 0.5, -1]],
    "ids": [[0, 4, 2], [1, 7, -1]],
    "two": [3, 1],
    "lengths": [4, 1, 2],
    "rows": [[2, 0, 1], [1, 2, 2], [2, 1, 1], [1, 1, 2]],
    "places": [[0, 1, 1], [4, 0, 2]],
    "rois": [[0, 0, 0, 8, 8], [1, 2, 2, 12, 10]],
}
STATES = {"state_size": 3, "state_outputs": True}
# Only the float64 kernel honours target_shape on a CPU.
TO_A_TARGET = {"kernel": (3, 3), "num_filter": 1, "stride": (2, 2), "target_shape": (6, 7)}
CASES = """
Convolution(x, kernel=(3, 3), num_filter=2)
Convolution(x, kernel=(3, 2), num_filter=4, stride=(2, 1), pad=(1, 2), dilate=(1, 2), num_group=2)
Convolution(line, kernel=(3,), num_filter=2, no_bias=True, cudnn_tune="off", workspace=256)
Convolution(cube, kernel=(2, 2, 2), num_filter=2, pad=(0, 1, 0))
Convolution_v1(small, kernel=(1, 3), num_filter=2)
Deconvolution(small, kernel=(3, 3), num_filter=2, stride=(2, 2), pad=(1, 1), adj=(1, 0))
Deconvolution(small, kernel=(2, 2), num_filter=2, num_group=2, dilate=(2, 1), no_bias=False)
cast(Deconvolution(cast(small, "float64"), **TO_A_TARGET), "float32")
Pooling(line, kernel=(3,), stride=(3,), pooling_convention="full")
Pooling(cube, kernel=(2, 2, 2), stride=(2, 2, 2), pool_type="avg")
Pooling(x, kernel=(2, 2), stride=(2, 2), layout="NHWC")
Pooling(x, kernel=(2, 2), stride=(2, 2), pad=(1, 1), pooling_convention="full")
Pooling(x, kernel=(3, 3), stride=(2, 2), pad=(1, 1), pool_type="avg", count_include_pad=False)
Pooling_v1(x, kernel=(2, 2), stride=(2, 2))
ROIPooling(x, rois, pooled_size=(2, 2), spatial_scale=0.5)
BatchNorm(small)
BatchNorm(small, fix_gamma=False, eps=0.1, use_global_stats=True)
BatchNorm(small, fix_gamma=False, axis=2)
BatchNorm(a, fix_gamma=False)
BatchNorm_v1(small)
contrib.SyncBatchNorm(small, key="k", fix_gamma=False)
contrib.BatchNormWithReLU(small, fix_gamma=False)
LayerNorm(t)
LayerNorm(t, axis=1, eps=0.1)
InstanceNorm(small)
GroupNorm(small, num_groups=2)
LRN(small, nsize=3, alpha=0.5, beta=0.6, knorm=1)
LRN(small, nsize=5)
LeakyReLU(small, act_type="prelu")
LeakyReLU(a, var("gamma", shape=(1,)), act_type="prelu")
hard_sigmoid(m, alpha=0.3)
softmax(t)
softmax(t, axis=1, temperature=2)
softmax(t, Cast(rows, dtype="int32"), use_length=True)
log_softmax(t, axis=0)
softmin(t)
SoftmaxActivation(t)
SoftmaxActivation(small, mode="channel")
SoftmaxOutput(a, name="softmax")
SoftmaxOutput(t, name="softmax")
SoftmaxOutput(t, name="softmax", multi_output=True, use_ignore=True)
SoftmaxOutput(t, name="softmax", preserve_shape=True)
LinearRegressionOutput(a)
LogisticRegressionOutput(a)
MAERegressionOutput(a)
SVMOutput(a)
MakeLoss(BlockGrad(identity(a) * 2))
Dropout(a * 2, p=0.3)
LeakyReLU(m, act_type="rrelu", lower_bound=0.2)[0]
cast_storage(contrib.gradientmultiplier(a, scalar=2), stype="default")
add_n(a, b, a)
clip(m, -1, 2)
smooth_l1(m, scalar=0.8)
where(n, m, a)
where(two - 1, m, a)
Cast(m, dtype="int32") * 2
Cast(Cast(a, dtype="float16"), dtype="float32")
amp_cast(a, dtype="float32")
amp_multicast(a, b, num_outputs=2)
Group([2 - m, 2 / (a + 9), 3 % n, 2 ** m])
Reshape(x, shape=(0, -1))
Reshape(x, shape=(-1, 0), reverse=True)
Reshape(small, shape=(-3, -2))
Reshape(small, shape=(0, -4, -1, 2, -2))
Reshape(small, shape=(-4, 1, -1, 0, -3))
Reshape(small, shape=(-1, 2, 0, 0), reverse=True)
Reshape(t, shape=(-2, 1))
Reshape(t, shape=-1)
Reshape(t, target_shape=(9, 0), keep_highest=True)
reshape_like(t, transpose(t))
reshape_like(Flatten(t), t, lhs_begin=-1, rhs_begin=1)
transpose(t, axes=(1, 0, 2))
SwapAxis(t, 0, 2)
squeeze(expand_dims(t, -1), axis=3)
squeeze(expand_dims(t, 1))
Concat(a, b, a)
Concat(a, row, dim=-2)
stack(a, b, axis=-1)
tile(a, reps=(2, 1, 2))
tile(a, reps=2)
repeat(a, repeats=2)
repeat(t, repeats=2, axis=1)
broadcast_to(row, shape=(3, 0))
broadcast_axis(row, axis=0, size=3)
broadcast_like(row, a)
broadcast_like(row, t, lhs_axes=(0,), rhs_axes=(1,))
Pad(half, mode="constant", pad_width=(0, 0, 0, 0, 1, 2, 0, 1), constant_value=3)
Pad(half, mode="edge", pad_width=(0, 0, 0, 0, 1, 2, 0, 1))
Pad(half, mode="reflect", pad_width=(0, 0, 0, 0, 1, 2, 0, 1))
depth_to_space(small, 2)
space_to_depth(even, 2)
slice(t, begin=(1, None), end=(None, -1))
slice(t, begin=(None, 2, 0), end=(None, 0, 1), step=(-2, -1, None))
slice_axis(t, axis=-2, begin=-1, end=None)
slice_like(x, small)
slice_like(x, half, axes=(1, -1))
reverse(t, axis=(0, 2))
Crop(x, small, offset=(1, 2))
Crop(x, small, center_crop=True)
Crop(x, h_w=(2, 3), center_crop=True)
split(small, num_outputs=2)
split(t, num_outputs=3, squeeze_axis=True)
split(t, num_outputs=1)
split_v2(t, (1, 3), axis=0)
split_v2(t, 2, axis=0)
split_v2(t, 1)
Embedding(ids, input_dim=5, output_dim=2)
take(a, ids, axis=1)
take(t, ids, mode="wrap")
pick(a, two)
pick(a, two, axis=1, keepdims=True, mode="wrap")
batch_take(a, Cast(two, dtype="int32"))
gather_nd(a, places)
one_hot(ids, 5, on_value=2, off_value=-1)
broadcast_add(a, zeros((2, 1)) + ones((2, 1)) + full((2, 1), 2.5))
Group([zeros_like(a), ones_like(a), shape_array(a), size_array(a)])
v + arange(1, 11, 2)
v + arange(0, infer_range=True)
broadcast_add(row, Reshape(arange(2, repeat=2), shape=(-1, 1)))
contrib.arange_like(t, axis=1, start=2, step=0.5)
contrib.arange_like(t, repeat=2)
sum(t)
sum(t, keepdims=True)
mean(t, axis=0, exclude=True)
norm(t)
norm(t, ord=1, axis=1, keepdims=True)
argmax(t, axis=1)
argmin(t, axis=-1, keepdims=True)
argmax(v, axis=0)
argmax(t)
argmax_channel(a)
cumsum(t, axis=1)
topk(a, k=2)
topk(t, k=2, axis=0, ret_typ="both", is_ascend=True)
sort(a)
sort(a, axis=None)
topk(a, axis=None, k=3)
argsort(t, axis=1, is_ascend=False)
FullyConnected(small, num_hidden=2)
FullyConnected(t, num_hidden=3, flatten=False)
FullyConnected(a, num_hidden=3, no_bias=True)
dot(a, b, transpose_b=True)
dot(t, u, transpose_a=True)
dot(a, u, transpose_b=True)
dot(a, v)
dot(v, v)
batch_dot(t, u)
batch_dot(u, t, transpose_a=True, transpose_b=True)
linalg.gemm2(t, u, alpha=0.5)
contrib.div_sqrt_dim(t)
contrib.interleaved_matmul_selfatt_qk(qkv, heads=2)
contrib.interleaved_matmul_selfatt_valatt(qkv, scores, heads=2)
contrib.interleaved_matmul_encdec_qk(q, kv, heads=2)
contrib.interleaved_matmul_encdec_valatt(kv, cross, heads=2)
SequenceMask(t, lengths, use_sequence_length=True, value=-1)
SequenceMask(SwapAxis(t, 0, 1), lengths, use_sequence_length=True, axis=1)
SequenceLast(t)
SequenceLast(t, lengths, use_sequence_length=True)
SequenceLast(SwapAxis(t, 0, 1), lengths, use_sequence_length=True, axis=1)
SequenceReverse(t)
SequenceReverse(t, lengths, use_sequence_length=True)
RNN(t, state=state, state_cell=cell, mode="lstm", num_layers=2, bidirectional=True, **STATES)
RNN(t, state=state, mode="gru", num_layers=4, **STATES)
RNN(t, state=zeros((1, 0, 3)), mode="rnn_tanh", num_layers=1, state_size=3)
RNN(t, state=state, mode="rnn_relu", num_layers=2, bidirectional=True, state_size=3)
gluon.rnn.LSTM(3, layout="NTC", input_size=2)(t)
UpSampling(half, scale=3, sample_type="nearest")
UpSampling(slice_axis(half, 0, 0, 1), even, scale=2, sample_type="nearest")
UpSampling(half, half, scale=2, sample_type="nearest", multi_input_mode="sum")
UpSampling(half, var("weight"), scale=2, sample_type="bilinear", num_filter=2)
UpSampling(half, var("weight"), scale=3, sample_type="bilinear", num_filter=2)
contrib.BilinearResize2D(half, height=4, width=5)
contrib.BilinearResize2D(half, height=5, width=2, align_corners=False)
contrib.BilinearResize2D(half, scale_height=1.5, scale_width=2)
contrib.BilinearResize2D(half, x, mode="like")
contrib.AdaptiveAvgPooling2D(x, output_size=(4, 3))
contrib.AdaptiveAvgPooling2D(x, output_size=2)
contrib.AdaptiveAvgPooling2D(x)
""".strip().splitlines()


def each(template, words):
    CASES.extend(template.replace("@", word) for word in words.split())


POOL = 'Pooling(x, kernel=(3, 3), pool_type="@", '
each(POOL + "stride=(2, 2), pad=(1, 1))", "max avg sum")
each(POOL + 'stride=(2, 2), pooling_convention="full")', "max avg sum")
each(POOL + 'stride=(2, 2), pad=(1, 1), pooling_convention="full")', "max avg")
each(POOL + 'stride=(2, 2), pad=(1, 1), pooling_convention="full", count_include_pad=0)', "avg")
each(POOL + "global_pool=True)", "max avg sum")
each('Pooling(small, kernel=(2, 2), pool_type="lp", p_value=@)', "1 2 3")
each('L2Normalization(small, mode="@")', "instance channel spatial")
each('Activation(m, act_type="@")', "relu sigmoid tanh softrelu softsign")
each('LeakyReLU(m, act_type="@", slope=0.1)', "leaky elu selu gelu")
each("@(t, axis=(0, -1))", "sum mean prod max min")
each("@(m)", "abs ceil floor exp erf sign sin cos tan sinh cosh tanh relu sigmoid softsign arctan")
each("@(m)", "arcsinh negative square cbrt expm1 degrees radians trunc fix round rint logical_not")
each("@(unit)", "log sqrt arcsin arccos arctanh reciprocal rsqrt rcbrt log2 log10 log1p")
each("@(unit + 1)", "arccosh")
BINARY = "Group([_internal._@(m, n), broadcast_@(m, row), _internal._@_scalar(m, scalar=2)])"
each(BINARY, "plus minus mul mod maximum minimum hypot equal not_equal greater greater_equal")
each(BINARY, "lesser lesser_equal logical_and logical_or logical_xor")
each(BINARY.replace("(m, n)", "(m, a)").replace("(m,", "(abs(m) + 1,"), "div power")


def saved(arrays):
    mx.nd.waitall()  # It would write the sizes of a sparse array before they are known.
    with tempfile.NamedTemporaryFile() as file:
        mx.nd.save(file.name, arrays)
        return np.fromfile(file.name, np.uint8)


def drawn(name, shape):
    if name in VALUES:
        return np.float32(VALUES[name])
    values = np.random.RandomState(zlib.crc32(name.encode())).randint(-999, 999, shape) / 512
    return np.float32(abs(values) + 0.1 if name.endswith("_var") else values)


def answer(case):
    inputs = {name: mx.sym.var(name) for name in (*SHAPES, *VALUES)}
    extras = {"gluon": mx.gluon, "STATES": STATES, "TO_A_TARGET": TO_A_TARGET}
    with mx.name.NameManager():
        symbol = eval(case, {**vars(mx.sym), **inputs, **extras})
    given = {n: drawn(n, SHAPES.get(n)) for n in symbol.list_arguments() if n in inputs}
    shapes = {name: value.shape for name, value in given.items()}
    bound = symbol.simple_bind(mx.cpu(), "null", dict.fromkeys(given, np.float32), **shapes)
    weights = {}
    for kind, arrays in (("arg", bound.arg_dict), ("aux", bound.aux_dict)):
        for name, array in arrays.items():
            array[:] = drawn(name, array.shape)
            if name not in given and not name.endswith("_label"):
                weights[f"{kind}:{name}"] = array
    outputs = zip(symbol.list_outputs(), bound.forward(is_train=False), strict=True)
    about = {"case": case, "inputs": list(given), "outputs": symbol.list_outputs()}
    return given, {
        "about": np.frombuffer(
            json.dumps(about | {"symbol": json.loads(symbol.tojson())}).encode(), np.uint8
        ),
        "params": saved(weights),
        **{name: array.asnumpy() for name, array in outputs},
    }


def array_files():
    """The same 3 x 2 matrix in every type and storage."""
    matrix = mx.nd.array([[1, 0], [0, 0], [0, 3]])
    types = ("float32", "float64", "float16", "uint8", "int8", "int32", "int64", "bool")
    arrays = {name: matrix.astype(name) for name in types}
    arrays["bfloat16"] = mx.nd.amp_cast(matrix, dtype=np.dtype([("bfloat16", np.uint16)]))
    arrays |= {kind: matrix.tostype(kind) for kind in ("csr", "row_sparse")}
    files = {"file/v2": saved(arrays)}
    with mx.np_shape():
        return files | {"file/v3": saved({"matrix": matrix, "scalar": mx.nd.ones(()) * 7})}


if __name__ == "__main__":
    assert mx.__version__ == "1.9.1"
    answers = array_files()
    for number, case in enumerate(CASES):
        given, results = answer(case)
        answers |= {f"input/{name}": value for name, value in given.items()}
        answers |= {f"{number}/{name}": value for name, value in results.items()}
    np.savez_compressed(Path(__file__).with_name("answers.npz"), **answers)
