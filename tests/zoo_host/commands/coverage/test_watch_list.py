import numpy as np
import onnx
import pytest

from support.lowered import lower
from support.single_nodes import assert_same, on_onnxruntime, on_reference
from zoo._probes.watch_list import watch_list

PROBES = {f"{probe.domain}.{probe.op_type}": probe for probe in watch_list()}
each_probe = pytest.mark.parametrize("probe", PROBES.values(), ids=PROBES)


def test_the_watched_operators():
    fused = "SkipLayerNormalization EmbedLayerNormalization Attention FastGelu BiasGelu Gelu"
    standard = "LayerNormalization Gelu NonZero OneHot ConstantOfShape Einsum If Loop"
    assert list(PROBES) == [f"com.microsoft.{name}" for name in fused.split()] + [
        f"ai.onnx.{name}" for name in standard.split()
    ]


@each_probe
def test_a_probe_is_one_valid_node_that_reads_graph_inputs(probe):
    onnx.checker.check_model(probe.model, full_check=True)
    (node,) = probe.model.graph.node
    assert node.op_type == probe.op_type
    assert node.input[0] in probe.inputs


@each_probe
def test_onnxruntime_gives_the_expected_values(probe):
    assert_same(on_onnxruntime(probe.model, probe.inputs), probe.expected)


@each_probe
def test_the_reference_gives_the_expected_values(probe):
    assert_same(on_reference(lower(probe.model)[0], probe.inputs), probe.expected)


def test_the_other_gelu_would_be_noticed():
    exact = PROBES["com.microsoft.BiasGelu"]
    wrong = on_onnxruntime(PROBES["com.microsoft.FastGelu"].model, exact.inputs)["y"]
    assert np.abs(wrong - exact.expected["y"]).max() > 1e-3 * np.abs(wrong).max()


def test_a_dropped_mask_would_be_noticed():
    probe = PROBES["com.microsoft.Attention"]
    unmasked = {**probe.inputs, "mask": np.ones_like(probe.inputs["mask"])}
    assert np.abs(on_onnxruntime(probe.model, unmasked)["y"] - probe.expected["y"]).max() > 0.1
