"""Each operation of an ML Program, against torch or numpy."""

import numpy as np
import pytest
import torch
from torch.nn import functional

from support.coreml_imports import assert_close, computed
from support.saved_programs import ct, mb, normal

X = normal(2, 4, 5, 6)
T = torch.from_numpy(X)
UNIT = np.tanh(X) * 0.9
POSITIVE = np.abs(X) + 0.1
OTHER = normal(5, 6)
WHOLE = np.arange(-7, 8, dtype=np.int32)
CHANNELS = normal(4)
C = CHANNELS[:, None, None]
IOS15, IOS16 = ct.target.iOS15, ct.target.iOS16


def tensors(*arrays):
    return map(torch.from_numpy, arrays)


@pytest.fixture
def check(tmp_path):
    """Cases are (operation, arguments, right answer), and share one program and its input."""

    def check(x, cases, key="x", **options):
        def build(x):
            made = [getattr(mb, name)(**{key: x}, **given) for name, given, _ in cases]
            return [mb.cast(x=y, dtype="fp32") if y.dtype.__name__ != "double" else y for y in made]

        actual = computed(tmp_path, build, {"x": x}, **options)
        for got, (name, given, expected) in zip(actual, cases, strict=True):
            try:
                assert_close([got], expected)
            except AssertionError as error:
                error.add_note(f"{name} with {given}")
                raise

    return check


@pytest.mark.parametrize("target", [IOS15, ct.target.iOS18])
def test_functions_of_one_value(check, target):
    names = "abs acos asin atan atanh ceil cos cosh erf exp exp2 floor round sign sin sinh square"
    names += " tan tanh relu sigmoid"
    unit = torch.from_numpy(UNIT)
    cases = [(name, {}, getattr(torch, name)(unit)) for name in names.split()]
    check(UNIT, cases, target=target)


def test_functions_of_positive_values(check):
    cases = [
        ("sqrt", {}, POSITIVE**0.5),
        ("rsqrt", {"epsilon": 0.5}, (POSITIVE + 0.5) ** -0.5),
        ("log", {"epsilon": 0.5}, np.log(POSITIVE + 0.5)),
        ("inverse", {}, 1 / (POSITIVE + 1e-4)),
        ("pow", {"y": OTHER}, POSITIVE**OTHER),
        ("reduce_log_sum", {"axes": [1]}, np.log(POSITIVE.sum(1))),
    ]
    check(POSITIVE, cases)


def test_activations(check):
    t, x, both = T * 4, X * 4, {"alpha": 0.25, "beta": 0.75}
    cases = [
        *((name, {}, getattr(functional, name)(t)) for name in ("relu6", "silu", "softplus")),
        *((name, {}, getattr(functional, name)(t)) for name in ("softsign", "gelu")),
        ("gelu", {"mode": "TANH_APPROXIMATION"}, functional.gelu(t, approximate="tanh")),
        ("gelu", {"mode": "SIGMOID_APPROXIMATION"}, t * torch.sigmoid(1.702 * t)),
        ("elu", {"alpha": 0.5}, functional.elu(t, 0.5)),
        ("leaky_relu", {"alpha": 0.5}, functional.leaky_relu(t, 0.5)),
        ("prelu", {"alpha": CHANNELS}, functional.prelu(t, *tensors(CHANNELS))),
        ("clip", both, x.clip(0.25, 0.75)),
        ("clamped_relu", both, functional.leaky_relu(t, 0.25).clamp(max=0.75)),
        ("linear_activation", both, x / 4 + 0.75),
        ("scaled_tanh", both, np.tanh(x * 0.75) / 4),
        ("sigmoid_hard", both, (x / 4 + 0.75).clip(0, 1)),
        (
            "softplus_parametric",
            {"alpha": CHANNELS, "beta": -CHANNELS},
            C * np.logaddexp(0, -C * x),
        ),
        ("threshold", {"alpha": 0.5}, x.clip(0.5)),
        ("thresholded_relu", {"alpha": 0.5}, x * (x >= 0.5)),
        ("softmax", {"axis": 1}, t.softmax(1)),
        ("cast", {"dtype": "int32"}, np.trunc(x)),
    ]
    check(x, cases)


