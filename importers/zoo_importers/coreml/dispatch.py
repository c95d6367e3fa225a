"""Hands a model, or one stage of a pipeline, to the converter for its type."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import TypeAlias

import onnx_ir as ir

from zoo_importers.coreml.classical import conversion as classical
from zoo_importers.coreml.features import Message
from zoo_importers.coreml.networks import conversion as networks
from zoo_importers.coreml.program import conversion as program
from zoo_importers.coreml.program.constants import WeightFiles
from zoo_plugins._graphs.builder import Builder

Values: TypeAlias = dict[str, ir.Value]
ConvertAny: TypeAlias = Callable[[Builder, Message, Values], Values]


def type_of(spec: Message) -> str:
    return str(spec.WhichOneof("Type"))


def convert_any(
    op: Builder, spec: Message, inputs: Values, weights: WeightFiles | None = None
) -> Values:
    if type_of(spec) == "mlProgram":
        return program.convert(op, spec, inputs, weights or {})
    stages = partial(convert_any, weights=weights)
    if type_of(spec).startswith("neuralNetwork"):
        return networks.convert(op, spec, inputs, stages)
    return classical.convert(op, spec, inputs, stages)


def unsupported_any(spec: Message) -> list[str]:
    if type_of(spec) == "mlProgram":
        return program.unsupported(spec)
    if type_of(spec).startswith("neuralNetwork"):
        return networks.unsupported(spec, unsupported_any)
    return classical.unsupported(spec, unsupported_any)


def stages_of(spec: Message) -> Iterator[Message]:
    """The models that do the work, in order: the model itself unless it is a pipeline."""
    if not type_of(spec).startswith("pipeline"):
        yield spec
        return
    body = getattr(spec, type_of(spec))
    for stage in getattr(body, "pipeline", body).models:
        yield from stages_of(stage)
