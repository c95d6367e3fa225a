"""Whole networks, their inputs and outputs, and those that are refused."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from support.command_line import zoo
from support.coreml_networks import assert_close, converted, network, noise, one_layer, run, stored
from zoo.plugin import ZooError
from zoo_importers.coreml.networks.conversion import unsupported

PIXELS = np.random.default_rng(0).integers(256, size=(1, 3, 4, 5)).astype(np.float32)


def picture_network(five_axes=True, **options):
    builder = network({"image": PIXELS[0]}, five_axes=five_axes, **options)
    builder.add_activation("same", "LINEAR", "image", "pixels", [1, 0])
    return builder


@pytest.mark.parametrize("bgr", [False, True])
@pytest.mark.parametrize("mapping", ["RANK5_IMAGE_MAPPING", "RANK4_IMAGE_MAPPING"])
def test_an_image_is_scaled_and_has_the_rank_of_its_mapping(bgr, mapping):
    builder = picture_network(five_axes=False)
    biases = {"red_bias": 1, "green_bias": 2, "blue_bias": 3}
    builder.set_pre_processing_parameters(["image"], is_bgr=bgr, image_scale=0.5, **biases)
    builder.nn_spec.imageInputShapeMapping = mapping
    builder.add_reduce_sum("sum", "pixels", "y", axes=[2], keepdims=False)
    blob = PIXELS / 2 + np.reshape([3, 2, 1] if bgr else [1, 2, 3], (3, 1, 1))
    expected = (blob[None] if "5" in mapping else blob).sum(2)
    assert_close(run(builder.spec, {"image": PIXELS})[0], expected)


def test_a_mean_image_is_subtracted_and_an_image_comes_out():
    builder, mean = picture_network(), noise(3, 4, 5)
    builder.set_pre_processing_parameters(["image"])
    builder.nn_spec.preprocessing.add(featureName="image", meanImage={"meanImage": mean.ravel()})
    builder.add_permute("turn", (0, 1, 3, 2), "pixels", "y")
    builder.spec.description.output[0].type.imageType.colorSpace = "RGB"
    assert_close(run(builder.spec, {"image": PIXELS})[0], (PIXELS - mean).swapaxes(2, 3))


@pytest.mark.parametrize("labels", [["cat", "dög", "eel"], [7, -1, 40]])
def test_a_classifier_gives_probabilities_and_a_label(labels):
    builder = picture_network(mode="classifier")
    builder.set_pre_processing_parameters(["image"], image_scale=0.01)
    builder.add_reduce("mean", "pixels", "means", "HW", "avg")
    builder.add_softmax("softmax", "means", "scores")
    builder.set_class_labels(labels)
    probabilities, label = run(builder.spec, {"image": PIXELS})
    expected = torch.tensor(PIXELS / 100).mean((2, 3)).softmax(1)
    assert_close(probabilities, expected)
    assert label.tolist() == [labels[expected.argmax()]]


def test_a_five_axis_regressor_keeps_its_declared_shapes():
    x, w = noise(3), noise(2, 3)
    builder = network({"x": x}, five_axes=True, mode="regressor")
    builder.spec.description.output[0].type.multiArrayType.shape.append(2)
    builder.add_inner_product("dense", w, None, 3, 2, False, "x", "y")
    assert_close(run(builder.spec, {"x": x})[0], w @ x)


def test_a_five_axis_image_network_is_not_reshaped():
    x, kernel = noise(2, 5, 5), noise(3, 2, 3, 3)
    sizes = {"outputChannels": 3, "kernelChannels": 2}
    builder, inputs = one_layer("convolution", [x], five_axes=True, **sizes, weights=stored(kernel))
    assert_close(run(builder.spec, inputs)[0], F.conv2d(torch.tensor(x), torch.tensor(kernel)))
    assert "Reshape" not in {node.op_type for node in converted(builder.spec).graph.node}


def test_mnist_names_each_digit(corpus):
    folder = corpus / "coreml/mnist"
    zoo("import", folder / "MNIST.mlmodel", "--name", "digits")
    for name, digit in {"two": "2", "three": "3", "four": "4", "eight": "8"}.items():
        answer = zoo("run", "digits", "--image", folder / f"{name}.png", "--json")
        assert answer.json["result"][0]["label"] == digit


def test_unsupported_layers_are_listed_at_once_and_custom_ones_by_class():
    builder, _ = one_layer("custom", [noise(2)], className="Swish")
    builder.nn_spec.layers.add(branch={"ifBranch": {"layers": [{"randomNormalLike": {}}]}})
    builder.nn_spec.layers.add(copy={})
    assert unsupported(builder.spec, None) == ["custom layer Swish", "randomNormalLike"]


DENSE = {"inputChannels": 3, "outputChannels": 2}


@pytest.mark.parametrize(
    ("kind", "count", "params", "message"),
    [
        ("innerProduct", 1, {**DENSE, "weights": stored(noise(5))}, "5 weights"),
        ("innerProduct", 2, DENSE, "2 inputs"),
        ("gelu", 1, {"mode": 9}, "mode has the unknown value 9"),
        ("reshapeStatic", 1, {"targetShape": [7]}, "reshapes"),
        ("softmax", 1, {}, "no axis -3"),
        ("transpose", 1, {"axes": [0, 0]}, "malformed"),
        ("scatterND", 3, {"mode": "SCATTER_MAX"}, "SCATTER_MAX"),
    ],
)
def test_a_wrong_layer_is_refused_by_name(kind, count, params, message):
    builder, _ = one_layer(kind, [noise(2, 3)] * count, **params)
    with pytest.raises(ZooError, match=rf"the layer it \({kind}\).*{message}"):
        converted(builder.spec)
