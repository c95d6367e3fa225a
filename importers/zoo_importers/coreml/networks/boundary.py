"""From a model's input features to its first blobs, and from its last blobs to its outputs."""

import math

import numpy as np
import onnx_ir as ir
from onnx_ir import Value

from zoo.plugin import ZooError
from zoo_importers.coreml.features import Message, element_type, enum_name, kind_of, sizes_of
from zoo_importers.coreml.networks.network import Network, choice, fixed_size, rank, shape

_BIASES = {"RGB": ("red", "green", "blue"), "BGR": ("blue", "green", "red")}


def has_five_axes(network: Message) -> bool:
    """Whether every blob is [sequence, batch, C, H, W]."""
    return choice(network, "arrayInputShapeMapping") == "RANK5_ARRAY_MAPPING"


def input_blob(net: Network, network: Message, feature: Message, value: Value) -> tuple[Value, int]:
    """The blob, and its rank in Core ML: one more where it lacks a sequence axis of 1."""
    x = net.floats(value)
    if kind_of(feature) == "imageType":
        is_five = choice(network, "imageInputShapeMapping") == "RANK5_IMAGE_MAPPING"
        return _preprocessed(net, network, feature, x), 5 if is_five else 4
    if not has_five_axes(network):
        return x, rank(x)
    if kind_of(feature) != "multiArrayType":
        x = net.unsqueeze(x, 1, 2, 3)
    elif len(sizes_of(feature)) == 1:
        x = net.unsqueeze(x, -2, -1)
    elif len(sizes_of(feature)) not in (3, 5):
        raise ZooError(f"it has {rank(x)} axes, and the five-axis layout takes 1 or 3")
    return net.unsqueeze(x, 0) if rank(x) == 3 else x, 5


def output_feature(net: Network, network: Message, feature: Message, blob: Value) -> Value:
    if kind_of(feature) == "imageType":
        blob = blob if rank(blob) == 4 else net.reshape(blob, [-1, *net.sizes(blob, -3)])
    elif kind_of(feature) != "multiArrayType":
        blob = net.reshape(blob, [-1])
    elif has_five_axes(network):
        blob = _without_added_axes(net, feature, blob)
    return net.Cast(blob, to=dtype) if (dtype := _output_type(feature)) != blob.dtype else blob


def predictions(net: Network, network: Message, blob: Value) -> tuple[Value, Value]:
    """A classifier's probabilities [batch, classes], and its labels [batch]."""
    texts, numbers = network.stringClassLabels.vector, network.int64ClassLabels.vector
    classes, known = len(texts or numbers), [size for size in shape(blob) if size is not None]
    if not classes or (len(known) == rank(blob) and math.prod(known) % classes):
        raise ZooError(f"there are {classes} labels for scores of the shape {shape(blob)}")
    if texts:
        tensor = ir.StringTensor([text.encode() for text in texts], shape=ir.Shape([classes]))
        labels = net.Constant(value=tensor)
    else:
        labels = net.ints(numbers)
    probabilities = net.reshape(blob, [-1, classes])
    return probabilities, net.Gather(labels, net.ArgMax(probabilities, axis=1, keepdims=0))


def _output_type(feature: Message) -> ir.DataType:
    # The builder of coremltools can leave the type of an output unsaid.
    untyped = kind_of(feature) == "multiArrayType" and not feature.type.multiArrayType.dataType
    return ir.DataType.FLOAT if untyped else element_type(feature)


def _without_added_axes(net: Network, feature: Message, blob: Value) -> Value:
    """The declared shape, after the sequence and batch axes where those are not 1."""
    declared = list(feature.type.multiArrayType.shape)
    if len(declared) == 5:
        return blob if rank(blob) == 5 else net.unsqueeze(blob, 0)
    while rank(blob) > 3 and shape(blob)[0] == 1:
        blob = net.squeeze(blob, 0)
    inner = shape(blob)[-3:]
    if len(declared) == 1 and inner[1:] == [1, 1]:
        return net.squeeze(blob, -2, -1)
    if declared and math.prod(size or 0 for size in inner) == math.prod(declared):
        return net.reshape(blob, [*net.sizes(blob, 0, -3), *declared])
    return blob


def _preprocessed(net: Network, network: Message, feature: Message, x: Value) -> Value:
    for step in network.preprocessing:
        # The first converters left the name out.
        if step.featureName not in (feature.name, ""):
            continue
        if step.HasField("meanImage"):
            sizes = [fixed_size(x, axis) for axis in (1, 2, 3)]
            mean = np.array(step.meanImage.meanImage, np.float32).reshape(sizes)
            x = net.Sub(x, net.weight(mean))
        elif step.HasField("scaler"):
            colours = _BIASES.get(enum_name(feature.type.imageType, "colorSpace"), ("gray",))
            biases = [getattr(step.scaler, f"{colour}Bias") for colour in colours]
            x = net.affine(x, step.scaler.channelScale or 1)
            if any(biases):
                x = net.Add(x, net.constant(np.reshape(biases, (-1, 1, 1))))
    return x
