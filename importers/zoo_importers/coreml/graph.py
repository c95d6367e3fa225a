"""A whole model as one ONNX graph, with the names of its features."""

import onnx_ir as ir
from onnx_ir.passes.common import RemoveUnusedNodesPass

from zoo.graph import Builder, build_model, infer_shapes
from zoo.plugin import Graph, ValueRange, ZooError
from zoo_importers._usage.config import Config
from zoo_importers._usage.value_ranges import value_ranges
from zoo_importers.coreml.classical.conversion import declare_inputs
from zoo_importers.coreml.dispatch import convert_any
from zoo_importers.coreml.features import Message, Values, kind_of
from zoo_importers.coreml.program.constants import WeightFiles
from zoo_importers.coreml.suppression import declared_inputs, threshold_names

_OPSET = 17


def build_graph(spec: Message, weights: WeightFiles, config: Config) -> Graph:
    op, signature = Builder(), declare_inputs(spec)
    signature.inputs.update({str(value.name): value for value in declared_inputs(spec)})
    computed = convert_any(op, spec, dict(signature.inputs), weights)
    outputs = _outputs(op, spec, computed, signature.inputs)
    model = build_model(
        op.nodes,
        list(signature.inputs.values()),
        outputs,
        opsets={"": _OPSET} | _other_opsets(op),
        initializers=op.initializers,
    )
    RemoveUnusedNodesPass()(model)
    if any(value.dtype is None or value.shape is None for value in outputs):
        infer_shapes(model)
    images = (each.name for each in spec.description.input if kind_of(each) == "imageType")
    values = value_ranges(model, config) | dict.fromkeys(images, ValueRange(0, 255))
    values |= dict.fromkeys(threshold_names(spec), ValueRange(0, 1))
    return Graph(model=model, dims=signature.dims, values=values)


def _other_opsets(op: Builder) -> dict[str, int]:
    return {"ai.onnx.ml": 3} if any(node.domain == "ai.onnx.ml" for node in op.nodes) else {}


def _outputs(op: Builder, spec: Message, computed: Values, inputs: Values) -> list[ir.Value]:
    """In the order of the description."""
    described = [feature.name for feature in spec.description.output]
    if missing := [name for name in described if name not in computed]:
        raise ZooError(
            f"nothing in the model computes its output {', '.join(missing)}",
            "copy or convert the model again",
        )
    outputs = []
    for name in dict.fromkeys([*described, *computed]):
        value = computed[name]
        output = op.Identity(value)
        # A state or a pipeline writes over an input, and a graph has each name once.
        output.name = f"{name}_out" if name in inputs else name
        output.type, output.shape = value.type, value.shape
        outputs.append(output)
    return outputs
