"""A prompt with pictures in it, as the vectors that a decoder reads."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from zoo.plugin import GraphInfo, Item, Run, TaskContext, UsageError, ZooError
from zoo_plugins.tasks.generation.decoder import Decoder
from zoo_plugins.tasks.generation.rules import Tokens
from zoo_plugins.tasks.generation.tasks import prompt_text
from zoo_plugins.tasks.multimodal.tiles import sight_of
from zoo_plugins.tasks.pictures.reading import read_picture
from zoo_plugins.tasks.stored_model import INPUTS_HINT, named_graph, read_json
from zoo_plugins.tasks.text.model import TextModel, text_model

_PICTURE = {"type": "image"}


class Prompt:
    """`given` has the user's options. No graph runs until the decoder reads."""

    def __init__(self, context: TaskContext, item: Item, given: Mapping[str, Any]) -> None:
        self._context, self._model = context, (model := text_model(context))
        self._encoder = named_graph(context.model, "vision_encoder")
        token, self._picture_id = _picture_token(model)
        square = token * _tokens_of_a_square(self._encoder)
        self._sights = [
            sight_of(context.model, self._encoder, read_picture(each), square, given)
            for each in item.images
        ]
        if not (item.texts[0] or item.messages or item.images):
            raise UsageError("the text is empty", "give some words with `--text`")
        templated = prompt_text(model, item, _in_parts(item), given, sees=True)
        text = item.texts[0] if templated is None else templated
        if templated is None and not given.get("raw") and token not in text:
            text = f"{token}\n" * len(item.images) + text
        first, *rest = text.split(token)
        if len(rest) != len(item.images):
            raise UsageError(
                f"the prompt has {len(rest)} of {token}, and the pictures are {len(item.images)}",
                f"write {token} once for each picture"
                if templated is None
                else f"the chat template writes {token} for each picture: leave it out of the text",
            )
        text = first + "".join(s.text + after for s, after in zip(self._sights, rest, strict=True))
        tokenizer = model.tokenizer
        row = tokenizer.join(ids := tokenizer.codec.encode(text))
        model.check(row)
        start = tokenizer.special.get("bos_token")
        self.ids = ids if templated and start and templated.startswith(start) else row.ids

    def decoder(self, model: TextModel, step: Run) -> Decoder:
        graph = named_graph(model.model, "decoder_model_merged")
        return Decoder(model, graph, step, {}, self._embeds)

    def _embeds(self, new: Tokens, start: int) -> np.ndarray:
        """Of rows of tokens that follow the first `start` of the text."""
        known = self._vectors[start : start + new.shape[1]]
        parts = [np.broadcast_to(known, (len(new), *known.shape))]
        if len(known) < new.shape[1]:
            parts.append(self._embedded(new[:, len(known) :]))
        return np.concatenate(parts, axis=1)

    def _embedded(self, rows: Tokens) -> np.ndarray:
        return np.array(self._context.run("embed_tokens", {"input_ids": rows})["inputs_embeds"])

    @cached_property
    def _vectors(self) -> np.ndarray:
        ids = np.array(self.ids, np.int64)
        vectors: np.ndarray = self._embedded(ids[None])[0]
        places, filled = np.flatnonzero(ids == self._picture_id), 0
        for feed in (feed for sight in self._sights for feed in sight.feeds):
            features = self._context.run(self._encoder.name, feed)["image_features"]
            features = features.reshape(-1, vectors.shape[1])
            vectors[places[filled : filled + len(features)]] = features
            filled += len(features)
        return vectors


def _picture_token(model: TextModel) -> tuple[str, int]:
    stated = read_json(model.model.assets / "processor_config.json").get("image_token")
    token = stated if isinstance(stated, str) else "<image>"
    wanted = model.config.get("image_token_id", model.config.get("image_token_index"))
    ids = model.tokenizer.codec.encode(token * 2)
    if len(ids) != 2 or ids[0] != ids[1] or wanted not in (None, ids[0]):
        raise ZooError(
            f"the tokenizer's {token} is not the token that {model.model.name} has for pictures",
            "import the model again with `--tokenizer SOURCE`, naming its own",
        )
    return token, ids[0]


def _tokens_of_a_square(encoder: GraphInfo) -> int:
    shape = encoder.outputs[0].shape or ()
    if len(shape) != 3 or not isinstance(shape[1], int):
        raise ZooError("the vision encoder does not say how many tokens it gives", INPUTS_HINT)
    return shape[1]


def _in_parts(item: Item) -> Sequence[Mapping[str, Any]]:
    """These templates read only lists of parts. A picture without a place opens the last turn."""
    messages = [
        dict(each) for each in item.messages or [{"role": "user", "content": item.texts[0]}]
    ]
    for message in messages:
        if isinstance(text := message.get("content"), str):
            message["content"] = [{"type": "text", "text": text}]
    if not any(_PICTURE in (each.get("content") or ()) for each in messages):
        last = next((each for each in messages[::-1] if each["role"] == "user"), messages[-1])
        last["content"] = [*[_PICTURE] * len(item.images), *(last.get("content") or ())]
    return messages
