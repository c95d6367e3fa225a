"""Each operation, in a saved program that coremltools built, against torch."""

from importlib.util import find_spec

import numpy as np
import pytest

if not (find_spec("coremltools") and find_spec("torch")):
    pytest.skip("coremltools or torch is not installed", allow_module_level=True)

from support.saved_programs import mb, normal, save_program
from zoo_coreml.evaluation import evaluate

torch = pytest.importorskip("torch")
F, T = torch.nn.functional, torch.tensor

X = normal(2, 4, 7, 6)
W, B, POSITIVE = normal(6, 2, 3, 2), normal(6), abs(normal(4)) + 0.5
C = normal(4)
UP = normal(4, 3, 3, 2)
ROWS = np.array([[1, 3], [0, 2], [1, 3]], np.int32)
PICKS = np.random.default_rng(0).integers(0, 4, (2, 3, 7, 6)).astype(np.int32)
GRID = normal(2, 3, 5, 2)


@pytest.fixture
def check(tmp_path):
    """Compare pairs of functions of `x`: one that builds operations, and one in torch."""

    def compare(*pairs, x=X):
        def listed(results):
            return list(results) if isinstance(results, list | tuple) else [results]

        package = save_program(
            tmp_path, lambda x: [y for build, _ in pairs for y in listed(build(x))], {"x": x}
        )
        given = x.copy()
        found = evaluate(package).run({"x": given})
        expected = [y for _, reference in pairs for y in listed(reference(T(x)))]
        for (name, result), right in zip(found.items(), expected, strict=True):
            assert result.shape == right.shape, name
            np.testing.assert_allclose(result, right.detach(), rtol=1e-4, atol=1e-5, err_msg=name)
        np.testing.assert_array_equal(given, x)

    return compare


def test_convolutions(check):
    def conv(**options):
        return lambda x: mb.conv(x=x, weight=W, bias=B, groups=2, **options)

    def padded(margins, **options):
        return lambda x: F.conv2d(F.pad(x, margins), T(W), T(B), groups=2, **options)

    line, cube = normal(3, 4, 5), normal(3, 1, 2, 3, 2)
    check(
        (conv(), padded((0, 0))),
        (conv(pad_type="same"), padded((0, 1, 1, 1))),
        (conv(pad_type="same_lower"), padded((1, 0, 1, 1))),
        (conv(pad_type="same", strides=[2, 2]), padded((0, 0, 1, 1), stride=2)),
        (
            conv(pad_type="custom", pad=[1, 2, 0, 3], strides=[2, 1], dilations=[1, 3]),
            padded((0, 3, 1, 2), stride=(2, 1), dilation=(1, 3)),
        ),
        (
            lambda x: mb.conv(x=mb.reshape(x=x, shape=[2, 4, 42]), weight=line),
            lambda x: F.conv1d(x.flatten(2), T(line)),
        ),
        (
            lambda x: mb.conv(x=mb.expand_dims(x=x, axes=[1]), weight=cube),
            lambda x: F.conv3d(x[:, None], T(cube)),
        ),
    )


def test_a_convolution_too_large_to_unfold_at_once(check):
    weight = normal(2, 3, 9, 9) / 16
    check(
        (lambda x: mb.conv(x=x, weight=weight), lambda x: F.conv2d(x, T(weight))),
        x=normal(1, 3, 211, 200),
    )


def test_transposed_convolutions(check):
    def transposed(**options):
        return lambda x: mb.conv_transpose(x=x, weight=UP, bias=B, groups=2, **options)

    def reference(x, **options):
        return F.conv_transpose2d(x, T(UP), T(B), groups=2, **options)

    margins = {"pad_type": "custom", "pad": [1, 1, 0, 0], "strides": [2, 3]}
    check(
        (transposed(dilations=[2, 1]), lambda x: reference(x, dilation=(2, 1))),
        (transposed(**margins), lambda x: reference(x, stride=(2, 3), padding=(1, 0))),
        (
            transposed(**margins, output_shape=[2, 6, 14, 19]),
            lambda x: reference(x, stride=(2, 3), padding=(1, 0), output_padding=(1, 2)),
        ),
        (transposed(pad_type="same", strides=[2, 2]), lambda x: reference(x, stride=2)[:, :, :14]),
    )


