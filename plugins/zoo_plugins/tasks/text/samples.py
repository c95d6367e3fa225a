"""Texts that models are measured on, alone and in padded batches."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
from msgspec import structs

from zoo.plugin import Batch, Item, Samples, kv_cache
from zoo_plugins.tasks.text import graph as text_graph
from zoo_plugins.tasks.text.model import TextModel
from zoo_plugins.tasks.tokenization.tokenizer import Row

SENTENCES = (
    "Thank you very much.",
    "The film was a delight from beginning to end.",
    "Our train left Lisbon forty minutes late, and nobody told us why.",
    "Water boils at 100 degrees Celsius at sea level, and at about 70 on Mount Everest.",
    "I would not stay at this hotel again: the room was dirty and the staff were rude.",
    "Marie Curie, who was born in Warsaw in 1867, won two Nobel Prizes.",
    "Could you send me the report before Friday?",
    "Le marché ouvre à huit heures, même en hiver.",
    "The city council met on Tuesday to discuss the new bridge. Engineers said that the old one, "
    "built in 1932, could no longer carry heavy traffic, and that repairs would cost more than a "
    "replacement. Shop owners on both banks of the river fear that two years of work will keep "
    "their customers away, so the mayor promised a free ferry.",
)

PAIRS = (
    ("Who wrote the letter?", "The letter was written by Anna, my oldest friend."),
    ("When did the train leave?", SENTENCES[2]),
    ("Where was Marie Curie born?", SENTENCES[5]),
    ("At what temperature does water boil?", SENTENCES[3]),
    ("Did the guest like the hotel?", SENTENCES[4]),
    ("How do bees make honey?", SENTENCES[1]),
    ("A man is playing a guitar on the street.", "Someone is making music."),
    ("The shop is closed on Sundays.", "The shop is open every day."),
    ("What did the mayor promise?", SENTENCES[8]),
)

_GROUPS = ((0,), (1, 2, 3), (4, 5, 6, 7), (8,))
"""Which of them go together. All but the longest of a batch are padded."""
_PROMPTS = (SENTENCES[5], "The best way to learn a new language is to")

FEW_TOKENS = {"max_new_tokens": 2}
"""Enough for a decoder to read its prompt, and take a step with its cache."""

Inputs = dict[str, np.ndarray]


def text_samples(
    model: TextModel, texts: Sequence[Sequence[str]], rows: Sequence[Row] | None = None
) -> Samples:
    """`texts` has those of each item, one for each of `SENTENCES`."""
    items = [Item(texts=tuple(each)) for each in texts]
    fed = list(_batches(model, rows or [model.row(*each) for each in texts], _GROUPS))
    batches = [Batch(graph=model.graph.name, inputs=each, stands_for=items) for each in fed]
    return Samples(
        items=items,
        description=f"{len(items)} texts{_padding_in_words(model, fed)}",
        batches=[*batches, *_blinded(model, fed[min(1, len(fed) - 1)], None)],
    )


def prompt_samples(model: TextModel) -> Samples:
    # A decoder's logits and cache for the longest text would fill the store.
    fed = list(_batches(model, [model.row(text) for text in SENTENCES], _GROUPS[1:2]))
    batches = [Batch(graph=model.graph.name, inputs=each) for each in fed]
    return Samples(
        items=[Item(texts=(prompt,)) for prompt in _PROMPTS],
        description=f"prompts and steps of generation{_padding_in_words(model, fed)}",
        settings=FEW_TOKENS,
        batches=[*batches, *_blinded(model, fed[min(1, len(fed) - 1)], 2)],
    )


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


def _padding_in_words(model: TextModel, batches: Sequence[Inputs]) -> str:
    mask = text_graph.input_roles(model.graph).get("mask")
    is_padded = mask and not all(batch[mask.name].all() for batch in batches)
    return ", with padded rows" if is_padded else ""
