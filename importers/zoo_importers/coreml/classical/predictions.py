"""From a predictor's scores to its outputs: probabilities, a label or a value."""

import math

import numpy as np
import onnx_ir as ir

from zoo_importers.coreml.classical.stage import DOUBLE, INT64, STRING, Stage, typed
from zoo_importers.coreml.features import Values, kind_of


def classes_of(stage: Stage) -> list[int] | list[str]:
    classes = list(stage.chosen(stage.parameters, "ClassLabels").vector)
    stage.require(len(classes) > 1, "it has fewer than two classes")
    return classes


def classified(
    stage: Stage, probabilities: ir.Value | None, ranks: ir.Value | None = None
) -> Values:
    """The label is the first class with the highest rank, by default its probability."""
    op, description, classes = stage.op, stage.spec.description, classes_of(stage)
    best = op.ArgMax(probabilities if ranks is None else ranks, axis=1, keepdims=0)
    if isinstance(classes[0], str):
        encoded = np.array([str(name).encode() for name in classes], object)
        dtype, table = (
            STRING,
            op.Constant(value=ir.StringTensor(encoded, shape=ir.Shape([len(classes)]))),
        )
    else:
        dtype, table = INT64, op.constant(classes)
    outputs = {description.predictedFeatureName: typed(op.Gather(table, best), dtype)}
    tables = (each.name for each in description.output if kind_of(each) == "dictionaryType")
    name = description.predictedProbabilitiesName or next(tables, None)
    if probabilities is not None and name:
        rounded = op.Cast(probabilities, to=ir.DataType.FLOAT)
        outputs[name] = typed(rounded, ir.DataType.FLOAT, len(classes))
    return outputs


def with_complement(stage: Stage, second: ir.Value) -> ir.Value:
    """The probabilities of two classes, from that of the second."""
    return stage.side_by_side([stage.op.Sub(stage.number(1), second), second])


def against_reference(stage: Stage, scores: ir.Value) -> ir.Value:
    """The probabilities where the first class has no score of its own, and counts as zero."""
    return stage.op.Softmax(stage.op.Pad(scores, stage.op.constant([0, 1, 0, 0])), axis=1)


def normal_distribution(stage: Stage, scores: ir.Value) -> ir.Value:
    op = stage.op
    # onnxruntime has no Erf for doubles.
    scaled = op.Cast(op.Div(scores, stage.number(math.sqrt(2))), to=ir.DataType.FLOAT)
    return op.Mul(op.Add(op.Cast(op.Erf(scaled), to=DOUBLE), stage.number(1)), stage.number(0.5))
