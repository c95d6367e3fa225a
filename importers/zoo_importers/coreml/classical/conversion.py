"""Pipelines, and the table of the models that are no neural networks."""

from collections.abc import Callable, Sequence

import onnx_ir as ir

from zoo.graph import Builder
from zoo.plugin import DimRange
from zoo_importers.coreml.classical import linear, support_vectors, transforms, trees, vectorizing
from zoo_importers.coreml.classical.refusals import refusal, unsupported_settings
from zoo_importers.coreml.classical.stage import (
    DOUBLE,
    INT64,
    STRING,
    Stage,
    array_shape,
    keys_name,
    malformed,
    size_of,
    typed,
)
from zoo_importers.coreml.features import (
    Message,
    Signature,
    Values,
    declare_all,
    element_type,
    enum_name,
    kind_of,
    sizes_of,
)
from zoo_importers.coreml.specs import is_pipeline, models_in, stages_of, type_of

ConvertAny = Callable[[Builder, Message, Values], Values]

MODELS: dict[str, Callable[[Stage], Values]] = {
    "arrayFeatureExtractor": transforms.array_feature_extractor,
    "categoricalMapping": vectorizing.categorical_mapping,
    "dictVectorizer": vectorizing.dict_vectorizer,
    "featureVectorizer": vectorizing.feature_vectorizer,
    "glmClassifier": linear.classifier,
    "glmRegressor": linear.regressor,
    "identity": transforms.identity,
    "imputer": transforms.imputer,
    "normalizer": transforms.normalizer,
    "oneHotEncoder": vectorizing.one_hot_encoder,
    "scaler": transforms.scaler,
    "supportVectorClassifier": support_vectors.classifier,
    "supportVectorRegressor": support_vectors.regressor,
    "treeEnsembleClassifier": trees.classifier,
    "treeEnsembleRegressor": trees.regressor,
}


def declare_inputs(spec: Message) -> Signature:
    """The graph's inputs, for a model of any type.

    Where there is no neural network, a multi-array gains a batch axis and doubles stay doubles.
    """
    if not (is_pipeline(spec) or type_of(spec) in MODELS):
        return declare_all(spec.description.input)
    tabular = all(type_of(model) in MODELS for model in stages_of(spec))
    own = {feature.name: _declared(feature, tabular) for feature in spec.description.input}
    others = declare_all(feature for feature in spec.description.input if not own[feature.name])
    values = [value for name, found in own.items() for value in found or [others.inputs[name]]]
    entries = {_entries(name): DimRange(0) for name, found in own.items() if len(found) > 1}
    return Signature({str(value.name): value for value in values}, others.dims | entries)


def convert(op: Builder, spec: Message, inputs: Values, convert_any: ConvertAny) -> Values:
    if is_pipeline(spec):
        values = _pipeline(op, spec, inputs, convert_any)
    else:
        with op.scope(type_of(spec)):
            values = MODELS[type_of(spec)](Stage(op, spec, inputs))
    return _select(spec, spec.description.output, values)


def unsupported(spec: Message, unsupported_any: Callable[[Message], list[str]]) -> list[str]:
    if is_pipeline(spec):
        found = (name for model in models_in(spec) for name in unsupported_any(model))
        return list(dict.fromkeys(found))
    return list(unsupported_settings(spec)) if type_of(spec) in MODELS else [refusal(spec)]


def _pipeline(op: Builder, spec: Message, inputs: Values, convert_any: ConvertAny) -> Values:
    """A stage may read any earlier feature, and may replace one by giving its name again."""
    values = dict(inputs)
    for number, model in enumerate(models_in(spec)):
        given = _select(spec, model.description.input, values)
        with op.scope(f"model{number}"):
            if not (is_pipeline(model) or type_of(model) in MODELS):
                given |= {
                    feature.name: _for_network(op, feature, given[feature.name])
                    for feature in model.description.input
                    if kind_of(feature) == "multiArrayType"
                }
            outputs = convert_any(op, model, given)
        for feature in model.description.output:
            values.pop(keys_name(feature.name), None)
        values |= outputs
    return values


def _for_network(op: Builder, feature: Message, value: ir.Value) -> ir.Value:
    """A network takes one multi-array, of the type and shape that it declares."""
    expected = declare_all([feature]).inputs[feature.name]
    if (value.dtype, value.shape) == (expected.dtype, expected.shape):
        return value
    value, sizes = op.Cast(value, to=expected.dtype), sizes_of(feature)
    if sizes and all(size.low == size.high for size in sizes):
        value = op.Reshape(value, op.constant([size.low for size in sizes]))
    value.type, value.shape = expected.type, expected.shape if sizes else None
    return value


def _select(spec: Message, features: Sequence[Message], values: Values) -> Values:
    if missing := [feature.name for feature in features if feature.name not in values]:
        raise malformed(spec, f"nothing computes {', '.join(missing)}")
    names = (name for feature in features for name in (feature.name, keys_name(feature.name)))
    return {name: values[name] for name in names if name in values}


def _declared(feature: Message, tabular: bool) -> list[ir.Value]:
    """Nothing for a feature that is declared as a neural network's would be."""
    name, kind = feature.name, kind_of(feature)
    if kind == "dictionaryType":
        entries = _entries(name)
        key_type = STRING if vectorizing.has_text_keys(feature) else INT64
        return [
            ir.val(name, DOUBLE, ir.Shape(["batch", entries])),
            ir.val(keys_name(name), key_type, ir.Shape([entries])),
        ]
    if kind == "doubleType":
        return [typed(ir.val(name), DOUBLE)]
    if kind == "multiArrayType" and tabular and size_of(feature):
        is_double = enum_name(feature.type.multiArrayType, "dataType") == "DOUBLE"
        dtype = DOUBLE if is_double else element_type(feature)
        return [typed(ir.val(name), dtype, *array_shape(feature))]
    return []


def _entries(dictionary: str) -> str:
    return f"{dictionary}_entries"