@pytest.mark.parametrize("ceil_mode", [False, True])
@pytest.mark.parametrize(("size", "stride", "pad"), [(3, 2, 1), (2, 2, 1), (3, 3, 0)])
def test_pools(check, size, stride, pad, ceil_mode):
    window = {"kernel_sizes": [size] * 2, "strides": [stride] * 2, "ceil_mode": ceil_mode}
    window |= {"pad_type": "custom", "pad": [pad] * 4}
    check(
        (
            lambda x: mb.max_pool(x=x, **window),
            lambda x: F.max_pool2d(x, size, stride, pad, ceil_mode=ceil_mode),
        ),
        (
            lambda x: mb.avg_pool(x=x, **window),
            lambda x: F.avg_pool2d(x, size, stride, pad, ceil_mode),
        ),
        (
            lambda x: mb.avg_pool(x=x, **window, exclude_padding_from_average=True),
            lambda x: F.avg_pool2d(x, size, stride, pad, ceil_mode, count_include_pad=False),
        ),
        (
            lambda x: mb.l2_pool(x=x, kernel_sizes=[size] * 2, strides=[2, 1], pad_type="valid"),
            lambda x: F.lp_pool2d(x, 2, size, (2, 1)),
        ),
    )


def test_normalizations(check):
    gain = normal(7, 6)
    check(
        (
            lambda x: mb.batch_norm(x=x, mean=C, variance=POSITIVE, gamma=-C, beta=POSITIVE),
            lambda x: F.batch_norm(x, T(C), T(POSITIVE), T(-C), T(POSITIVE)),
        ),
        (
            lambda x: mb.instance_norm(x=x, gamma=C, beta=POSITIVE, epsilon=0.1),
            lambda x: F.instance_norm(x, weight=T(C), bias=T(POSITIVE), eps=0.1),
        ),
        (
            lambda x: mb.layer_norm(x=x, axes=[2, -1], gamma=gain, beta=-gain),
            lambda x: F.layer_norm(x, (7, 6), T(gain), T(-gain)),
        ),
        (lambda x: mb.layer_norm(x=x, axes=[0, 1, 2, 3]), lambda x: F.layer_norm(x, x.shape)),
        (
            lambda x: mb.local_response_norm(x=x, size=2, alpha=0.5, beta=0.6, k=2.0),
            lambda x: F.local_response_norm(x, 2, 0.5, 0.6, 2),
        ),
        (lambda x: mb.l2_norm(x=x), lambda x: F.normalize(x.flatten(1)).reshape(x.shape)),
    )


def test_activations(check):
    check(
        (lambda x: mb.thresholded_relu(x=x, alpha=0.5), lambda x: F.threshold(x, 0.5, 0)),
        (lambda x: mb.silu(x=x), F.silu),
        (lambda x: mb.erf(x=x), torch.erf),
        (lambda x: mb.gelu(x=x), F.gelu),
        (
            lambda x: mb.gelu(x=x, mode="TANH_APPROXIMATION"),
            lambda x: F.gelu(x, approximate="tanh"),
        ),
        (
            lambda x: mb.gelu(x=x, mode="SIGMOID_APPROXIMATION"),
            lambda x: x * (1.702 * x).sigmoid(),
        ),
        (lambda x: mb.prelu(x=x, alpha=C), lambda x: F.prelu(x, T(C))),
        (lambda x: mb.elu(x=x, alpha=0.5), lambda x: F.elu(x, 0.5)),
        (lambda x: mb.softmax(x=x, axis=1), lambda x: x.softmax(1)),
    )


