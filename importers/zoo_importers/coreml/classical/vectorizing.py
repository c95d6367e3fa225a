"""Stages that turn columns, categories and dictionaries into rows of numbers."""

from collections.abc import Sequence

import numpy as np
import onnx_ir as ir

from zoo_importers.coreml.classical.stage import (
    DOUBLE,
    INT64,
    MAX_COLUMNS,
    STRING,
    Stage,
    keys_name,
    typed,
)
from zoo_importers.coreml.features import Message, Values, enum_name, kind_of


def feature_vectorizer(stage: Stage) -> Values:
    features = {feature.name: feature for feature in stage.spec.description.input}
    columns = stage.parameters.inputList
    stage.require(columns, "it has no columns")
    parts = []
    for column in columns:
        name, size = column.inputColumn, column.inputDimensions
        stage.require(name in features, f"it has no input called {name}")
        stage.require(size <= MAX_COLUMNS, f"{name} has {size} dimensions")
        if kind_of(features[name]) == "dictionaryType":
            stage.require(not has_text_keys(features[name]), f"the keys of {name} are no indices")
            values = stage.inputs[name]
            in_place = keys_name(name) not in stage.inputs and values.shape == ["batch", size]
            if in_place and values.dtype == DOUBLE:
                parts.append(values)
            else:
                parts.append(_dense(stage, values, _keys(stage, name), size))
        else:
            rows, declared = stage.rows(features[name], size)
            stage.require(declared == size, f"it takes {size} values from the {declared} of {name}")
            parts.append(rows)
    return stage.result(stage.side_by_side(parts), sum(each.inputDimensions for each in columns))


def dict_vectorizer(stage: Stage) -> Values:
    known, feature = list(stage.chosen(stage.parameters, "Map").vector), stage.input
    stage.require(kind_of(feature) == "dictionaryType", f"{feature.name} is no dictionary")
    _require_keys(stage, known, text=has_text_keys(feature))
    columns = stage.lookup(_keys(stage, feature.name), known, range(len(known)), -1)
    return stage.result(_dense(stage, stage.inputs[feature.name], columns, len(known)), len(known))


def one_hot_encoder(stage: Stage) -> Values:
    op, model = stage.op, stage.parameters
    known = list(stage.chosen(model, "CategoryType").vector)
    count = len(known)
    places = stage.lookup(_categories(stage, known), known, range(count), count)
    if enum_name(model, "handleUnknown") == "ErrorOnUnknown":
        places = _known(stage, places, count)
    hot = op.Equal(op.Unsqueeze(places, op.constant([1])), op.constant(np.arange(count)))
    return stage.result(op.Cast(hot, to=DOUBLE), count)


def categorical_mapping(stage: Stage) -> Values:
    model = stage.parameters
    table = dict(sorted(stage.chosen(model, "MappingType").map.items()))
    keys, targets = list(table), list(table.values())
    values, to_text = _categories(stage, keys), model.HasField("int64ToStringMap")
    if model.WhichOneof("ValueOnUnknown") is None:
        places = stage.lookup(values, keys, range(len(keys)), len(keys))
        values = _known(stage, places, len(keys))
        keys = list(range(len(keys)))
    else:
        stage.require(model.HasField("strValue") == to_text, "its default is of the wrong type")
    mapped = stage.lookup(values, keys, targets, model.strValue if to_text else model.int64Value)
    return {stage.output.name: typed(mapped, STRING if to_text else INT64)}


def has_text_keys(feature: Message) -> bool:
    return bool(feature.type.dictionaryType.HasField("stringKeyType"))


def _categories(stage: Stage, known: Sequence[object]) -> ir.Value:
    feature = stage.input
    kind = kind_of(feature)
    stage.require(kind in ("stringType", "int64Type"), f"{feature.name} is no text and no integer")
    _require_keys(stage, known, text=kind == "stringType")
    return stage.inputs[feature.name]


def _require_keys(stage: Stage, known: Sequence[object], *, text: bool) -> None:
    fit = all(isinstance(key, str) == text for key in known)
    stage.require(fit, f"its categories are not of the type of {stage.input.name}")


def _known(stage: Stage, places: ir.Value, count: int) -> ir.Value:
    """ONNX has no assertion, but an index out of bounds is an error that names its node."""
    with stage.op.scope(f"unknown category in {stage.input.name}"):
        return stage.op.Gather(stage.op.constant(np.arange(count)), places)


def _keys(stage: Stage, name: str) -> ir.Value:
    if keys_name(name) in stage.inputs:
        return stage.inputs[keys_name(name)]
    op = stage.op
    count = op.Gather(op.Shape(stage.inputs[name]), op.constant(1))
    return op.Range(op.constant(0), count, op.constant(1))


def _dense(stage: Stage, values: ir.Value, columns: ir.Value, size: int) -> ir.Value:
    """Rows [batch, size] with each value in its column. Those without one are dropped."""
    op = stage.op
    spare = op.constant(size)
    inside = op.And(op.GreaterOrEqual(columns, op.constant(0)), op.Less(columns, spare))
    indices = op.Expand(op.Where(inside, columns, spare), op.Shape(values))
    shape = op.Concat(op.Shape(values, end=1), op.constant([size + 1]), axis=0)
    zeros = op.Expand(stage.number(0), shape)
    rows = op.ScatterElements(zeros, indices, op.Cast(values, to=DOUBLE), axis=1, reduction="add")
    return op.Slice(rows, op.constant([0]), op.constant([size]), op.constant([1]))