@pytest.mark.parametrize(("x", "y"), [(X, OTHER), (WHOLE, np.int32(3)), (WHOLE, np.int32(-2))])
def test_functions_of_two_values(check, x, y):
    functions = {"add": np.add, "sub": np.subtract, "mul": np.multiply, "mod": np.mod}
    functions["floor_div"] = np.floor_divide
    names = "maximum minimum equal not_equal greater greater_equal less less_equal"
    functions |= {name: getattr(np, name) for name in names.split()}
    functions |= {"real_div": np.divide} if x is X else {}
    check(x, [(name, {"y": y}, function(x, y)) for name, function in functions.items()])


def test_logic(tmp_path):
    def build(x):
        a, b = mb.greater(x=x, y=0.0), mb.less(x=x, y=OTHER)
        made = [getattr(mb, f"logical_{name}")(x=a, y=b) for name in ("and", "or", "xor")]
        made += [mb.logical_not(x=a), mb.select(cond=a, a=b, b=a), mb.select(cond=a, a=x, b=OTHER)]
        return [mb.cast(x=each, dtype="fp32") for each in made] + [mb.non_zero(x=a)]

    a, b = X > 0, X < OTHER
    expected = [a & b, a | b, a ^ b, ~a, a & b, np.where(a, X, OTHER), np.argwhere(a)]
    assert_close(computed(tmp_path, build, {"x": X}), expected)


def test_reductions_and_sorting(check):
    given, axes = {"axes": [1, -1], "keep_dims": True}, {"axis": (1, 3), "keepdims": True}
    names = ("max", "mean", "min", "prod", "sum")
    cases = [
        *((f"reduce_{name}", given, getattr(np, name)(X, **axes)) for name in names),
        ("reduce_l1_norm", given, np.abs(X).sum(**axes)),
        ("reduce_l2_norm", given, (X * X).sum(**axes) ** 0.5),
        ("reduce_sum_square", given, (X * X).sum(**axes)),
        ("reduce_log_sum_exp", {"axes": [2]}, T.logsumexp(2)),
        ("reduce_sum", {"keep_dims": True}, X.sum(keepdims=True)),
        ("reduce_argmax", {"axis": 1}, X.argmax(1)),
        ("reduce_argmin", {"keep_dims": True}, X.argmin(-1, keepdims=True)),
        ("cumsum", {"axis": 2}, X.cumsum(2)),
        ("cumsum", {"exclusive": True, "reverse": True}, X[::-1].cumsum(0)[::-1] - X),
        ("argsort", {"axis": 1}, (-X).argsort(1)),
        ("argsort", {"ascending": True}, X.argsort()),
    ]
    check(X, cases)


def test_products_and_normalisation(check):
    weight, bias, gamma, variance = normal(3, 6), normal(3), normal(5, 6, seed=1), CHANNELS**2
    affine = {"gamma": CHANNELS, "beta": variance}
    scale, shift = tensors(CHANNELS, variance)
    across = functional.layer_norm(T.movedim(1, -1), [4], scale, shift).movedim(-1, 1)
    cases = [
        ("linear", {"weight": weight, "bias": bias}, X @ weight.T + bias),
        ("matmul", {"y": weight, "transpose_y": True}, X @ weight.T),
        ("matmul", {"y": OTHER, "transpose_x": True}, X.swapaxes(2, 3) @ OTHER),
        (
            "batch_norm",
            {"mean": CHANNELS, "variance": variance, **affine, "epsilon": 0.1},
            functional.batch_norm(T, scale, shift, scale, shift, eps=0.1),
        ),
        ("instance_norm", affine, functional.instance_norm(T, weight=scale, bias=shift)),
        (
            "layer_norm",
            {"axes": [2, -1], "gamma": gamma, "beta": OTHER},
            functional.layer_norm(T, [5, 6], *tensors(gamma, OTHER)),
        ),
        ("layer_norm", {"axes": [1], **affine}, across),
        ("l2_norm", {}, functional.normalize(T, dim=(1, 2, 3))),
        *(
            (
                "local_response_norm",
                {"size": n, "alpha": 0.5},
                functional.local_response_norm(T, n, 0.5),
            )
            for n in (2, 3)
        ),
    ]
    check(X, cases)


