"""Models of pictures and text, whose towers are graphs of their own.

The graphs and their tensors have the names under which transformers.js loads them.
"""

import json
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import torch

from zoo.plugin import ValueRange, ZooError
from zoo_importers.transformers import calls, inputs
from zoo_importers.transformers.caches import with_cache
from zoo_importers.transformers.calls import Call, Tensors
from zoo_importers.transformers.classes import CHATS_ABOUT_PICTURES, is_dual_encoder
from zoo_importers.transformers.patches import plain_call
from zoo_importers.transformers.signature import BATCH, MASK, Input, Signature, integers
from zoo_importers.transformers.subject import Subject, takes

Tower = tuple[str, Call, list[Signature]]
"""A graph's name, its call, and the candidates for its inputs."""


def has_towers(subject: Subject) -> bool:
    survey = subject.survey
    return survey.task == CHATS_ABOUT_PICTURES or is_dual_encoder(survey.document, survey.task)


def towers(subject: Subject) -> Iterator[Tower]:
    return (_of_a_chat if subject.survey.task == CHATS_ABOUT_PICTURES else _of_a_pair)(subject)


def scale_of_logits(subject: Subject) -> dict[str, bytes]:
    """What turns the cosine of a picture and a text into a logit. It is in neither tower."""
    model = subject.model
    if not is_dual_encoder(subject.survey.document, subject.survey.task):
        return {}
    scale = 1 / model.temperature if hasattr(model, "temperature") else model.logit_scale.exp()
    numbers = {"scale": float(scale), "bias": float(getattr(model, "logit_bias", 0))}
    return {"logits_config.json": json.dumps(numbers).encode()}


def _of_a_pair(subject: Subject) -> Iterator[Tower]:
    text = _text(subject)
    if "attention_mask" not in (inputs.tokenizer_outputs(subject) or ["attention_mask"]):
        # SigLIP was trained to read its padding.
        text = replace(text, inputs={"input_ids": text.inputs["input_ids"]})
    yield "text_model", _text_embeds, [text]
    yield "vision_model", _image_embeds, _pictures(subject)


def _of_a_chat(subject: Subject) -> Iterator[Tower]:
    model, text = subject.model, _text(subject)
    whole, step = (partial(_plainly, call) for call in (calls.call_model, calls.step_decoder))
    if (cached := with_cache(subject, text, whole, step)) is None:
        raise ZooError(
            f"the cache of {subject.name}'s language model cannot be exported",
            "`--task text-generation` imports it without its pictures",
        )
    rest = dict(cached.inputs)
    ids, width = rest.pop("input_ids"), model.get_input_embeddings().weight.shape[1]
    positions = ValueRange(0, (text.dims["sequence"].high or 2**16) - 1)
    read = {
        "inputs_embeds": Input((*ids.shape, width)),
        "attention_mask": rest.pop("attention_mask"),
        "position_ids": integers(ids.shape, positions),
    }
    yield "embed_tokens", _embed_tokens, [replace(text, inputs={"input_ids": ids})]
    if takes(model, "pixel_attention_mask"):
        yield "vision_encoder", _tile_features, [_tiles(model.config.vision_config)]
    else:
        yield "vision_encoder", _image_features, _pictures(subject)
    yield "decoder_model_merged", calls.step_decoder, [replace(cached, inputs=read | rest)]


def _plainly(call: Call, subject: Subject, tensors: Tensors) -> Tensors:
    return plain_call(subject, call, tensors)


def _text(subject: Subject) -> Signature:
    text = next(inputs.texts(subject, subject.model))
    return replace(text, inputs={n: text.inputs[n] for n in ("input_ids", "attention_mask")})


def _pictures(subject: Subject) -> list[Signature]:
    """The positions of their patches are learnt for one size."""
    return [
        each.fixing({side: each.sizes[side] for side in ("height", "width")})
        for each in inputs.pictures(subject, subject.model)
    ]


def _tiles(config: Any) -> Signature:
    """The tiles of one prompt. Among several prompts, some tiles would only be padding."""
    sides = (config.image_size, config.image_size)
    tensors = {
        "pixel_values": Input((1, "batch", config.num_channels, *sides), ValueRange(-2, 2)),
        "pixel_attention_mask": Input((1, "batch", *sides), MASK, torch.bool),
    }
    return Signature(tensors, {"batch": BATCH})


def _text_embeds(subject: Subject, tensors: Tensors) -> Tensors:
    return {"text_embeds": _pooled(subject.model.get_text_features(**tensors))}


def _image_embeds(subject: Subject, tensors: Tensors) -> Tensors:
    return {"image_embeds": _pooled(subject.model.get_image_features(**tensors))}


def _embed_tokens(subject: Subject, tensors: Tensors) -> Tensors:
    return {"inputs_embeds": subject.model.get_input_embeddings()(tensors["input_ids"])}


def _image_features(subject: Subject, tensors: Tensors) -> Tensors:
    """`get_image_features` ends by making a list of the pictures, which would fix their number."""
    projected: list[Any] = []
    projector = subject.model.model.multi_modal_projector

    def stop(_: Any, __: Any, features: Any) -> Any:
        projected.append(features)
        return features[:1]

    with projector.register_forward_hook(stop):
        subject.model.get_image_features(**tensors)
    return {"image_features": projected[0]}


def _tile_features(subject: Subject, tensors: Tensors) -> Tensors:
    """`get_image_features` without its search for tiles of padding, which depends on the data."""
    model, patch = subject.model.model, subject.model.config.vision_config.patch_size
    mask = tensors["pixel_attention_mask"][0, :, None].float()
    patches = torch.nn.functional.max_pool2d(mask, patch)[:, 0] > 0
    seen = model.vision_model(pixel_values=tensors["pixel_values"][0], patch_attention_mask=patches)
    return {"image_features": model.connector(seen.last_hidden_state)}


def _as_transformers_sees(subject: Subject, tensors: Tensors) -> Tensors:
    features = _pooled(subject.model.get_image_features(**tensors))
    features = features if torch.is_tensor(features) else torch.cat(list(features))
    pictures = tensors["pixel_values"].shape[:-3].numel()
    return {"image_features": features.reshape(pictures, -1, features.shape[-1])}


def _pooled(features: Any) -> Any:
    return getattr(features, "pooler_output", features)


REFERENCES: dict[str, Call] = {
    "text_model": _text_embeds,
    "vision_model": _image_embeds,
    "embed_tokens": _embed_tokens,
    "vision_encoder": _as_transformers_sees,
    "decoder_model_merged": calls.step_decoder,
}
