"""Core ML specifications of tabular models, and what their conversions compute."""

import numpy as np
import onnx
import onnx_ir as ir
import onnxruntime
from google.protobuf.json_format import ParseDict

from zoo_importers.coreml.classical.conversion import declare_inputs
from zoo_importers.coreml.dispatch import convert_any, unsupported_any
from zoo_plugins._coreml.library import coremltools
from zoo_plugins._graphs.builder import Builder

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
    spec, op = message(described), Builder()
    assert unsupported_any(spec) == []
    declared = declare_inputs(spec).inputs
    outputs = convert_any(op, spec, dict(declared))
    graph = ir.Graph(
        list(declared.values()),
        list(outputs.values()),
        nodes=op.nodes,
        initializers=op.tape.initializers,
        opset_imports={"": 17, "ai.onnx.ml": 3},
        name="table",
    )
    proto = ir.to_proto(ir.Model(graph, ir_version=8))
    onnx.checker.check_model(proto, full_check=True)
    session = onnxruntime.InferenceSession(proto.SerializeToString())
    feed = {name: np.array(inputs[name], value.dtype.numpy()) for name, value in declared.items()}
    return dict(zip(outputs, session.run(None, feed), strict=True))


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def shares(x):
    return x / x.sum(1, keepdims=True)
