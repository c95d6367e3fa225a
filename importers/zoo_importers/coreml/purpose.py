"""What a model is for: its task, its classes, and how a picture reaches it."""

import msgspec
import onnx

from zoo_importers._usage.config import Config
from zoo_importers._usage.task import class_labels, infer_task
from zoo_importers.coreml.features import Message, enum_name, kind_of, sizes_of
from zoo_importers.coreml.program import conversion as program
from zoo_importers.coreml.specs import body_of, stages_of, type_of


def task_of(spec: Message, config: Config) -> str | None:
    description = spec.description
    if not _picture(spec):
        return infer_task(_outline(spec), config)
    return "image-classification" if description.predictedFeatureName else None


def labels_of(spec: Message, config: Config, task: str | None) -> list[str]:
    """Those of the last stage that has any, or else those of a config.json nearby."""
    for stage in reversed(list(stages_of(spec))):
        if labels := _classes(stage):
            return labels
    return list(class_labels(_outline(spec), config, task))


def picture_settings(spec: Message) -> dict[str, bytes]:
    """The graph applies the scale and bias itself, so it is given the pixels as they are."""
    if (image := _picture(spec)) is None:
        return {}
    settings: dict[str, object] = {
        "image_processor_type": "BaseImageProcessor",
        "rescale_factor": 1,
        "do_flip_channel_order": enum_name(image, "colorSpace") == "BGR",
    }
    if image.height and image.width:
        settings["size"] = [image.height, image.width]
    if spec.description.predictedFeatureName:
        settings["function_to_apply"] = "none"
    return {"preprocessor_config.json": msgspec.json.encode(settings)}


def _picture(spec: Message) -> Message | None:
    """The type of the model's only input, if that is an image."""
    inputs = spec.description.input
    is_picture = len(inputs) == 1 and kind_of(inputs[0]) == "imageType"
    return inputs[0].type.imageType if is_picture else None


def _classes(stage: Message) -> list[str]:
    if type_of(stage) == "mlProgram":
        return program.class_labels(stage)
    body = body_of(stage)
    if "ClassLabels" not in body.DESCRIPTOR.oneofs_by_name:
        return []
    field = body.WhichOneof("ClassLabels")
    return [str(label) for label in getattr(body, field).vector] if field else []


def _outline(spec: Message) -> onnx.GraphProto:
    """A graph with only the names of the inputs and the shapes of the outputs."""
    graph = onnx.GraphProto()
    for feature in spec.description.input:
        graph.input.add(name=feature.name)
    for feature in spec.description.output:
        sizes = sizes_of(feature) if kind_of(feature) == "multiArrayType" else []
        shape = [size.low if size.low == size.high else None for size in sizes] or None
        graph.output.append(
            onnx.helper.make_tensor_value_info(feature.name, onnx.TensorProto.FLOAT, shape)
        )
    return graph