def test_slices_and_gathers(check):
    whole = {"begin": [-1, 0, 5, 1], "end": [0, 0, 0, -1], "stride": [1, 2, -2, 1]}
    masks = {"end_mask": [False, True, True, False], "squeeze_mask": [True, False, False, False]}
    check(
        (
            lambda x: mb.slice_by_index(x=x, **whole, **masks),
            lambda x: x[-1, ::2, [5, 3, 1], 1:-1],
        ),
        (
            lambda x: mb.slice_by_size(x=x, begin=[0, 1, -3, 2], size=[-1, 2, 2, -1]),
            lambda x: x[:, 1:3, 4:6, 2:],
        ),
        (lambda x: mb.gather(x=x, indices=ROWS, axis=2), lambda x: x[:, :, T(ROWS)]),
        (lambda x: mb.gather(x=x, indices=2, axis=-1), lambda x: x[..., 2]),
        (
            lambda x: mb.gather(x=x, indices=ROWS[:2], axis=1, batch_dims=1),
            lambda x: torch.stack([x[0, [1, 3]], x[1, [0, 2]]]),
        ),
        (lambda x: mb.gather_nd(x=x, indices=ROWS), lambda x: x[[1, 0, 1], [3, 2, 3]]),
        (
            lambda x: mb.gather_nd(x=x, indices=ROWS[:2], batch_dims=1),
            lambda x: torch.stack([x[0, 1, 3], x[1, 0, 2]]),
        ),
        (
            lambda x: mb.gather_along_axis(x=x, indices=PICKS, axis=1),
            lambda x: x.gather(1, T(PICKS).long()),
        ),
    )


def test_scatters(check):
    updates, planes = normal(*PICKS.shape), normal(3, 7, 6)

    def along(mode, reduction):
        return (
            lambda x: mb.scatter_along_axis(
                data=x, indices=PICKS, updates=updates, axis=1, mode=mode
            ),
            lambda x: x.scatter_reduce(1, T(PICKS).long(), T(updates), reduction),
        )

    check(
        *map(along, ["add", "mul", "max", "min"], ["sum", "prod", "amax", "amin"]),
        (
            lambda x: mb.scatter(data=x, indices=[3, 0, 1], updates=updates, axis=1, mode="update"),
            lambda x: x.index_copy(1, T([3, 0, 1]), T(updates)),
        ),
        (
            lambda x: mb.scatter_nd(data=x, indices=ROWS, updates=planes, mode="sub"),
            lambda x: x.index_put(tuple(T(ROWS).T), T(-planes), accumulate=True),
        ),
    )


def test_sorts_sums_and_ranges(check):
    check(
        (lambda x: mb.topk(x=x, k=3, axis=2), lambda x: x.topk(3, 2)),
        (
            lambda x: mb.topk(x=x, k=2, ascending=True, return_indices=False),
            lambda x: x.topk(2, largest=False).values,
        ),
        (
            lambda x: mb.argsort(x=mb.round(x=x), axis=2),
            lambda x: x.round().argsort(dim=2, descending=True, stable=True),
        ),
        (lambda x: mb.cumsum(x=x, axis=1), lambda x: x.cumsum(1)),
        (
            lambda x: mb.cumsum(x=x, axis=2, exclusive=True, reverse=True),
            lambda x: x.flip(2).cumsum(2).flip(2) - x,
        ),
        (lambda x: mb.band_part(x=x, lower=1, upper=2), lambda x: x.triu(-1).tril(2)),
        (lambda x: mb.range_1d(start=3, end=5_000_000, step=2), lambda x: torch.arange(3, 5e6, 2)),
        (
            lambda x: mb.one_hot(indices=mb.reduce_argmax(x=x), one_hot_vector_size=6, axis=1),
            lambda x: F.one_hot(x.argmax(-1), 6).movedim(-1, 1),
        ),
    )


