"""Core ML specifications of tabular models, and what their conversions compute."""

import numpy as np
import onnx
import onnx_ir as ir
import onnxruntime
from google.protobuf.json_format import ParseDict

from zoo_coreml.library import coremltools
from zoo_importers._usage.config import Config
from zoo_importers.coreml.dispatch import unsupported_any
from zoo_importers.coreml.graph import build_graph

DOUBLE, INTEGER, TEXT = {"doubleType": {}}, {"int64Type": {}}, {"stringType": {}}
BY_TEXT = {"dictionaryType": {"stringKeyType": {}}}
BY_INTEGER = {"dictionaryType": {"int64KeyType": {}}}


def array(*shape, dtype="DOUBLE"):
    return {"multiArrayType": {"shape": list(shape), "dataType": dtype}}


def model(kind, inputs, outputs, **parameters):
    """A model as protobuf's JSON. A classifier's outputs are its label, then its probabilities."""
    description = {
        side: [{"name": name, "type": type_} for name, type_ in features.items()]
        for side, features in (("input", inputs), ("output", outputs))
    }
    if kind.endswith(("Classifier", "Regressor")):
        description |= zip(
            ("predictedFeatureName", "predictedProbabilitiesName"), outputs, strict=False
        )
    return {"specificationVersion": 4, "description": description, kind: parameters}


def classifier(kind, inputs, classes, **parameters):
    outputs = {"label": TEXT, "p": BY_TEXT}
    return model(kind, inputs, outputs, stringClassLabels={"vector": list(classes)}, **parameters)


def message(described):
    return ParseDict(described, coremltools().proto.Model_pb2.Model())


def run(described, inputs):
    spec = message(described)
    assert unsupported_any(spec) == []
    converted = build_graph(spec, {}, Config()).model
    proto = ir.to_proto(converted)
    onnx.checker.check_model(proto, full_check=True)
    session = onnxruntime.InferenceSession(proto.SerializeToString())
    graph = converted.graph
    feed = {value.name: np.array(inputs[value.name], value.dtype.numpy()) for value in graph.inputs}
    return dict(zip((value.name for value in graph.outputs), session.run(None, feed), strict=True))


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def shares(x):
    return x / x.sum(1, keepdims=True)
