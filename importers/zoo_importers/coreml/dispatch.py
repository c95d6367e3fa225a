"""Hands a model, or one stage of a pipeline, to the converter for its type."""

from functools import partial

from zoo.graph import Builder
from zoo_importers.coreml import suppression
from zoo_importers.coreml.classical import conversion as classical
from zoo_importers.coreml.features import Message, Values
from zoo_importers.coreml.networks import conversion as networks
from zoo_importers.coreml.program import conversion as program
from zoo_importers.coreml.program.constants import WeightFiles
from zoo_importers.coreml.specs import type_of


def convert_any(
    op: Builder, spec: Message, inputs: Values, weights: WeightFiles | None = None
) -> Values:
    if type_of(spec) == "mlProgram":
        return program.convert(op, spec, inputs, weights or {})
    if type_of(spec) == suppression.MODEL_TYPE:
        with op.scope(suppression.MODEL_TYPE):
            return suppression.convert(op, spec, inputs)
    stages = partial(convert_any, weights=weights)
    if type_of(spec).startswith("neuralNetwork"):
        return networks.convert(op, spec, inputs, stages)
    return classical.convert(op, spec, inputs, stages)


def unsupported_any(spec: Message) -> list[str]:
    if type_of(spec) == "mlProgram":
        return program.unsupported(spec)
    if type_of(spec) == suppression.MODEL_TYPE:
        return suppression.unsupported(spec)
    if type_of(spec).startswith("neuralNetwork"):
        return networks.unsupported(spec, unsupported_any)
    return classical.unsupported(spec, unsupported_any)