def test_what_coremltools_computes(check):
    weight = normal(6, 6)
    check(
        (
            lambda x: mb.reduce_mean(x=x, axes=[1, -1], keep_dims=True),
            lambda x: x.mean((1, 3), True),
        ),
        (lambda x: mb.reduce_sum(x=x), torch.sum),
        (lambda x: mb.reduce_argmin(x=x, axis=1, keep_dims=True), lambda x: x.argmin(1, True)),
        (lambda x: mb.linear(x=x, weight=weight, bias=B), lambda x: F.linear(x, T(weight), T(B))),
        (lambda x: mb.matmul(x=x, y=x, transpose_y=True), lambda x: x @ x.mT),
        (
            lambda x: mb.scaled_dot_product_attention(query=x, key=x, value=x),
            lambda x: F.scaled_dot_product_attention(x, x, x),
        ),
        (
            lambda x: mb.select(cond=mb.less(x=x, y=0.0), a=2.0, b=x),
            lambda x: torch.where(x < 0, 2, x),
        ),
        (lambda x: mb.cast(x=x, dtype="int32"), lambda x: x.int()),
        (lambda x: mb.split(x=x, split_sizes=[1, 3], axis=1), lambda x: x.split([1, 3], 1)),
        (lambda x: mb.stack(values=[x, x], axis=2), lambda x: torch.stack([x, x], 2)),
        (lambda x: mb.reshape(x=x, shape=[-1, 0, 3, 2]), lambda x: x.reshape(-1, 4, 3, 2)),
        (
            lambda x: mb.pad(x=x, pad=[1, 2, 3, 0], mode="reflect"),
            lambda x: F.pad(x, (3, 0, 1, 2), "reflect"),
        ),
        (lambda x: mb.tile(x=x, reps=[1, 2, 1, 3]), lambda x: x.repeat(1, 2, 1, 3)),
        (lambda x: mb.fill(shape=mb.shape(x=x), value=2.0), lambda x: torch.full_like(x, 2)),
        (lambda x: mb.non_zero(x=mb.relu(x=x)), lambda x: x.relu().nonzero()),
        (
            lambda x: mb.dequantize(
                input=mb.quantize(input=x, scale=0.01, output_dtype="int8"), scale=0.01
            ),
            lambda x: torch.fake_quantize_per_tensor_affine(x, 0.01, 0, -128, 127),
        ),
    )


def test_rearrangements(check):
    by_block = T([0, 2, 4, 6, 1, 3, 5, 7])
    cells = [(0, 0), (0, 1), (1, 0), (1, 1)]

    def batches(x):
        return mb.space_to_batch(x=x, block_shape=[2, 2], paddings=[[2, 0], [0, 0]])

    check(
        (lambda x: mb.pixel_shuffle(x=x, upscale_factor=2), lambda x: F.pixel_shuffle(x, 2)),
        (
            lambda x: mb.pixel_unshuffle(x=x, downscale_factor=np.uint32(2)),
            lambda x: F.pixel_unshuffle(x, 2),
        ),
        (
            lambda x: mb.depth_to_space(x=x, block_size=2),
            lambda x: F.pixel_shuffle(x[:, by_block], 2),
        ),
        (
            lambda x: mb.space_to_depth(x=x, block_size=2),
            lambda x: torch.cat([x[..., i::2, j::2] for i, j in cells], 1),
        ),
        (batches, lambda x: torch.cat([F.pad(x, (0, 0, 2, 0))[..., i::2, j::2] for i, j in cells])),
        (
            lambda x: mb.batch_to_space(x=batches(x), block_shape=[2, 2], crops=[[2, 0], [0, 1]]),
            lambda x: x[..., :-1],
        ),
        (
            lambda x: mb.crop(x=x, crop_height=[1, 0], crop_width=[2, 1]),
            lambda x: x[..., 1:, 2:-1],
        ),
        (
            lambda x: mb.concat(values=[x, mb.relu(x=x)], axis=-3, interleave=True),
            lambda x: F.channel_shuffle(torch.cat([x, x.relu()], 1), 2),
        ),
        (lambda x: mb.concat(values=[x, x], axis=2), lambda x: torch.cat([x, x], 2)),
        (lambda x: mb.squeeze(x=mb.expand_dims(x=x, axes=[2]), axes=[2]), lambda x: x),
        (lambda x: mb.flatten2d(x=x, axis=-1), lambda x: x.flatten(0, 2)),
        (
            lambda x: mb.sliding_windows(x=x, axis=2, size=3, stride=2),
            lambda x: x.unfold(2, 3, 2).movedim(-1, 3),
        ),
        (
            lambda x: mb.reverse_sequence(x=x, lengths=[1, 8], seq_axis=1, batch_axis=0),
            lambda x: torch.stack([x[0], x[1].flip(0)]),
        ),
        (
            lambda x: mb.reshape_like(
                x=x, ref_tensors=(x, x), begins=(2, 0), ends=(0, 2), end_masks=(True, False)
            ),
            lambda x: x.reshape(6, 4, 2, 8),
        ),
        x=normal(2, 8, 6, 4),
    )


