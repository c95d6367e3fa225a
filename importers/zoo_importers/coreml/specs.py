"""The type of a Core ML model, and the models inside a pipeline."""

from collections.abc import Iterator

from zoo_importers.coreml.features import Message


def type_of(spec: Message) -> str:
    return str(spec.WhichOneof("Type"))


def body_of(spec: Message) -> Message:
    """The part that is particular to the model's type."""
    return getattr(spec, type_of(spec))


def is_pipeline(spec: Message) -> bool:
    return type_of(spec).startswith("pipeline")


def models_in(pipeline: Message) -> list[Message]:
    body = body_of(pipeline)
    return list((body.pipeline if hasattr(body, "pipeline") else body).models)


def stages_of(spec: Message) -> Iterator[Message]:
    """The models that do the work, in order: the model itself unless it is a pipeline."""
    if is_pipeline(spec):
        for model in models_in(spec):
            yield from stages_of(model)
    else:
        yield spec