@pytest.mark.parametrize("flexible", [False, True])
def test_convolutions_and_pools(check, flexible):
    kernel, grouped = normal(4, 4, 3, 3), normal(4, 2, 3, 2)
    k, g, bias = tensors(kernel, grouped, CHANNELS)
    custom, two = {"pad_type": "custom", "pad": [1, 1, 1, 1]}, {"strides": [2, 2]}
    pool = {"kernel_sizes": [3, 3], **two}
    cases = [
        (
            "conv",
            {"weight": grouped, "bias": CHANNELS, "groups": 2, **custom, "pad": [1, 2, 0, 1]},
            functional.conv2d(functional.pad(T, [0, 1, 1, 2]), g, bias, groups=2),
        ),
        (
            "conv",
            {"weight": kernel, "pad_type": "same", "dilations": [2, 1]},
            functional.conv2d(T, k, padding="same", dilation=(2, 1)),
        ),
        *(
            (
                "conv",
                {"weight": kernel, "pad_type": kind, **two},
                functional.conv2d(functional.pad(T, pads), k, stride=2),
            )
            for kind, pads in (("same", [0, 1, 1, 1]), ("same_lower", [1, 0, 1, 1]))
        ),
        (
            "conv_transpose",
            {"weight": grouped, "bias": CHANNELS, "groups": 2, **custom, **two},
            functional.conv_transpose2d(T, g, bias, 2, 1, groups=2),
        ),
        (
            "conv_transpose",
            {"weight": kernel, "pad_type": "same", **two},
            functional.conv_transpose2d(T, k, stride=2)[..., :-1, :-1],
        ),
        ("l2_pool", {**pool, "pad_type": "valid"}, functional.lp_pool2d(T, 2, 3, 2)),
        (
            "max_pool",
            {**pool, "pad_type": "same"},
            functional.max_pool2d(functional.pad(T, [0, 1, 1, 1], value=-9), 3, 2),
        ),
    ]
    for ceil in (False, True):
        given = {**pool, **custom, "ceil_mode": ceil}
        cases.append(("max_pool", given, functional.max_pool2d(T, 3, 2, 1, ceil_mode=ceil)))
        for counted in (False, True):
            expected = functional.avg_pool2d(T, 3, 2, 1, ceil, counted)
            cases.append(
                ("avg_pool", {**given, "exclude_padding_from_average": not counted}, expected)
            )
    if flexible:
        sides = [ct.RangeDim(4, 32) for _ in range(2)]
        shapes = {"x": (2, 4, *(side.symbol for side in sides))}
        check(X, cases, shapes=shapes, inputs=[ct.TensorType("x", (2, 4, *sides))])
    else:
        given = {"weight": kernel, **custom, **two, "output_shape": [2, 4, 10, 12]}
        check(
            X, [*cases, ("conv_transpose", given, functional.conv_transpose2d(T, k, None, 2, 1, 1))]
        )


def sampled(rows, columns):
    """X between its pixels."""
    wide = np.apply_along_axis(lambda row: np.interp(columns, range(6), row), 3, X)
    return np.apply_along_axis(lambda column: np.interp(rows, range(5), column), 2, wide)


