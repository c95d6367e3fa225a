"""The inputs that a model may take, from its processor's settings, its config and its signature.

Where those leave a doubt there are several candidates, and the first that the model runs is it.
"""

from collections.abc import Iterator, Mapping
from typing import Any

from transformers.models.auto import tokenization_auto

from zoo.plugin import DimRange, ValueRange
from zoo_importers.transformers.signature import (
    BATCH,
    MASK,
    SEQUENCE,
    Input,
    Signature,
    integers,
)
from zoo_importers.transformers.subject import Subject, setting, takes

_TOKENS = ("batch", "sequence")
_USUAL_PICTURE = 224
_SAMPLES, _FRAMES = 4007, 83
_FEATURE_KEYS = ("feature_projection_input_dim", "input_feat_per_channel", "num_mel_bins")


def candidates(subject: Subject, module: Any) -> Iterator[Signature]:
    """For `module`, which is the model or its encoder."""
    task = subject.survey.task or ""
    reads, sees = takes(module, "input_ids"), takes(module, "pixel_values")
    if not reads or "audio" in task or "speech" in task:
        yield from _sounds(subject, module)
    if sees and (not reads or "image" in task):
        yield from pictures(subject, module)
    if reads:
        yield from (found := list(texts(subject, module)))
        if sees:
            yield from (text | seen for text in found for seen in pictures(subject, module))


def token_ids(config: Any, *size_keys: str) -> Input:
    size = setting(config, *size_keys, "vocab_size") or 256
    pad = getattr(config, "pad_token_id", None)
    padding = pad if isinstance(pad, int) and 0 <= pad < size else 0
    return integers(_TOKENS, ValueRange(0, size - 1, padding=padding))


def length_limit(module: Any, config: Any, *keys: str) -> int | None:
    # Past its budget an indexer chooses among the tokens, and runtimes break its ties differently.
    budget = setting(config, "index_topk", "indexer_budget")
    positions = setting(config, *keys, "max_position_embeddings", "max_seq_len")
    limit = min(filter(None, (budget, positions)), default=None)
    for name, part in module.named_modules():
        # RoBERTa's family counts positions from after the padding id.
        skipped = getattr(part, "padding_idx", None)
        if limit and name.endswith("embeddings.position_embeddings") and skipped is not None:
            return int(limit - skipped - 1)
    return limit


def texts(subject: Subject, module: Any) -> Iterator[Signature]:
    config = getattr(module, "config", subject.model.config)
    if hasattr(config, "text_config"):
        config = config.get_text_config()
    produced = tokenizer_outputs(subject)
    inputs = {"input_ids": token_ids(config, "src_vocab_size")}
    if takes(module, "attention_mask"):
        inputs["attention_mask"] = integers(_TOKENS, MASK)
    segments = setting(config, "type_vocab_size")
    writes = subject.survey.task == "text-generation"
    if columns := getattr(config, "type_vocab_sizes", None):  # A table's cells, in TAPAS.
        inputs["token_type_ids"] = integers((*_TOKENS, len(columns)), ValueRange(0, 1))
    elif "token_type_ids" in produced and takes(module, "token_type_ids") and not writes:
        inputs["token_type_ids"] = integers(_TOKENS, ValueRange(0, (segments or 2) - 1, padding=0))
    limit = length_limit(module, config, "max_encoder_position_embeddings")
    plain = Signature(
        inputs,
        {"batch": BATCH, "sequence": min(SEQUENCE, limit or SEQUENCE)},
        {"sequence": DimRange(1, limit)},
    )
    if takes(module, "bbox"):
        # Drawn corners are in no order, and some models look a box's width up in a table.
        for high in (1000, 0):
            yield plain | Signature({"bbox": integers((*_TOKENS, 4), ValueRange(0, high))}, {})
        yield plain | Signature({"bbox": Input((*_TOKENS, 4), ValueRange(0, 1))}, {})
    yield plain


