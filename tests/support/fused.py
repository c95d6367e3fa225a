"""Applying the fusions, and holding the result to the graph that they were given."""

import pkgutil
from collections import Counter

import numpy as np
import onnx
import onnx_ir as ir

from support import weights
from support.graphs import parse, run
from zoo_plugins.passes import fusion, lowering

FUSIONS = [spec.name for spec in fusion.SPECS if spec.kind == "fuse" and spec.precedes_rounding]
LOWERINGS = [spec.name for spec in lowering.SPECS]
SIZES = {"B": 3, "S": 5, "T": 7}

_TARGETS = {spec.name: spec.target for spec in (*fusion.SPECS, *lowering.SPECS)}


def make_pass(name):
    return pkgutil.resolve_name(_TARGETS[name])()


def rewrite(proto, *names):
    model = ir.from_proto(onnx.ModelProto.FromString(proto.SerializeToString()))
    for name in names:
        make_pass(name)(model)
    return ir.to_proto(model)


def counts(proto):
    return Counter(node.op_type for node in ir.from_proto(proto).graph.all_nodes())


def with_weights(text, opset=17, dtype=np.float32, **shapes):
    """A graph in ONNX's text syntax, with seeded initializers of the given shapes."""
    model = parse(text, opset, domains={"com.microsoft": 1} if "com.microsoft" in text else None)
    random = np.random.default_rng(1)
    arrays = {name: (random.normal(size=shape) / 2).astype(dtype) for name, shape in shapes.items()}
    return weights.with_weights(model, **arrays)


def feed_for(proto, **sizes):
    random, sizes = np.random.default_rng(2), {**SIZES, **sizes}
    feed = {}
    for value in ir.from_proto(proto).graph.inputs:
        array = random.normal(
            size=[d if isinstance(d, int) else sizes[d.value] for d in value.shape]
        )
        is_flag = value.dtype == ir.DataType.BOOL
        feed[value.name] = array > 0 if is_flag else array.astype(value.dtype.numpy())
    return feed


def assert_close(actual, expected, tolerance=2e-5):
    for name, value in expected.items():
        scale = max(1, np.abs(value).max())
        np.testing.assert_allclose(
            actual[name], value, rtol=0, atol=tolerance * scale, equal_nan=False, strict=True
        )


def assert_fuses(proto, *names, feed=None):
    """Fused, and lowered again, the graph gives what onnxruntime computes from the original."""
    fused = rewrite(proto, *names)
    assert counts(fused) != counts(proto)
    for name in names:
        assert_not_fused(fused, name)
    assert (fused.graph.input, fused.graph.output) == (proto.graph.input, proto.graph.output)
    lowered = rewrite(fused, *LOWERINGS, "lower-qkv")
    assert {node.domain for node in lowered.graph.node} == {""}
    for given in [feed] if feed else [feed_for(proto), feed_for(proto, B=1, S=1)]:
        expected = run(proto, given)
        assert_close(run(fused, given), expected)
        assert_close(run(lowered, given), expected)
    return fused


def assert_not_fused(proto, name):
    assert not make_pass(name)(ir.from_proto(proto)).modified


def edited(text, *changes):
    """The text with each (old, new) replaced, where a typo cannot leave it as it was."""
    for old, new in changes:
        assert old in text
        text = text.replace(old, new)
    return text
