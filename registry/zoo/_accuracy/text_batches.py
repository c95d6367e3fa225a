"""The texts as padded batches, through the model's own tokenizer."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
from msgspec import structs

from zoo._accuracy.texts import BATCHES, PAIRS, SENTENCES
from zoo._tasks import cache, feature_extraction, text_graph
from zoo._tasks.names import WRITING_TASKS
from zoo._tasks.text_model import TextModel
from zoo._tasks.tokenizing.tokenizer import Row

Inputs = dict[str, np.ndarray]

_PAIR_TASKS = ("question-answering", "text-ranking", "zero-shot-classification")


def text_batches(model: TextModel) -> Iterator[Inputs]:
    rows = [_row(model, number) for number in range(len(SENTENCES))]
    allowed = text_graph.sizes(model.graph, 0)
    # A decoder's logits and cache for the longest text would fill the store.
    for numbers in BATCHES[1:2] if model.model.task in WRITING_TASKS else BATCHES:
        step = min(len(numbers), allowed.high or len(numbers))
        for start in range(0, len(numbers), step):
            chosen = range(numbers[start], numbers[start] + max(step, allowed.low))
            yield _batch(model, [rows[number % len(rows)] for number in chosen])


def fully_masked(model: TextModel, batch: Inputs) -> Inputs | None:
    """The batch with tokens that may attend to nothing, as padding on the left leaves them."""
    if (mask := text_graph.input_roles(model.graph).get("mask")) is None:
        return None
    values = batch[mask.name].copy()
    values[-1, : 2 if model.model.task in WRITING_TASKS else None] = 0
    return batch | {mask.name: values}


def _row(model: TextModel, number: int) -> Row:
    task = model.model.task
    if task in _PAIR_TASKS:
        return model.row(*PAIRS[number])
    row = feature_extraction.encode(model, [SENTENCES[number]])
    mask = model.tokenizer.special_id("mask_token")
    if task != "fill-mask" or mask is None:
        return row
    middle = len(row.ids) // 2
    return Row([*row.ids[:middle], mask, *row.ids[middle + 1 :]], row.segments, row.texts)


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
    return stacked | cache.empty_cache(graph, len(rows))