def test_resizing(check):
    factors = {"scale_factor_height": 2.5, "scale_factor_width": 0.5}
    sizes = {"target_size_height": 10, "target_size_width": 4}

    def linear(size, aligned):
        return lambda x: F.interpolate(x, size, mode="bilinear", align_corners=aligned)

    def sampled(mode, place):
        rows, columns = (place(torch.arange(n), o, n) / (o - 1) for o, n in [(7, 10), (6, 4)])
        grid = torch.stack(torch.meshgrid(columns, rows, indexing="xy"), -1).expand(2, -1, -1, -1)
        return (
            lambda x: mb.resize_bilinear(x=x, **sizes, sampling_mode=mode),
            lambda x: F.grid_sample(x, grid * 2 - 1, padding_mode="border", align_corners=True),
        )

    def resize(**options):
        return lambda x: mb.resize(x=x, shape=[9, 10, 0], resized_dims=np.uint32(2), **options)

    check(
        (
            lambda x: mb.upsample_nearest_neighbor(x=x, **factors),
            lambda x: F.interpolate(x, (17, 3)),
        ),
        (
            lambda x: mb.resize_nearest_neighbor(x=x, **sizes),
            lambda x: F.interpolate(x, (10, 4), mode="nearest-exact"),
        ),
        (lambda x: mb.upsample_bilinear(x=x, **factors), linear((17, 3), True)),
        (
            lambda x: mb.upsample_bilinear(x=x, **factors, align_corners=False),
            linear((17, 3), False),
        ),
        (
            lambda x: mb.resize_bilinear(x=x, **sizes, sampling_mode="ALIGN_CORNERS"),
            linear((10, 4), True),
        ),
        sampled("DEFAULT", lambda i, old, new: i * (old - old / new) / (new - 1)),
        sampled("OFFSET_CORNERS", lambda i, old, new: (old - 1) / new / 2 + i * (old - 1) / new),
        (resize(sampling_mode="UNALIGN_CORNERS"), linear((10, 6), False)),
        (
            resize(interpolation_mode="NEAREST_NEIGHBOR"),
            lambda x: F.interpolate(x, (10, 6), mode="nearest-exact"),
        ),
    )


def test_resampling(check):
    in_torch, matrices = {"constant": "zeros", "symmetric": "reflection"}, normal(2, 2, 3)

    def affine(x):
        return mb.affine(
            x=x,
            transform_matrix=matrices.reshape(2, 6),
            output_height=3,
            output_width=5,
            sampling_mode="bilinear",
            padding_mode="constant",
            padding_value=0.0,
            coordinates_mode="normalized_minus_one_to_one",
            align_corners=True,
        )

    grid = F.affine_grid(T(matrices), [2, 4, 3, 5], align_corners=True)

    def pair(mode, padding, aligned):
        return (
            lambda x: mb.resample(
                x=x,
                coordinates=GRID,
                sampling_mode=mode,
                padding_mode=padding,
                padding_value=0.0,
                coordinates_mode="normalized_minus_one_to_one",
                align_corners=aligned,
            ),
            lambda x: F.grid_sample(x, T(GRID), mode, in_torch.get(padding, padding), aligned),
        )

    check(
        (affine, lambda x: F.grid_sample(x, grid, align_corners=True)),
        pair("bilinear", "reflection", True),
        pair("bilinear", "symmetric", False),
        pair("bilinear", "constant", False),
        pair("bilinear", "border", True),
        pair("nearest", "constant", True),
    )


def gates(layer, name, order):
    """A parameter of a torch layer, with its gates in Core ML's order."""
    parts = getattr(layer, name).detach().chunk(len(order))
    return torch.cat([parts[gate] for gate in order]).numpy()


def weights(layer, order, side="", suffix=""):
    named = {name: gates(layer, f"{name}_l0{side}", order) for name in ("weight_ih", "weight_hh")}
    bias = gates(layer, f"bias_ih_l0{side}", order) + gates(layer, f"bias_hh_l0{side}", order)
    return {name + suffix: value for name, value in (named | {"bias": bias}).items()}