def tokenizer_outputs(subject: Subject) -> list[str]:
    settings, config = subject.survey.tokenizer, subject.model.config
    if isinstance(names := settings.get("model_input_names"), list):
        return names
    name = settings.get("tokenizer_class") or subject.survey.document.get("tokenizer_class")
    name = name or tokenization_auto.TOKENIZER_MAPPING_NAMES.get(config.model_type)
    try:
        return list(tokenization_auto.tokenizer_class_from_name(name).model_input_names)
    except Exception:  # It is the repository's own, or needs a package that is missing.
        return ["token_type_ids"] if (setting(config, "type_vocab_size") or 0) > 1 else []


def pictures(subject: Subject, module: Any) -> Iterator[Signature]:
    config = getattr(module.config, "vision_config", module.config)
    channels = setting(config, "num_channels") or 3
    inputs = {"pixel_values": Input(("batch", channels, "height", "width"), ValueRange(-2, 2))}
    if takes(module, "pixel_mask"):
        inputs["pixel_mask"] = integers(("batch", "height", "width"), MASK)
    processor = subject.survey.processor
    stated = (
        processor.get("crop_size") if processor.get("do_center_crop", True) else None,
        # A lone number beside a longest edge is only a bound.
        None if "max_size" in processor else processor.get("size"),
        getattr(config, "image_size", None),
        _USUAL_PICTURE,
    )
    for height, width in dict.fromkeys(filter(None, map(_height_and_width, stated))):
        least = DimRange(min(setting(config, "patch_size") or 1, height, width))
        # At other sizes MobileViT resizes inside some of its layers.
        is_mobilevit = getattr(config, "model_type", None) == "mobilevit"  # It may have no config.
        step = config.output_stride * config.patch_size if is_mobilevit else 0
        if step and not (height % step or width % step):
            least = DimRange(step, step=step)
        sizes = {"batch": BATCH, "height": height, "width": width}
        yield Signature(inputs, sizes, {"height": least, "width": least})


def _height_and_width(size: Any) -> tuple[int, int] | None:
    if isinstance(size, Mapping):
        edge = None if size.get("longest_edge") else size.get("shortest_edge")
        size = [size.get("height") or edge, size.get("width") or edge]
    pair = size if isinstance(size, list | tuple) else [size, size]
    is_whole = len(pair) == 2 and all(type(side) is int and side > 0 for side in pair)
    return (pair[0], pair[1]) if is_whole else None


def _sounds(subject: Subject, module: Any) -> Iterator[Signature]:
    config, processor = module.config, subject.survey.processor
    # An encoder-decoder would have to shorten the mask for its decoder, each in its own way.
    masked = (
        processor.get("return_attention_mask", False)
        and takes(module, "attention_mask")
        and not subject.model.config.is_encoder_decoder
    )

    def sound(name: str, shape: tuple[int | str, ...], size: int, least: int = 1) -> Signature:
        time = "samples" if "samples" in shape else "frames"
        mask = {"attention_mask": integers(("batch", time), MASK)} if masked else {}
        inputs = {name: Input(shape), **mask}
        return Signature(inputs, {"batch": BATCH, time: size}, {time: DimRange(least)})

    features = setting(config, *_FEATURE_KEYS) or processor.get("feature_size")
    if takes(module, "input_values"):
        if features and (frames := setting(config, "max_length")):
            yield sound("input_values", ("batch", "frames", features), frames)
        least = _receptive_field(config)
        yield sound("input_values", ("batch", "samples"), _SAMPLES + least, least)
    if takes(module, "input_features") and features:
        yield sound("input_features", ("batch", "frames", features), _FRAMES, _FRAMES // 5)
        window = 2 * (setting(config, "max_source_positions") or _FRAMES)
        yield sound("input_features", ("batch", features, "frames"), window)


def _receptive_field(config: Any) -> int:
    """The fewest samples of which the convolutions make one frame."""
    least = setting(config, "squeeze_factor") or 1
    layers = zip(
        getattr(config, "conv_kernel", ()), getattr(config, "conv_stride", ()), strict=True
    )
    for kernel, stride in reversed(list(layers)):
        least = (least - 1) * stride + kernel
    return least