def test_resizing(check):
    scales = {"scale_factor_height": 2.0, "scale_factor_width": 1.5}
    target, size = {"target_size_height": 10, "target_size_width": 9}, (10, 9)
    aligned, centred = (
        functional.interpolate(T, size, mode="bilinear", align_corners=a) for a in (True, False)
    )
    rows, columns = np.arange(10), np.arange(9)
    grid = normal(2, 3, 3, 2)
    fixed = {"sampling_mode": "bilinear", "padding_value": 0.0, "align_corners": True}
    fixed["coordinates_mode"] = "normalized_minus_one_to_one"
    matrix = normal(2, 6)
    warp = functional.affine_grid(torch.from_numpy(matrix).view(2, 2, 3), [2, 4, 3, 7], True)
    cases = [
        ("upsample_bilinear", scales, aligned),
        ("upsample_bilinear", {**scales, "align_corners": False}, centred),
        ("upsample_nearest_neighbor", {"scale_factor_height": 2}, X.repeat(2, 2)),
        (
            "resize_nearest_neighbor",
            {**target, "target_size_width": 7},
            functional.interpolate(T, (10, 7), mode="nearest-exact"),
        ),
        ("resize_bilinear", target, sampled(rows / 2, columns / 1.5)),
        ("resize_bilinear", {**target, "sampling_mode": "STRICT_ALIGN_CORNERS"}, aligned),
        ("resize_bilinear", {**target, "sampling_mode": "UNALIGN_CORNERS"}, centred),
        ("resize_bilinear", {"sampling_mode": "ALIGN_CORNERS"}, sampled([2], [2.5])),
        (
            "resize_bilinear",
            {**target, "sampling_mode": "OFFSET_CORNERS"},
            sampled((rows + 0.5) * 0.4, (columns + 0.5) * 5 / 9),
        ),
        (
            "resize",
            {"shape": [0, 9], "resized_dims": np.uint32(2)},
            sampled(range(5), columns / 1.5),
        ),
        ("crop", {"crop_height": [1, 0], "crop_width": [2, 1]}, X[..., 1:, 2:-1]),
        *(
            (
                "resample",
                {"coordinates": grid, "padding_mode": ours, **fixed},
                functional.grid_sample(T, *tensors(grid), "bilinear", theirs, True),
            )
            for ours, theirs in (("constant", "zeros"), ("border",) * 2, ("reflection",) * 2)
        ),
        (
            "affine",
            {
                "transform_matrix": matrix,
                "output_height": 3,
                "output_width": 7,
                "padding_mode": "constant",
                **fixed,
            },
            functional.grid_sample(T, warp, align_corners=True),
        ),
    ]
    check(X, cases)


def test_rearranging(check):
    deep = X.reshape(2, 2, 2, 1, 5, 6).transpose(0, 3, 4, 1, 5, 2).reshape(2, 1, 10, 12)
    turned = X.copy()
    turned[0, :, :3], turned[1] = X[0, :, 2::-1], X[1, :, ::-1]
    padded = np.pad(X, [(0, 0), (0, 0), (1, 0), (0, 0)])
    batched = np.concatenate([padded[..., i::2, j::3] for i in range(2) for j in range(3)])
    woven = np.stack([X[0], X[1]], -1).reshape(1, 4, 5, 12)
    cases = [
        ("reshape", {"shape": [0, -1, 2, 0]}, X.reshape(2, -1, 2, 6)),
        ("reshape", {"shape": [-1, 0]}, X.reshape(-1, 6)),
        ("reshape", {"shape": [0, 2, -1, 1, 0]}, X.reshape(1, 2, -1, 1, 6)),
        ("flatten2d", {"axis": 2}, X.reshape(8, 30)),
        ("expand_dims", {"axes": [-2]}, X[..., None, :]),
        ("transpose", {"perm": [0, -1, 1, 2]}, X.transpose(0, 3, 1, 2)),
        ("reverse", {"axes": [1, -1]}, X[:, ::-1, :, ::-1]),
        ("reverse_sequence", {"lengths": [3, 5], "seq_axis": 2}, turned),
        ("tile", {"reps": [1, 2, 1, 3]}, np.tile(X, [1, 2, 1, 3])),
        ("shape", {}, np.array(X.shape)),
        (
            "pad",
            {"pad": [1, 0, 2, 3], "constant_val": 7.0},
            functional.pad(T, [2, 3, 1, 0], value=7),
        ),
        *(
            ("pad", {"pad": [1, 0, 2, 3], "mode": m}, functional.pad(T, [2, 3, 1, 0], m))
            for m in ("reflect", "replicate")
        ),
        ("pixel_shuffle", {"upscale_factor": 2}, functional.pixel_shuffle(T, 2)),
        ("depth_to_space", {"block_size": 2}, deep),
        ("space_to_batch", {"block_shape": [2, 3], "paddings": [[1, 0], [0, 0]]}, batched),
        ("batch_to_space", {"block_shape": [1, 2], "crops": [[0, 1], [2, 0]]}, woven[..., :-1, 2:]),
        ("sliding_windows", {"axis": 3, "size": 3, "stride": 2}, T.unfold(3, 3, 2)),
        ("band_part", {"lower": 1, "upper": -1}, np.triu(X, -1)),
        ("band_part", {"upper": 2}, np.tril(X, 2)),
    ]
    check(X, cases)


