"""A neural network, layer by layer."""

import inspect
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import onnx
from onnx_ir import Value

from zoo.graph import Builder
from zoo.plugin import ZooError
from zoo_importers.coreml.features import Message, Values
from zoo_importers.coreml.networks import (
    boundary,
    control,
    dense,
    elementwise,
    images,
    indexing,
    normalization,
    recurrent,
    reductions,
    shaping,
    windows,
)
from zoo_importers.coreml.networks.blobs import Blobs
from zoo_importers.coreml.networks.network import Layer, Network, rank
from zoo_importers.coreml.specs import body_of

LAYERS: dict[str, Layer] = {
    **dense.LAYERS,
    **elementwise.LAYERS,
    **images.LAYERS,
    **indexing.LAYERS,
    **normalization.LAYERS,
    **recurrent.LAYERS,
    **reductions.LAYERS,
    **shaping.LAYERS,
    **windows.LAYERS,
}
SUPPORTED = {*LAYERS, *control.LAYERS}
# These count axes from the end and keep the rank, so a leading axis of 1 makes no difference.
_NEED_NO_SEQUENCE = {
    *elementwise.LAYERS,
    *(images.LAYERS.keys() - {"reshape", "permute"}),
    *("convolution", "pooling", "innerProduct", "embedding", "dot", "reduce", "slice", "split"),
    *("batchnorm", "mvn", "l2normalize", "lrn", "softmax"),
}
_HINT = "check the model in Xcode; where it runs there, convert its source to an ML Program"


def convert(
    op: Builder, spec: Message, inputs: Values, convert_any: Callable[..., Values]
) -> Values:
    network, net = body_of(spec), Network(op)
    blobs = Blobs(net)
    for feature in spec.description.input:
        with _blaming(f"the input {feature.name}"):
            value, full_rank = boundary.input_blob(net, network, feature, inputs[feature.name])
            blobs.put(feature.name, value, short=rank(value) < full_rank)
    _convert_layers(network, blobs)
    outputs = {}
    if spec.HasField("neuralNetworkClassifier"):
        with _blaming("the classifier"):
            outputs = _predictions(net, spec, blobs)
    for feature in spec.description.output:
        if feature.name not in outputs:
            with _blaming(f"the output {feature.name}"):
                blob = blobs.get(feature.name, short=boundary.has_five_axes(network))
                outputs[feature.name] = boundary.output_feature(net, network, feature, blob)
    return {f.name: outputs[f.name] for f in spec.description.output}


def unsupported(spec: Message, unsupported_any: Callable[[Message], list[str]]) -> list[str]:
    return sorted(set(_unsupported_layers(body_of(spec))))


def _unsupported_layers(network: Message) -> Iterator[str]:
    for layer in network.layers:
        kind = _kind(layer)
        if kind == "custom":
            yield f"custom layer {layer.custom.className}"
        elif kind not in SUPPORTED:
            yield kind
        for inner in control.inner_networks(layer):
            yield from _unsupported_layers(inner)


def _convert_layers(network: Message, blobs: Blobs) -> None:
    for layer in network.layers:
        kind = _kind(layer)
        with _blaming(f"the layer {layer.name} ({kind})"), blobs.net.scope(layer.name or "layer"):
            if kind in control.LAYERS:
                operands = [blobs.get(name) for name in layer.input]
                control.LAYERS[kind](blobs, getattr(layer, kind), _convert_layers, operands)
            else:
                _convert_layer(blobs.net, layer, blobs)


def _convert_layer(net: Network, layer: Message, blobs: Blobs) -> None:
    kind = _kind(layer)
    params = getattr(layer, kind)
    indifferent = kind in _NEED_NO_SEQUENCE or (kind == "concat" and not params.sequenceConcat)
    short = indifferent and blobs.short.issuperset(layer.input)
    operands = [blobs.get(name, short) for name in layer.input]
    try:
        inspect.signature(LAYERS[kind]).bind(net, params, *operands)
    except TypeError:
        raise ZooError(f"it cannot take {len(operands)} inputs") from None
    made = LAYERS[kind](net, params, *operands)
    results: Sequence[Value] = [made] if isinstance(made, Value) else made
    if len(layer.output) > len(results):
        raise ZooError(f"it names {len(layer.output)} outputs, and has {len(results)}")
    for name, value in zip(layer.output, results, strict=False):
        blobs.put(name, value if rank(value) else net.unsqueeze(value, 0), short)


def _predictions(net: Network, spec: Message, blobs: Blobs) -> Values:
    network, names = spec.neuralNetworkClassifier, spec.description
    scores = network.labelProbabilityLayerName or names.predictedProbabilitiesName
    if not network.labelProbabilityLayerName and scores not in blobs.values:
        scores = network.layers[-1].output[0]
    probabilities, labels = boundary.predictions(net, network, blobs.get(scores, short=True))
    return {names.predictedProbabilitiesName: probabilities, names.predictedFeatureName: labels}


def _kind(layer: Message) -> str:
    return layer.WhichOneof("layer") or f"layer {layer.name} of an unknown kind"


@contextmanager
def _blaming(part: str) -> Iterator[None]:
    """Say which part of the model an error is about."""
    try:
        yield
    except ZooError as error:
        raise ZooError(f"{part} cannot be converted: {error.message}", _HINT) from error
    except (
        ArithmeticError,
        LookupError,
        ValueError,
        onnx.checker.ValidationError,
        onnx.shape_inference.InferenceError,
    ) as error:
        # A list of the wrong length, or shapes that do not fit.
        raise ZooError(f"{part} is malformed: {error}", _HINT) from error
