"""Generalised linear models."""

import onnx_ir as ir

from zoo_importers.coreml.classical.predictions import (
    against_reference,
    classes_of,
    classified,
    normal_distribution,
    with_complement,
)
from zoo_importers.coreml.classical.stage import Stage
from zoo_importers.coreml.features import Values, enum_name


def regressor(stage: Stage) -> Values:
    values = _scores(stage)
    match enum_name(stage.parameters, "postEvaluationTransform"):
        case "Logit":
            values = stage.op.Sigmoid(values)
        case "Probit":
            values = normal_distribution(stage, values)
    return stage.result(values, len(stage.parameters.weights))


def classifier(stage: Stage) -> Values:
    op, model = stage.op, stage.parameters
    classes, rows, scores = len(classes_of(stage)), len(model.weights), _scores(stage)
    has_reference = classes == 2 or enum_name(model, "classEncoding") == "ReferenceClass"
    stage.require(rows == classes - has_reference, f"{rows} rows of weights for {classes} classes")
    if enum_name(model, "postEvaluationTransform") == "Probit":
        stage.require(classes == 2, "Probit is only defined for two classes")
        return classified(stage, with_complement(stage, normal_distribution(stage, scores)))
    if has_reference:
        return classified(stage, against_reference(stage, scores))
    # Each sigmoid over the sum of all, by way of logarithms: they may all be too small to hold.
    tail = op.Log(op.Add(stage.number(1), op.Exp(op.Neg(op.Abs(scores)))))
    log_sigmoids = op.Sub(op.Min(scores, stage.number(0)), tail)
    return classified(stage, op.Softmax(log_sigmoids, axis=1), ranks=scores)


def _scores(stage: Stage) -> ir.Value:
    model = stage.parameters
    rows = [row.value for row in model.weights]
    features, width = stage.all_rows(len(rows[0]) if rows else None)
    weights = stage.matrix(rows, width, "weights")
    stage.require(len(model.offset) == len(rows), "its offsets do not fit its weights")
    product = stage.op.MatMul(features, stage.weight(weights.T, "weights"))
    return stage.op.Add(product, stage.weight(model.offset, "offset"))
