"""Core ML neural networks from coremltools' builder, converted and run on onnxruntime."""

import numpy as np
import onnx
import onnx_ir as ir
import onnxruntime

from zoo.graph import Builder
from zoo_coreml.library import coremltools
from zoo_importers.coreml.features import declare_all
from zoo_importers.coreml.networks.conversion import convert


def noise(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(np.float32)


def network(inputs, outputs=("y",), five_axes=False, **options):
    """A builder for inputs of these arrays' shapes."""
    models = coremltools().models
    return models.neural_network.NeuralNetworkBuilder(
        [(name, models.datatypes.Array(*array.shape)) for name, array in inputs.items()],
        [(name, None) for name in outputs],
        disable_rank5_shape_mapping=not five_axes,
        **options,
    )


def converted(spec, **shapes):
    """`shapes` replace those that the inputs declare."""
    op, inputs = Builder(), declare_all(spec.description.input).inputs
    for name, shape in shapes.items():
        inputs[name].shape = ir.Shape(shape)
    outputs = []
    for name, value in convert(op, spec, inputs, None).items():
        outputs.append(output := op.Identity(value))
        output.name, output.type, output.shape = name, value.type, value.shape
    graph = ir.Graph(
        inputs.values(),
        outputs,
        nodes=op.nodes,
        initializers=op.initializers,
        opset_imports={"": 17},
        name="network",
    )
    model = ir.to_proto(ir.Model(graph, ir_version=8))
    onnx.checker.check_model(model, full_check=True)
    return model


def run(spec, inputs, **shapes):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(converted(spec, **shapes).SerializeToString(), options)
    return session.run(None, inputs)


def one_layer(kind, arrays, outputs=("y",), five_axes=False, **params):
    """A builder with one layer, whose fields are given as NeuralNetwork.proto names them."""
    inputs = {f"x{index}": np.asarray(array, np.float32) for index, array in enumerate(arrays)}
    builder = network(inputs or {"unused": noise(1)}, outputs, five_axes)
    builder.nn_spec.layers.add(name="it", input=inputs, output=outputs, **{kind: params})
    return builder, inputs or {"unused": noise(1)}


def stored(array):
    return {"floatValue": np.ravel(array).tolist()}


def assert_close(actual, expected, tolerance=2e-5):
    expected = np.asarray(expected, np.float32)
    assert actual.shape == expected.shape
    np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=tolerance)
