"""Why a type of model cannot be converted, and what its owner can do instead."""

from collections.abc import Iterator

from zoo_importers.coreml.features import Message, enum_name, kind_of

_TEXT = (
    "an opaque blob that only Apple's systems read: train on the same texts with an open library"
)
_BUILT_IN = "its network is part of Apple's systems and not in the file: train on an open {} model"
_REASONS = {
    "textClassifier": _TEXT,
    "wordTagger": _TEXT,
    "gazetteer": "an opaque blob that only Apple's systems read: use the list it was made from",
    "wordEmbedding": "an opaque blob that only Apple's systems read: use the original vectors",
    "visionFeaturePrint": _BUILT_IN.format("image"),
    "audioFeaturePrint": _BUILT_IN.format("audio"),
    "soundAnalysisPreprocessing": "Apple's systems compute it: import the stages after it alone",
    "serializedModel": "an opaque blob that only Apple's systems read: import its source",
}


def refusal(spec: Message) -> str:
    kind = spec.WhichOneof("Type")
    if kind == "customModel":
        name = spec.customModel.className
        return f"customModel {name} (its code is in the app and not in the file: import its source)"
    if kind == "linkedModel":
        name = spec.linkedModel.linkedModelFile.linkedModelFileName.defaultValue
        return f"linkedModel {name} (it only points to that model: import the model's own file)"
    if kind is None:
        return "a model of a type that this coremltools does not know (upgrade coremltools)"
    return f"{kind} ({_REASONS[kind]})" if kind in _REASONS else str(kind)


def unsupported_settings(spec: Message) -> Iterator[str]:
    """Of a model whose type can be converted."""
    kind = spec.WhichOneof("Type")
    model = getattr(spec, kind)
    for field in model.DESCRIPTOR.fields:
        if field.enum_type and not (value := enum_name(model, field.name)).isidentifier():
            yield f"{kind} with {field.name} {value}"
    if kind.startswith("treeEnsemble"):
        samples = {node.nodeBehavior: node for node in model.treeEnsemble.nodes}
        for node in samples.values():
            if not (value := enum_name(node, "nodeBehavior")).isidentifier():
                yield f"{kind} with nodeBehavior {value}"
    if kind == "imputer" and str(model.WhichOneof("ImputedValue")).endswith("Dictionary"):
        yield "imputer of a dictionary"
    for feature in spec.description.input:
        if kind_of(feature) == "sequenceType":
            yield f"{kind} of the sequence {feature.name}"