def test_slices_and_gathers(check):
    indices, rows = np.int32([[3, 0, 1], [1, 1, 2]]), np.int32([[0, 3], [1, 2]])
    along = X.argsort(2).astype(np.int32)
    bounds = {"begin": [-1, 1, 4, 9], "end": [0, 3, 0, 5], "stride": [1, 1, -2, 2]}
    masks = {
        "begin_mask": [False, False, False, True],
        "end_mask": [False, False, True, False],
        "squeeze_mask": [True, False, False, False],
    }
    updated = X.copy()
    updated[-1, 1:3, 4::-2, :5:2] = update = normal(2, 3, 3)
    cases = [
        ("slice_by_index", bounds | masks, X[-1, 1:3, 4::-2, :5:2]),
        ("slice_update", {**bounds, **masks, "update": update}, updated),
        ("slice_by_size", {"begin": [0, 1, -2, 2], "size": [-1, 2, 2, 1]}, X[:, 1:3, -2:, 2:3]),
        ("gather", {"indices": indices[0], "axis": 1}, X[:, indices[0]]),
        (
            "gather",
            {"indices": indices, "axis": 2, "batch_dims": 1},
            np.stack([X[n][:, indices[n]] for n in (0, 1)]),
        ),
        ("gather_along_axis", {"indices": along, "axis": 2}, np.sort(X, 2)),
        ("gather_nd", {"indices": rows}, X[[0, 1], [3, 2]]),
    ]
    check(X, cases)


def test_scatters(check):
    updates, places, cases = normal(2, 2, 5, 6) + 5, np.int32([3, 0]), []
    modes = {"update": lambda _, new: new, "add": np.add, "sub": np.subtract}
    for mode, combine in (modes | {"mul": np.multiply, "div": np.divide}).items():
        expected = X.copy()
        expected[:, places] = combine(X[:, places], updates)
        given = {"updates": updates, "mode": mode}
        spread = np.broadcast_to(places[:, None, None], updates.shape).copy()
        pairs = np.int32([[[row, place] for place in places] for row in (0, 1)])
        cases += [
            ("scatter", {"indices": places, "axis": 1, **given}, expected),
            ("scatter_along_axis", {"indices": spread, "axis": 1, **given}, expected),
            ("scatter_nd", {"indices": pairs, **given}, expected),
        ]
    check(X, cases, key="data")


