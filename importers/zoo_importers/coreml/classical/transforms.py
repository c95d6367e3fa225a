"""Stages that change or pick the values of one feature."""

import math

import onnx_ir as ir

from zoo_importers.coreml.classical.stage import DOUBLE, STRING, Stage, keys_name, typed
from zoo_importers.coreml.features import Values, enum_name, kind_of


def identity(stage: Stage) -> Values:
    description, outputs = stage.spec.description, {}
    stage.require(len(description.input) == len(description.output), "an input has no output")
    for source, target in zip(description.input, description.output, strict=True):
        name = target.name if target.name in stage.inputs else source.name
        outputs[target.name] = stage.inputs[name]
        if keys_name(name) in stage.inputs:
            outputs[keys_name(target.name)] = stage.inputs[keys_name(name)]
    return outputs


def scaler(stage: Stage) -> Values:
    shift, scale = stage.parameters.shiftValue or [0], stage.parameters.scaleValue or [1]
    rows, size = stage.rows(stage.input)
    stage.require({len(shift), len(scale)} <= {1, size}, f"it does not fit its {size} features")
    shifted = stage.op.Add(rows, stage.weight(shift, "shift"))
    return stage.result(stage.op.Mul(shifted, stage.weight(scale, "scale")), size)


def normalizer(stage: Stage) -> Values:
    op = stage.op
    rows, size = stage.rows(stage.input)
    reduce = {"LMax": op.ReduceMax, "L1": op.ReduceL1, "L2": op.ReduceL2}
    norm = reduce[enum_name(stage.parameters, "normType")](rows, axes=[1])
    divisor = op.Where(op.Equal(norm, stage.number(0)), stage.number(1), norm)
    return stage.result(op.Div(rows, divisor), size)


def array_feature_extractor(stage: Stage) -> Values:
    rows, size = stage.rows(stage.input)
    indices = list(stage.parameters.extractIndex)
    stage.require(indices and max(indices) < size, f"its indices do not fit its {size} features")
    return stage.result(stage.op.Gather(rows, stage.op.constant(indices), axis=1), len(indices))


def imputer(stage: Stage) -> Values:
    op, model = stage.op, stage.parameters
    imputed = stage.chosen(model, "ImputedValue")
    marker = model.WhichOneof("ReplaceValue")
    is_text = kind_of(stage.input) == "stringType"
    stage.require(
        isinstance(imputed, str) == is_text and (is_text or marker != "replaceStringValue"),
        f"its values are not of the type of {stage.input.name}",
    )
    if is_text:
        return _imputed_text(stage, model.replaceStringValue, imputed)
    rows, size = stage.rows(stage.input)
    values = list(getattr(imputed, "vector", [imputed]))
    stage.require(len(values) in (1, size), f"its values do not fit its {size} features")
    missing = getattr(model, marker) if marker else math.nan
    found = op.IsNaN(rows) if math.isnan(missing) else op.Equal(rows, op.constant(missing, DOUBLE))
    return stage.result(op.Where(found, stage.weight(values, "imputed"), rows), size)


def _imputed_text(stage: Stage, missing: str, imputed: str) -> Values:
    op, texts = stage.op, stage.inputs[stage.input.name]
    # Equal takes no text before opset 19.
    found = op.Cast(stage.lookup(texts, [missing], [1], 0), to=ir.DataType.BOOL)
    replaced = op.Where(found, op.Constant(value_strings=[imputed]), texts)
    return {stage.output.name: typed(replaced, STRING)}
