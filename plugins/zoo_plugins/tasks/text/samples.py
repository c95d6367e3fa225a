"""The sample texts as items of a task, and in padded batches."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np
from msgspec import structs

from zoo.plugin import Batch, Item, Samples, kv_cache
from zoo_plugins.tasks.generation.chat import chat_prompt
from zoo_plugins.tasks.samples.texts import (
    ODD_TEXTS,
    PASSAGES,
    SENTENCES,
    calibration_prose,
    text_of,
)
from zoo_plugins.tasks.text import graph as text_graph
from zoo_plugins.tasks.text.model import TextModel
from zoo_plugins.tasks.tokenization.tokenizer import Row

_GROUPS = ((0,), (1, 2, 3), (4, 5, 6, 7))
"""The first texts also run in these groups. All but the longest of a batch are padded."""
_BATCHED = sum(map(len, _GROUPS))
_PROMPTS = 24
_MOST_WORDS = 9_000
_ASKING = "Write something for me to read."

HARD_TEXTS = (SENTENCES[5], *ODD_TEXTS)
FEW_TOKENS = {"max_new_tokens": 6}
"""Enough for a decoder to read its prompt, and take some steps with its cache."""

Inputs = dict[str, np.ndarray]
Texts = Sequence[Sequence[str]]


def sentence_samples(model: TextModel, also_hard: Texts = ()) -> Samples:
    """For a task whose item is any one text."""
    hard = [*_alone(HARD_TEXTS), *also_hard]
    samples = text_samples(model, _alone(SENTENCES), hard, _alone(overlong(model)))
    return replace(samples, calibration=_items(_alone(calibration_prose())))


def text_samples(
    model: TextModel,
    texts: Texts,
    hard: Texts,
    too_long: Texts,
    row: Callable[..., Row] | None = None,
) -> Samples:
    """Each has the texts of one item after another. `row` makes the tokens of such texts."""
    items = _items(texts)
    fed = list(_batches(model, [(row or model.row)(*each) for each in texts[:_BATCHED]], _GROUPS))
    name, batched = model.graph.name, items[:_BATCHED]
    return Samples(
        items=items,
        description=f"{len(items)} texts",
        batches=[
            *(Batch(graph=name, inputs=each, stands_for=batched) for each in fed),
            *_blinded(model, fed[min(1, len(fed) - 1)], None),
        ],
        hard=_items(hard),
        too_long=_items(too_long),
    )


def prompt_samples(model: TextModel, *, has_encoder: bool) -> Samples:
    """An encoder reads whole passages, and a decoder carries their beginnings on."""
    fed = list(_batches(model, [model.row(text) for text in SENTENCES[:_BATCHED]], _GROUPS[1:2]))
    batches = [Batch(graph=model.graph.name, inputs=each) for each in fed]
    passages = PASSAGES if has_encoder else [" ".join(text.split()[:-12]) for text in PASSAGES]
    questions = [text for text in SENTENCES if text.endswith("?")]
    return Samples(
        items=_items(_alone([*questions[:2], *passages, *questions[2:]][:_PROMPTS])),
        description=f"{_PROMPTS} prompts",
        settings=FEW_TOKENS,
        batches=[*batches, *_blinded(model, fed[min(1, len(fed) - 1)], 2)],
        hard=_items(_alone(HARD_TEXTS)),
        too_long=_items(_alone(overlong(model))) if has_encoder else (),
        calibration=_items(_alone(calibration_prose())) if has_encoder else _prose_read(model),
    )


def _prose_read(model: TextModel) -> Iterator[Batch]:
    """A decoder reads most of the prose as it is, and some as an answer in its chat template."""
    codec = model.tokenizer.codec
    request = [{"role": "user", "content": _ASKING}]
    asked = chat_prompt(model.model.assets, model.tokenizer.special, request)
    for number, text in enumerate(calibration_prose()):
        if asked is None or number % 4:
            ids = model.tokenizer.join(codec.encode(text)).ids
        else:
            ids = codec.encode(asked + text)
        ids = ids[
            : min(model.room() or len(ids), text_graph.sizes(model.graph, 1).high or len(ids))
        ]
        for inputs in _batches(model, [Row(ids, [0] * len(ids), [slice(0, len(ids))])], [[0]]):
            yield Batch(graph=model.graph.name, inputs=inputs)


def overlong(model: TextModel) -> list[str]:
    """A text with more words than the model has room for tokens, unless it takes a whole book."""
    room = model.room()
    return [text_of(room + 8)] if room and room < _MOST_WORDS else []


def _alone(texts: Sequence[str]) -> Texts:
    return [(text,) for text in texts]


def _items(texts: Texts) -> list[Item]:
    return [Item(texts=tuple(each)) for each in texts]


def _batches(
    model: TextModel, rows: Sequence[Row], groups: Sequence[Sequence[int]]
) -> Iterator[Inputs]:
    allowed = text_graph.sizes(model.graph, 0)
    for numbers in groups:
        step = min(len(numbers), allowed.high or len(numbers))
        for start in range(0, len(numbers), step):
            chosen = range(numbers[start], numbers[start] + max(step, allowed.low))
            yield _batch(model, [rows[number % len(rows)] for number in chosen])


def _batch(model: TextModel, rows: Sequence[Row]) -> Inputs:
    graph = model.graph
    length = max(text_graph.sizes(graph, 1).low, *(len(row.ids) for row in rows))
    inputs = tuple(
        structs.replace(info, shape=(1,) if role in ("serial", "length") else (1, length))
        for role, info in text_graph.input_roles(graph).items()
    )
    one_row = replace(model, graph=structs.replace(graph, inputs=inputs))
    arrays = [one_row.arrays(row) for row in rows]
    stacked = {name: np.concatenate([each[name] for each in arrays]) for name in arrays[0]}
    return stacked | kv_cache.empty_cache(graph, len(rows))


def _blinded(model: TextModel, batch: Inputs, tokens: int | None) -> Iterator[Batch]:
    """The batch with tokens that may attend to nothing, as padding on the left leaves them."""
    if mask := text_graph.input_roles(model.graph).get("mask"):
        values = batch[mask.name].copy()
        values[-1, :tokens] = 0
        yield Batch(graph=model.graph.name, inputs=batch | {mask.name: values}, degenerate=True)
