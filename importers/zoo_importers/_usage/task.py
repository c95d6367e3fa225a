"""What a graph is for, from its inputs and outputs and the architecture that it came from."""

import onnx

from zoo_importers._usage.config import Config

_TEXT_INPUTS = {"input_ids", "attention_mask", "token_type_ids", "position_ids"}
_CACHE_INPUTS = ("past_key_values.", "use_cache_branch")
# The end of an architecture's name, the rank of its logits, and its task.
_HEADS = (
    ("ForMaskedLM", 3, "fill-mask"),
    ("WithLMHeadModel", 3, "fill-mask"),
    ("ForCausalLM", 3, "text-generation"),
    ("GPT2LMHeadModel", 3, "text-generation"),
    ("ForPreTraining", 3, "fill-mask"),
    ("ForTokenClassification", 3, "token-classification"),
    ("ForSequenceClassification", 2, "text-classification"),
)
_TOWERS = {"embed_tokens": "image-text-to-text", "text_model": "zero-shot-image-classification"}
_ENCODED = {
    "input_ids": "text2text-generation",
    "input_features": "automatic-speech-recognition",
    "input_values": "automatic-speech-recognition",
    "pixel_values": "image-to-text",
}
_MOST_LABELS = 2**20


def infer_task(
    graph: onnx.GraphProto, config: Config, *, cross_encoder: bool = False
) -> str | None:
    """The graph has the last word: one checkpoint is exported with many heads, or with none."""
    inputs = {value.name for value in graph.input} - {tensor.name for tensor in graph.initializer}
    if inputs == {"pixel_values"} or inputs == {"pixel_values", "pixel_mask"}:
        return _task_of_pictures(graph, config)
    others = {name for name in inputs - _TEXT_INPUTS if not name.startswith(_CACHE_INPUTS)}
    if "input_ids" not in inputs or others:
        return None
    outputs = {value.name for value in graph.output}
    if {"start_logits", "end_logits"} <= outputs:
        return "question-answering"
    if "sentence_embedding" in outputs:
        return "sentence-similarity"
    if "logits" not in outputs and outputs & {"last_hidden_state", "token_embeddings"}:
        return "feature-extraction"
    return _task_of_head(_logits_shape(graph), config, cross_encoder or _is_cross_encoder(config))


def task_of_parts(names: list[str], first: onnx.GraphProto, config: Config) -> str | None:
    """For a model of several graphs."""
    if config.model_type is None or names[0] != "encoder":
        return _TOWERS.get(names[0])
    inputs = {value.name for value in first.input}
    return next((task for name, task in _ENCODED.items() if name in inputs), None)


def class_labels(graph: onnx.GraphProto, config: Config, task: str | None) -> tuple[str, ...]:
    """The config's labels, where they are as many as the graph's classes."""
    if task is None or not task.endswith(("-classification", "-ranking")):
        return ()
    width = _width(_logits_shape(graph))
    if config.id2label is None:
        # transformers leaves its default labels out of the config.
        return tuple(f"LABEL_{index}" for index in range(min(width or 0, _MOST_LABELS)))
    count = width or len(config.id2label)
    if len(config.id2label) != count or sorted(config.id2label) != list(range(count)):
        return ()
    return tuple(str(config.id2label[index]) for index in range(count))


def _task_of_head(
    shape: list[int | None] | None, config: Config, cross_encoder: bool
) -> str | None:
    width = _width(shape)
    for ending, rank, task in _HEADS:
        if not any(name.endswith(ending) for name in config.architectures or ()):
            continue
        if shape is not None and len(shape) != rank:
            continue
        if task in ("fill-mask", "text-generation"):
            if config.vocab_size is not None and width == config.vocab_size:
                return task
            if width is None and ending != "ForPreTraining":
                return task
            continue
        classes = len(config.id2label) if config.id2label else None
        if width and classes and width != classes:
            continue
        if task == "text-classification" and (width or classes) == 1 and cross_encoder:
            return "text-ranking"
        return task
    return None


def _task_of_pictures(graph: onnx.GraphProto, config: Config) -> str | None:
    outputs = {value.name for value in graph.output}
    if "predicted_depth" in outputs:
        return "depth-estimation"
    has_maps = "logits" in outputs and len(_logits_shape(graph) or ()) == 4
    segments = any(name.endswith("Segmentation") for name in config.architectures or ())
    if (has_maps and segments) or outputs & {"masks_queries_logits", "pred_masks"}:
        return "image-segmentation"
    if {"logits", "pred_boxes"} <= outputs:
        return "object-detection"
    if "logits" in outputs:
        return "image-classification" if len(_logits_shape(graph) or ()) == 2 else None
    return "image-feature-extraction" if "last_hidden_state" in outputs else None


def _is_cross_encoder(config: Config) -> bool:
    return bool(config.sentence_transformers or config.sbert_ce_default_activation_function)


def _logits_shape(graph: onnx.GraphProto) -> list[int | None] | None:
    logits = next((value for value in graph.output if value.name == "logits"), graph.output[0])
    if not logits.type.tensor_type.HasField("shape"):
        return None
    return [
        dim.dim_value if dim.dim_value > 0 else None for dim in logits.type.tensor_type.shape.dim
    ]


def _width(shape: list[int | None] | None) -> int | None:
    return shape[-1] if shape else None