def test_operations_of_several_tensors(tmp_path):
    even, mask, right = normal(1, 2, 4, 6), np.tri(5, dtype=bool), normal(2, 6, 5, 3)

    def build(x, even, n):
        count, attend = mb.squeeze(x=n), {"query": x, "key": x, "value": x}
        quantized = mb.quantize(input=x, scale=np.abs(CHANNELS) / 50, axis=1, output_dtype="int8")
        return [
            mb.concat(values=[x, x], axis=-1),
            mb.concat(values=[x, x], axis=2, interleave=True),
            mb.stack(values=[x, x], axis=-1),
            *mb.split(x=x, num_splits=2, axis=1),
            *mb.split(x=x, split_sizes=[1, 4], axis=-2),
            *mb.topk(x=x, k=2, axis=1),
            mb.einsum(values=[x, right], equation="nchw,nwhu->nchu"),
            mb.scaled_dot_product_attention(**attend, attn_mask=mask),
            mb.scaled_dot_product_attention(**attend, attn_mask=OTHER[:, :5]),
            mb.pixel_unshuffle(x=even, downscale_factor=np.uint32(2)),
            mb.space_to_depth(x=even, block_size=2),
            mb.range_1d(start=1, end=count, step=2),
            mb.fill(shape=n, value=2.5),
            mb.fill_like(ref_tensor=x, value=3),
            mb.one_hot(indices=n, one_hot_vector_size=6, axis=0, on_value=2.0, off_value=-1.0),
            mb.slice_by_index(x=WHOLE, begin=n, end=[0], end_mask=[True]),
            mb.pad(x=OTHER[0], pad=mb.concat(values=[n, [1]], axis=0)),
            mb.reshape_like(
                x=x, ref_tensors=[x, even], begins=[2, 1], ends=[0, 3], end_masks=[True, False]
            ),
            mb.dequantize(input=quantized, scale=np.abs(CHANNELS) / 50, axis=1),
        ]

    attention, step = functional.scaled_dot_product_attention, np.abs(C) / 50
    expected = [
        *(np.concatenate([X, X], -1), X.repeat(2, 2), np.stack([X, X], -1)),
        *(X[:, :2], X[:, 2:], X[:, :, :1], X[:, :, 1:], *T.topk(2, 1)),
        np.einsum("nchw,nwhu->nchu", X, right),
        *(attention(T, T, T, each) for each in tensors(mask, OTHER[:, :5])),
        functional.pixel_unshuffle(*tensors(even), 2),
        np.concatenate([even[..., i::2, j::2] for i in (0, 1) for j in (0, 1)], 1),
        *(np.arange(1, 4, 2), np.full(4, 2.5), np.full(X.shape, 3), np.eye(6)[:, [4]] * 3 - 1),
        *(WHOLE[4:], np.pad(OTHER[0], (4, 1)), X.reshape(5, 6, 2, 4)),
        (X / step).round().clip(-128, 127) * step,
    ]
    assert_close(computed(tmp_path, build, {"x": X, "even": even, "n": np.int32([4])}), expected)


def reordered(parameter, gates):
    parts = np.split(parameter.detach().numpy(), len(gates))
    return np.concatenate([parts[gate] for gate in gates])


@pytest.mark.parametrize(
    ("name", "gates", "direction"),
    [
        ("RNN", [0], "forward"),
        ("RNN", [0], "reverse"),
        ("GRU", [0, 2, 1], "forward"),
        ("GRU", [0, 2, 1], "reverse"),
        ("LSTM", [0, 1, 3, 2], "reverse"),
        ("LSTM", [0, 1, 3, 2], "bidirectional"),
    ],
)
def test_recurrent_layers(tmp_path, name, gates, direction):
    torch.manual_seed(0)
    both_ways = direction == "bidirectional"
    layer = getattr(torch.nn, name)(6, 3, bidirectional=both_ways).requires_grad_(False)
    x, state = normal(5, 2, 6), normal(1 + both_ways, 2, 3)
    given = {"initial_h": np.hstack(state), "direction": direction}
    given |= {"initial_c": -np.hstack(state)} if name == "LSTM" else {}
    for ours, theirs in [("", "l0"), ("_back", "l0_reverse")][: 1 + both_ways]:
        for key, source in (("weight_ih",) * 2, ("weight_hh",) * 2, ("bias", "bias_hh")):
            given[key + ours] = reordered(getattr(layer, f"{source}_{theirs}"), gates)
        if name == "GRU":
            given |= {"reset_after": True, "input_bias": reordered(layer.bias_ih_l0, gates)}
        else:
            getattr(layer, f"bias_ih_{theirs}").zero_()

    def build(x):
        return list(getattr(mb, name.lower())(x=x, output_sequence=True, **given))

    start = torch.from_numpy(state)
    in_order = torch.from_numpy(x).flip(0) if direction == "reverse" else torch.from_numpy(x)
    steps, finals = layer(in_order, (start, -start) if name == "LSTM" else start)
    finals = [np.hstack(each.numpy()) for each in (finals if name == "LSTM" else [finals])]
    target = ct.target.iOS18 if name == "GRU" else IOS15
    assert_close(computed(tmp_path, build, {"x": x}, target=target), [steps, *finals])