def test_lstm_in_both_directions(check):
    torch.manual_seed(0)
    layer, order = torch.nn.LSTM(3, 4, bidirectional=True), [0, 1, 3, 2]
    given = weights(layer, order) | weights(layer, order, "_reverse", "_back")
    given |= {"initial_h": normal(2, 8), "initial_c": normal(2, 8, seed=1)}

    def reference(x):
        start = tuple(torch.stack(T(given[f"initial_{part}"]).chunk(2, 1)) for part in "hc")
        steps, states = layer(x, start)
        return [steps, *(torch.cat(list(state), 1) for state in states)]

    check(
        (
            lambda x: mb.lstm(x=x, **given, direction="bidirectional", output_sequence=True),
            reference,
        ),
        (
            lambda x: mb.lstm(x=x, **given, direction="bidirectional")[0],
            lambda x: reference(x)[1][None],
        ),
        x=normal(5, 2, 3),
    )


def test_rnn_and_gru(check):
    torch.manual_seed(0)
    rnn, gru = torch.nn.RNN(3, 4, nonlinearity="relu"), torch.nn.GRU(3, 4)
    start, order = normal(2, 4), [0, 2, 1]
    common = {"initial_h": start, "output_sequence": True}
    biases = {
        "input_bias": gates(gru, "bias_ih_l0", order),
        "bias": gates(gru, "bias_hh_l0", order),
    }

    def reference(layer, x):
        steps, last = layer(x, T(start)[None])
        return steps, last[0]

    def reset_first(x):
        """One step, from a GRU whose new gate is shown the state after its reset."""
        w_ih, w_hh, bias = (T(value).chunk(3) for value in weights(gru, order).values())
        reset, update = (
            (F.linear(x[0], w_ih[i], bias[i]) + F.linear(T(start), w_hh[i])).sigmoid()
            for i in (0, 2)
        )
        new = (F.linear(x[0], w_ih[1], bias[1]) + F.linear(reset * T(start), w_hh[1])).tanh()
        return torch.lerp(new, T(start), update)

    check(
        (
            lambda x: mb.rnn(
                x=x, **weights(rnn, [0]), **common, activation="relu", direction="reverse"
            ),
            lambda x: reference(rnn, x.flip(0)),
        ),
        (
            lambda x: mb.gru(x=x, **weights(gru, order) | biases, **common, reset_after=True),
            lambda x: reference(gru, x),
        ),
        (
            lambda x: mb.gru(x=mb.gather(x=x, indices=[0]), **weights(gru, order), **common)[1],
            reset_first,
        ),
        x=normal(5, 2, 3),
    )


def test_branches_loops_and_lists(check):
    def running_sums(x):
        def step(i, total, sums):
            total = mb.add(x=total, y=mb.gather(x=x, indices=i))
            return mb.add(x=i, y=1), total, mb.list_write(ls=sums, index=i, value=total)

        start = (np.int32(0), np.zeros(3, np.float32), mb.make_list(elem_shape=(3,)))
        *_, sums = mb.while_loop(_cond=lambda i, *_: mb.less(x=i, y=5), _body=step, loop_vars=start)
        return (
            mb.list_gather(ls=sums, indices=[4, 1]),
            mb.list_length(ls=sums),
            mb.list_read(ls=mb.list_scatter(ls=sums, indices=[4, 3, 2, 1, 0], value=x), index=1),
        )

    def branch(limit):
        def build(x):
            shifted = mb.add(x=x, y=1.0)
            return mb.cond(
                pred=mb.less(x=mb.reduce_max(x=x), y=limit),
                _true_fn=lambda: mb.relu(x=shifted),
                _false_fn=lambda: mb.tanh(x=shifted),
            )

        return build

    check(
        (running_sums, lambda x: [x.cumsum(0)[[4, 1]], T(5), x[3]]),
        (branch(100.0), lambda x: (x + 1).relu()),
        (branch(-100.0), lambda x: (x + 1).tanh()),
        x=normal(5, 3),
    )
