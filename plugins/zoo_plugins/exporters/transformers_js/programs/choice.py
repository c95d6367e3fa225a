"""Which program a model gets, or why it gets none."""

from collections.abc import Callable

from zoo.plugin import Model, ZooError
from zoo_plugins.exporters.transformers_js.programs import generation, media, text
from zoo_plugins.exporters.transformers_js.programs.program import AS_ONNX, Program
from zoo_plugins.tasks.stored_model import model_config

_LAYOUTS = (
    {"model"},
    {"encoder", "decoder"},
    {"text_model", "vision_model"},
    {"embed_tokens", "vision_encoder", "decoder_model_merged"},
)

_PROGRAMS: dict[str, Callable[[Model], Program]] = {
    "audio-classification": media.sound_classes,
    "automatic-speech-recognition": media.speech,
    "feature-extraction": text.embedding,
    "fill-mask": text.blanks,
    "image-classification": media.picture_classes,
    "image-feature-extraction": media.picture_vectors,
    "image-text-to-text": media.chat_about_a_picture,
    "image-to-text": media.caption,
    "object-detection": media.objects,
    "question-answering": text.spans,
    "sentence-similarity": text.embedding,
    "summarization": generation.written_text,
    "text-classification": text.classes,
    "text-generation": generation.written_text,
    "text-ranking": text.ranking,
    "text2text-generation": generation.written_text,
    "token-classification": text.spans,
    "translation": generation.written_text,
    "zero-shot-classification": text.classes,
    "zero-shot-image-classification": media.matching,
}


def program_for(model: Model) -> Program:
    if (make := _PROGRAMS.get(str(model.task))) is None:
        raise ZooError(
            f"zoo writes no transformers.js folder for {model.name}, "
            + (f"whose task is {model.task}" if model.task else "which has no task"),
            AS_ONNX,
        )
    config, graphs = model_config(model), {graph.name for graph in model.graphs}
    if "model_type" not in config and "pretrained_cfg" not in config:
        raise ZooError(
            f"transformers.js goes by config.json's model_type, and {model.name} has none", AS_ONNX
        )
    if graphs not in _LAYOUTS or ("text_model" in graphs) != (make is media.matching):
        raise ZooError(
            f"transformers.js cannot do {model.task} with the graphs {', '.join(sorted(graphs))}",
            "import the checkpoint itself, without `--task`",
        )
    return make(model)
