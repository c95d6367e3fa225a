"""One probe for each operator that often keeps a transformer from running.

Data enters as graph inputs, since a runtime folds constants and would then prove nothing. The
expected outputs are computed here from each operator's definition, so that no backend, not even
`reference`, is compared with itself.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import onnx

from zoo._graph.builder import parse_model

Arrays = dict[str, np.ndarray]
Random = np.random.Generator

_BATCH, _SEQUENCE, _HIDDEN = 2, 5, 16
_STATES = (_BATCH, _SEQUENCE, _HIDDEN)
_MASK = np.array([[1, 1, 1, 1, 1], [1, 1, 1, 0, 0]], np.int32)


@dataclass(frozen=True)
class WatchedOperator:
    domain: str
    op_type: str
    model: onnx.ModelProto
    """One top-level node of the operator."""
    inputs: Arrays
    expected: Arrays


def watch_list() -> list[WatchedOperator]:
    probes: list[Callable[[Random], WatchedOperator]] = [
        _skip_layer_normalization,
        _embed_layer_normalization,
        _attention,
        _fast_gelu,
        _bias_gelu,
        _fused_gelu,
        _layer_normalization,
        _standard_gelu,
        _non_zero,
        _one_hot,
        _constant_of_shape,
        _einsum,
        _if,
        _loop,
    ]
    return [probe(np.random.default_rng(0)) for probe in probes]


def _skip_layer_normalization(random: Random) -> WatchedOperator:
    x, skip = _normal(random, 2, *_STATES)
    gamma, beta, bias = _normal(random, 3, _HIDDEN)
    return _probe(
        "y = com.microsoft.SkipLayerNormalization <epsilon = 1e-12> (x, skip, gamma, beta, bias)",
        inputs={"x": x, "skip": skip},
        weights={"gamma": gamma, "beta": beta, "bias": bias},
        expected={"y": _normalized(x + skip + bias, 1e-12) * gamma + beta},
    )


def _embed_layer_normalization(random: Random) -> WatchedOperator:
    ids = random.integers(0, 20, _MASK.shape, np.int32)
    segment_ids = np.array([[0, 0, 0, 1, 1], [0, 1, 1, 0, 0]], np.int32)
    words, positions, segments = (_normal(random, rows, _HIDDEN) for rows in (20, 8, 2))
    gamma, beta = _normal(random, 2, _HIDDEN)
    total = words[ids] + positions[:_SEQUENCE] + segments[segment_ids]
    tables = {"words": words, "positions": positions, "segments": segments}
    return _probe(
        """y, lengths = com.microsoft.EmbedLayerNormalization <epsilon = 1e-12>
            (ids, segment_ids, words, positions, segments, gamma, beta, mask)""",
        inputs={"ids": ids, "segment_ids": segment_ids, "mask": _MASK.copy()},
        weights={**tables, "gamma": gamma, "beta": beta},
        expected={
            "y": _normalized(total, 1e-12) * gamma + beta,
            "lengths": _MASK.sum(1, dtype=np.int32),
        },
    )


def _attention(random: Random) -> WatchedOperator:
    heads, size = 2, _HIDDEN // 2
    x, bias = _normal(random, *_STATES), _normal(random, 3 * _HIDDEN)
    weight = _normal(random, _HIDDEN, 3 * _HIDDEN) / 4
    projected = (x @ weight + bias).reshape(_BATCH, _SEQUENCE, 3, heads, size)
    query, key, value = projected.transpose(2, 0, 3, 1, 4)
    shares = np.exp(query @ key.swapaxes(2, 3) / math.sqrt(size)) * _MASK[:, None, None, :]
    mixed = shares / shares.sum(-1, keepdims=True) @ value
    return _probe(
        "y = com.microsoft.Attention <num_heads = 2> (x, weight, bias, mask)",
        inputs={"x": x, "mask": _MASK.copy()},
        weights={"weight": weight, "bias": bias},
        expected={"y": mixed.swapaxes(1, 2).reshape(_STATES)},
    )


def _fast_gelu(random: Random) -> WatchedOperator:
    x, bias = _where_the_gelus_differ(random), _normal(random, _HIDDEN) / 10
    z = (x + bias).astype(np.float64)
    return _probe(
        "y = com.microsoft.FastGelu (x, bias)",
        inputs={"x": x},
        weights={"bias": bias},
        expected={"y": z / 2 * (1 + np.tanh(math.sqrt(2 / math.pi) * (z + 0.044715 * z**3)))},
    )


def _bias_gelu(random: Random) -> WatchedOperator:
    x, bias = _where_the_gelus_differ(random), _normal(random, _HIDDEN) / 10
    return _probe(
        "y = com.microsoft.BiasGelu (x, bias)",
        inputs={"x": x},
        weights={"bias": bias},
        expected={"y": _gelu(x + bias)},
    )


def _fused_gelu(random: Random) -> WatchedOperator:
    x = _where_the_gelus_differ(random)
    return _probe("y = com.microsoft.Gelu (x)", inputs={"x": x}, expected={"y": _gelu(x)})


def _standard_gelu(random: Random) -> WatchedOperator:
    x = _where_the_gelus_differ(random)
    return _probe("y = Gelu (x)", inputs={"x": x}, expected={"y": _gelu(x)}, opset=20)


def _layer_normalization(random: Random) -> WatchedOperator:
    x = _normal(random, *_STATES) + 1
    gamma, beta = _normal(random, 2, _HIDDEN)
    return _probe(
        "y = LayerNormalization <axis = -1, epsilon = 1e-5> (x, gamma, beta)",
        inputs={"x": x},
        weights={"gamma": gamma, "beta": beta},
        expected={"y": _normalized(x, 1e-5) * gamma + beta},
    )


def _non_zero(random: Random) -> WatchedOperator:
    x = np.array([[0, 1, 1, 0, 1], [1, 0, 0, 1, 0]], bool)
    probe = _probe("y = NonZero (x)", inputs={"x": x}, expected={"y": np.argwhere(x).T.copy()})
    _free(probe, 1)
    return probe


def _one_hot(random: Random) -> WatchedOperator:
    indices = random.integers(0, 4, _MASK.shape)
    return _probe(
        "y = OneHot <axis = -1> (indices, depth, values)",
        inputs={"indices": indices},
        weights={"depth": np.array(4, np.int64), "values": np.array([0, 1], np.float32)},
        expected={"y": np.eye(4)[indices]},
    )


def _constant_of_shape(random: Random) -> WatchedOperator:
    probe = _probe(
        "y = ConstantOfShape <value = float[1] {1.5}> (shape)",
        inputs={"shape": np.array([2, 5], np.int64)},
        expected={"y": np.full((2, 5), 1.5)},
    )
    _free(probe, 0, 1)
    return probe


def _einsum(random: Random) -> WatchedOperator:
    query, key = _normal(random, _BATCH, 3, 2, 8), _normal(random, _BATCH, _SEQUENCE, 2, 8)
    return _probe(
        'y = Einsum <equation = "bqhd,bkhd->bhqk"> (query, key)',
        inputs={"query": query, "key": key},
        expected={"y": query.transpose(0, 2, 1, 3) @ key.transpose(0, 2, 3, 1)},
    )


def _if(random: Random) -> WatchedOperator:
    a, b = _normal(random, 2, 2, 4)
    return _probe(
        """y = If (condition) <
            then_branch = add () => (float[2, 4] sum) { sum = Add (a, b) },
            else_branch = subtract () => (float[2, 4] difference) { difference = Sub (a, b) }>""",
        inputs={"condition": np.array(False), "a": a, "b": b},
        expected={"y": a - b},
    )


def _loop(random: Random) -> WatchedOperator:
    start, factor = _normal(random, 2, 2, 4)
    return _probe(
        """y = Loop (count, condition, start) <
            body = step (int64 index, bool going, float[2, 4] state)
                => (bool still_going, float[2, 4] next) {
                still_going = Identity (going)
                next = Mul (state, factor)
            }>""",
        inputs={"count": np.array(3, np.int64), "start": start, "factor": factor},
        weights={"condition": np.array(True)},
        expected={"y": start * factor**3},
    )


def _probe(
    node_text: str,
    *,
    inputs: Arrays,
    expected: Arrays,
    weights: Arrays | None = None,
    opset: int = 17,
) -> WatchedOperator:
    expected = {
        name: array.astype(np.float32) if array.dtype.kind == "f" else array
        for name, array in expected.items()
    }
    model = parse_model(f"g () => () {{ {node_text} }}", opset, **(weights or {}))
    model.graph.input.extend(_declared(inputs))
    model.graph.output.extend(_declared(expected))
    (node,) = model.graph.node
    model.graph.name = node.name = node.op_type
    return WatchedOperator(node.domain or "ai.onnx", node.op_type, model, inputs, expected)


def _declared(arrays: Arrays) -> list[onnx.ValueInfoProto]:
    return [
        onnx.helper.make_tensor_value_info(
            name, onnx.helper.np_dtype_to_tensor_dtype(array.dtype), array.shape
        )
        for name, array in arrays.items()
    ]


def _free(probe: WatchedOperator, *axes: int) -> None:
    """Sizes of the output that follow from the values of the input."""
    for axis in axes:
        probe.model.graph.output[0].type.tensor_type.shape.dim[axis].dim_param = f"size{axis}"


def _normal(random: Random, *shape: int) -> np.ndarray:
    return random.standard_normal(shape, np.float32)


def _where_the_gelus_differ(random: Random) -> np.ndarray:
    """They part most near -2.7, where both are small, so no tolerance hides the gap."""
    return random.uniform(-4, 0.5, _STATES).astype(np.float32)


def _gelu(x: np.ndarray) -> np.ndarray:
    return np.asarray(x / 2 * (1 + np.vectorize(math.erf)(x / math.sqrt(2))))


def _normalized(x: np.ndarray, epsilon: float) -> np.ndarray:
    return np.asarray((x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + epsilon))
