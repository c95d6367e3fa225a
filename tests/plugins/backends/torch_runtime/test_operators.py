"""The kernels against onnxruntime, and on a device that shows every wait for a value."""

import numpy as np
import pytest

from support.fused import assert_close, feed_for, with_weights
from support.graphs import parse, run
from zoo.plugin import ZooError

pytest.importorskip("torch")

from support.torch_devices import Dataless, host_calls

IMAGE = "g (float[2, 4, 7, 6] x) => (y) <{constants}> {{ {nodes} }}"
NODES = {
    "y = Conv <pads = [0, 1, 2, 0], strides = [2, 1], group = 2> (x, w, b)": "",
    'y = Conv <auto_pad = "SAME_LOWER", group = 2> (x, w)': "",
    "y = ConvTranspose <strides = [2, 3], pads = [1, 0, 0, 1], output_padding = [1, 2]> (x, w)": "",
    "y = MaxPool <kernel_shape = [3, 3], strides = [2, 2], pads = [1, 1, 1, 1]> (x)": "",
    "y = MaxPool <kernel_shape = [2, 3], strides = [2, 2], ceil_mode = 1> (x)": "",
    "y = AveragePool <kernel_shape = [3, 2], pads = [2, 0, 0, 1]> (x)": "",
    "y = LpPool <kernel_shape = [2, 2], p = 3> (x)": "",
    "y = InstanceNormalization (x, b, b)": "",
    "v = Abs (b) y = BatchNormalization (x, b, b, b, v)": "",
    "y = LRN <size = 3, alpha = 0.5> (x)": "",
    "y = LogSoftmax <axis = 1> (x)": "",
    "y = Slice (x, s, e, a, t)": "int64[2] s = {-2, 1}, int64[2] e = {-99, 99},"
    "int64[2] a = {2, -1}, int64[2] t = {-2, 3}",
    'y = Pad <mode = "reflect"> (x, p)': "int64[8] p = {0, 0, 3, -1, 0, 1, 2, 2}",
    "y = Pad (x, p, c)": "int64[8] p = {0, 0, 3, -1, 0, 1, -2, 2}, float c = {3}",
    "y = Gather <axis = 2> (x, i)": "int64[2, 2] i = {-1, 0, 3, -7}",
    "y = Gather <axis = -1> (x, i)": "int64 i = {-2}",
    "y = GatherND <batch_dims = 1> (x, i)": "int64[2, 2] i = {-1, 0, 3, 5}",
    "u = GatherND (x, i) n = Neg (u) y = ScatterND (x, i, n)": "int64[2, 2] i = {1, -1, 0, 2}",
    'y = Resize <mode = "cubic"> (x, "", s)': "float[4] s = {1, 1, 1.5, 0.7}",
    'y = Resize <mode = "linear"> (x, "", "", s)': "int64[4] s = {2, 4, 10, 3}",
    'y = Resize (x, "", s)': "float[4] s = {1, 1, 2, 0.5}",
    "y = CumSum <exclusive = 1, reverse = 1> (x, a)": "int64 a = {2}",
    "y = ReduceLogSumExp <axes = [1, -1], keepdims = 0> (x)": "",
    "v, y = TopK <axis = 2> (r, k) r = Round (x)": "int64[1] k = {3}",
    "y = SpaceToDepth <blocksize = 2> (p) p = Pad (x, q)": "int64[8] q = {0, 0, 1, 0, 0, 0, 0, 0}",
    "i = Cast <to = 7> (x) y = Div (i, d)": "int64 d = {-2}",
    "q, s, z = DynamicQuantizeLinear (x) y = DequantizeLinear (q, s, z)": "",
    "s = Shape (x) n = Gather (s, i) r = Range (o, n, i) f = Cast <to = 1> (r) y = Mul (x, f)": (
        "int64 i = {3}, int64 o = {-12}"
    ),
}


@pytest.mark.parametrize("nodes", NODES)
def test_an_operator_matches_and_never_waits_for_the_device(nodes, load):
    text = IMAGE.format(constants=NODES[nodes], nodes=nodes).replace("<>", "")
    model = with_weights(text, w=(4, 2, 3, 2), b=(4,))
    feed = feed_for(model)
    assert_close(load(model).run(feed), run(model, feed))
    staged = load(model, Dataless())
    assert staged.module.replayable
    assert host_calls(staged, feed) == []
    assert set(staged.placement().values()) == {Dataless.name}


@pytest.mark.parametrize(
    ("op", "gates"), [("RNN <", 1), ("GRU <linear_before_reset = 1,", 3), ("LSTM <", 4)]
)
def test_recurrent_layers_rest_beyond_each_row(op, gates, load):
    model = with_weights(
        f"""g (float[4, 2, 3] x) => (y, h) <int32[2] n = {{4, 2}}> {{
            y, h = {op} hidden_size = 5, direction = "bidirectional"> (x, w, r, b, n) }}""",
        w=(2, 5 * gates, 3),
        r=(2, 5 * gates, 5),
        b=(2, 10 * gates),
    )
    assert_close(load(model).run(feed := feed_for(model)), run(model, feed))


def test_an_old_softmax_spans_the_later_axes(load):
    model = parse("g (float[2, 3, 4] x) => (y) { y = Softmax (x) }", 11)
    assert_close(load(model).run(feed := feed_for(model)), run(model, feed))


@pytest.mark.parametrize("trips", [0, 3])
def test_bodies_and_functions_see_the_values_around_them(trips, load):
    model = parse(
        """g (float[2] x, int64 n) => (float[2] y, float[N, 2] all) <bool go = {1}, int64 k = {1}> {
            twice = local.Twice (x)
            y, all = Loop (n, go, x) <body = b (int64 i, bool c, float[2] s)
                                               => (bool d, float[2] t, float[2] u) {
                d = Identity (c)
                early = Less (i, k)
                t = If (early) <then_branch = p () => (float[2] a) { a = Add (s, twice) },
                                else_branch = q () => (float[2] m) { m = Mul (s, x) }>
                u = Neg (t)
            }>
        }
        <domain: "local", opset_import: ["": 17]> Twice (a) => (b) { b = Add (a, a) }""",
        domains={"local": 1},
    )
    feed = {"x": np.float32([2, 3]), "n": np.array(trips)}
    session, expected = load(model), run(model, feed)
    for _ in range(3):
        for name, value in session.run(feed).items():
            np.testing.assert_array_equal(value, expected[name], strict=True)


def test_all_that_is_not_understood_is_named_at_load(load):
    model = parse(
        """g (float[2, 2] x, string[1] s) => (a, b, c, d, e) {
            a = Det (x)
            b = acme.Relu (x)
            c = Relu <slope = 2.0> (x)
            d = Cast <to = 17> (x)
            e = Pad <mode = "mirror"> (x, x)
        }""",
        domains={"acme": 1},
    )
    with pytest.raises(ZooError) as refusal:
        load(model)
    assert refusal.value.message.endswith(
        "Cast with to=float8e4m3fn, Det, Pad with mode='mirror', Relu with the attribute slope, "
        "acme.Relu, the type string"
    )
