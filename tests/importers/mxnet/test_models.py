"""Whole models: the inputs that are inferred for them, and the way through the host."""

import json

import numpy as np
import pytest
from PIL import Image

from support.command_line import zoo
from support.mxnet_files import convert, write_model
from zoo import Zoo
from zoo.plugin import DimRange, TensorInfo, UsageError, ValueRange, ZooError


def write_classifier(folder, cells=1):
    """It scores each colour by its mean, over `cells` windows of 4 x 4 pixels."""
    layers = [
        ("centred", "_minus_scalar", "data", {"scalar": 127.5}),
        ("conv", "Convolution", "centred k", {"kernel": (1, 1), "num_filter": 3, "no_bias": 1}),
        ("pool", "Pooling", "conv", {"kernel": (4, 4), "stride": (4, 4), "pool_type": "avg"}),
        ("fc", "FullyConnected", "pool w", {"num_hidden": 3, "no_bias": 1}),
        ("softmax", "SoftmaxOutput", "fc softmax_label", {}),
    ]
    weights = {"k": np.eye(3).reshape(3, 3, 1, 1), "w": np.repeat(np.eye(3), cells, 1) / 100}
    write_model(folder, layers, weights)


def shapes_of(graph):
    return {value.name: str(value.shape) for value in graph.model.graph.inputs}


def test_a_dense_layer_limits_the_size_of_the_picture(tmp_path):
    write_classifier(tmp_path, cells=4)
    graph = convert(tmp_path).graphs["model"]
    assert shapes_of(graph) == {"data": "[batch,3,height,width]"}
    assert graph.dims == {"height": DimRange(8, 11), "width": DimRange(8, 11)}


def test_a_bundle_or_a_declaration_gives_a_size_that_is_no_square(tmp_path):
    write_classifier(tmp_path, cells=4)
    declared = [TensorInfo("data", "float32", ("n", 3, 16, 4))]
    assert shapes_of(convert(tmp_path, inputs=declared).graphs["model"]) == {"data": "[n,3,16,4]"}
    np.savez(tmp_path / "io.npz", data=np.zeros((1, 3, 4, 16)))
    assert shapes_of(convert(tmp_path).graphs["model"]) == {"data": "[batch,3,4,16]"}


def test_wrong_declarations_are_refused(tmp_path):
    write_classifier(tmp_path)
    with pytest.raises(ZooError, match="at FullyConnected fc"):
        convert(tmp_path, inputs=[TensorInfo("data", "float32", (1, 3, 8, 8))])
    with pytest.raises(UsageError, match="no input called image"):
        convert(tmp_path, inputs=[TensorInfo("image", "float32", (1, 3, 4, 4))])


def test_ids_and_lengths_get_their_ranks_and_values(tmp_path):
    layers = [
        ("words", "Embedding", "data0 w", {"input_dim": 9, "output_dim": 2}),
        ("steps", "_contrib_arange_like", "words", {"axis": 1}),
        ("places", "Embedding", "steps p", {"input_dim": 20, "output_dim": 2}),
        ("sum", "broadcast_add", "words places", {}),
        ("mask", "SequenceMask", "sum data1", {"use_sequence_length": True, "axis": 1}),
    ]
    write_model(tmp_path, layers, {"w": np.ones((9, 2)), "p": np.ones((20, 2))})
    graph = convert(tmp_path).graphs["model"]
    assert shapes_of(graph) == {"data0": "[batch,sequence]", "data1": "[batch]"}
    assert (graph.values["data0"], graph.values["data1"].low) == (ValueRange(0, 8), 1)
    assert graph.dims == {"sequence": DimRange(1, 20)}


def test_a_loss_beside_the_prediction_is_dropped_with_its_label(tmp_path):
    layers = [
        ("guess", "tanh", "data", {}),
        ("error", "elemwise_sub", "guess label", {}),
        ("loss", "MakeLoss", "error", {}),
    ]
    write_model(tmp_path, layers, {}, heads=["guess", "loss"])
    graph = convert(tmp_path).graphs["model"].model.graph
    assert [value.name for value in (*graph.inputs, *graph.outputs)] == ["data", "guess_output"]


def test_no_mean_is_guessed(tmp_path):
    write_classifier(tmp_path)
    symbol = tmp_path / "net-symbol.json"
    assert json.loads(convert(tmp_path).assets["preprocessor_config.json"]) == {"rescale_factor": 1}
    symbol.write_text(symbol.read_text().replace("_minus_scalar", "_mul_scalar"))
    assert convert(tmp_path).assets == {}


def test_a_classifier_imports_by_its_prefix_and_names_the_class(tmp_path):
    write_classifier(tmp_path)
    (tmp_path / "synset.txt").write_text("n00000001 red\r\nn00000002 green\r\nn00000003 blue\r\n")
    Image.new("RGB", (40, 30), "blue").save(tmp_path / "sky.png")
    imported = zoo("import", "net", cwd=tmp_path)
    assert "unverified" in imported.out
    assert "--bundle" in imported.out
    best = zoo("run", "net", "--image", tmp_path / "sky.png", "--json").json["result"][0]
    assert best == {"label": "blue", "score": pytest.approx(1 / (1 + 2 * np.exp(-2.55)), abs=1e-4)}


def test_a_truncated_file_ends_the_command(tmp_path):
    write_classifier(tmp_path)
    params = tmp_path / "net-0000.params"
    params.write_bytes(params.read_bytes()[:70])
    assert "net-0000.params is truncated" in zoo("import", tmp_path, expect=3).err


@pytest.mark.parametrize("source", ["det1/det1", "det2/det2-0001.params", "gluonnlp_bert_tiny"])
def test_published_models_match_their_bundles(corpus, source):
    model = Zoo().import_model(str(corpus / "mxnet" / source))
    assert model.verification.status == "verified"