def test_a_gru_resets_its_state_before_the_product(tmp_path):
    x, state, w, u, bias = normal(1, 2, 6), normal(2, 3), normal(9, 6), normal(9, 3), normal(9)
    (r, o, z), (u_r, u_o, u_z) = np.hsplit(x[0] @ w.T + bias, 3), np.split(u, 3)
    reset, update = (1 / (1 + np.exp(-gate - state @ m.T)) for gate, m in ((r, u_r), (z, u_z)))
    expected = (1 - update) * np.tanh(o + (reset * state) @ u_o.T) + update * state

    def build(x):
        return list(mb.gru(x=x, initial_h=state, weight_ih=w, weight_hh=u, bias=bias))

    assert_close(computed(tmp_path, build, {"x": x}, target=IOS15), [expected[None], expected])


def test_resizing_takes_the_nearest_pixel_as_in_apples_own_test(check):
    given = {
        "shape": [1, 1, 3, 2],
        "resized_dims": np.uint32(2),
        "interpolation_mode": "NEAREST_NEIGHBOR",
    }
    expected = np.float32([[[[5, 5], [7, 7], [7, 7]]]])
    check(np.float32([[[[5], [7]]]]), [("resize", given, expected)], target=ct.target.iOS17)


def test_resizing_is_exact_on_an_edge_and_at_an_unchanged_size(check):
    x, given = np.arange(26, dtype=np.float32).reshape(1, 1, 1, 26), {"target_size_height": 1}
    nearest = given | {"target_size_width": 41}
    offset = given | {"target_size_width": 26, "sampling_mode": "OFFSET_CORNERS"}
    cases = [
        ("resize_nearest_neighbor", nearest, x[..., [int((i + 0.5) * 26 / 41) for i in range(41)]]),
        ("resize_bilinear", offset, (x + 0.5) * 25 / 26),
    ]
    check(x, cases)


@pytest.mark.parametrize("count", [0, 3])
def test_branches_loops_and_lists(tmp_path, count):
    def build(x, n):
        def step(index, value, kept):
            grown = mb.add(x=value, y=OTHER)
            return mb.add(x=index, y=1), grown, mb.list_write(ls=kept, index=index, value=grown)

        limit, empty = mb.squeeze(x=n), mb.make_list(init_length=1, elem_shape=(5, 6))
        first = mb.list_scatter(ls=empty, indices=[0], value=mb.expand_dims(x=x, axes=[0]))
        _, total, kept = mb.while_loop(
            _cond=lambda index, *_: mb.less(x=index, y=limit), _body=step, loop_vars=(0, x, first)
        )
        last = mb.list_read(ls=kept, index=mb.sub(x=mb.list_length(ls=kept), y=1))
        chosen = mb.cond(
            pred=mb.greater(x=limit, y=1),
            _true_fn=lambda: mb.mul(x=x, y=OTHER),
            _false_fn=lambda: mb.abs(x=x),
        )
        return [total, last, mb.list_gather(ls=kept, indices=[0]), chosen]

    x = X[0, 0]
    total, first = x + count * OTHER, x + OTHER if count else x
    expected = [total, total, first[None], x * OTHER if count else np.abs(x)]
    assert_close(computed(tmp_path, build, {"x": x, "n": np.int32([count])}), expected)
