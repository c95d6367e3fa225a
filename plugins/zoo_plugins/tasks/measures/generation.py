"""Written texts, by the token that each model expects next when both read the same text.

One other token changes all that follows it, so whole texts alone would say little.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from zoo.plugin import Figure, Findings, Item, Measure, Run, TaskContext
from zoo_plugins.tasks.generation.decoder import Decoder
from zoo_plugins.tasks.generation.tasks import prompt_row
from zoo_plugins.tasks.generation.writer import Writer, has_encoder
from zoo_plugins.tasks.measures.words import Words
from zoo_plugins.tasks.text.model import TextModel, text_model

_LIKELIEST, _DRAWN = 128, 64
"""The tokens whose chances are kept: the likeliest, and some that stand for all the rest."""
_MOST_PLACES = 96
_STEPS = 8
"""The last tokens are read one by one, as they are written, which tries the cache too."""


@dataclass(frozen=True)
class _Lead:
    """What the first model wrote, and expected at each place."""

    text: str
    tokens: list[int]
    kept: np.ndarray
    chances: np.ndarray
    best: np.ndarray
    vocabulary: int


@dataclass(frozen=True)
class _Following:
    text: str
    places: int = 0
    """0 for a model with another tokenizer, whose chances are of other things."""
    same: float = 0.0
    divergence: float = 0.0


class Reading(NamedTuple):
    tokens: list[int]
    places: int
    """How many of the last ones count."""
    decoder: Callable[[TextModel, Run], Decoder]


class NextTokens(Measure):
    settings = {"max_new_tokens": 24, "do_sample": False}  # noqa: RUF012 - nothing writes to it

    def reading(self, context: TaskContext, item: Item, written: list[int]) -> Reading:
        model, writer = text_model(context), Writer(context, {})
        row = prompt_row(model, item, {})
        if has_encoder(model.model):
            graph, encoded = writer.graph("decoder"), writer.encode(model.arrays(row))
            tokens = [writer.start_token(), *written]
            places = len(tokens)
        else:
            graph, encoded, tokens = model.graph, {}, [*row.ids, *written]
            # The user's own words count too, but not the template, which never changes.
            places = len(model.tokenizer.codec.encode(item.texts[0])) + len(written)
        return Reading(tokens, places, lambda model, run: Decoder(model, graph, run, encoded))

    def observe(self, context: TaskContext, item: Item, answer: Any, reference: Any) -> Any:
        lead: _Lead | None = reference
        written = text_model(context).tokenizer.codec.encode(lead.text if lead else answer)
        tokens, logits = _read(context, self.reading(context, item, written))
        chances = np.exp(logits - logits.max(axis=1, keepdims=True))
        chances /= chances.sum(axis=1, keepdims=True)
        vocabulary, best = chances.shape[1], chances.argmax(axis=1)
        if lead is None:
            kept = np.stack([_telling_tokens(row) for row in chances])
            theirs = np.take_along_axis(chances, kept, 1)
            return _Lead(answer, tokens, kept, theirs, best, vocabulary)
        if (tokens, vocabulary) != (lead.tokens, lead.vocabulary):
            return _Following(answer)
        divergence = _divergence(lead.chances, np.take_along_axis(chances, lead.kept, 1))
        return _Following(answer, len(best), float((best == lead.best).mean()), divergence)

    def compare(self, expected: Sequence[_Lead], found: Sequence[_Following]) -> Findings:
        words = Words().compare([each.text for each in expected], [each.text for each in found])
        same = [ours.text == theirs.text for ours, theirs in zip(expected, found, strict=True)]
        texts, places = Figure("same_text", same), [each.places for each in found]
        if not all(places):
            return replace(words, figures=[*words.figures, texts], same=same)
        figures = [
            Figure("same_next_token", [each.same for each in found], places),
            Figure("kl_divergence", [each.divergence for each in found], places, is_share=False),
            texts,
        ]
        return Findings(figures=figures, same=same, distances=words.distances, leeway=2)


def _telling_tokens(chances: np.ndarray) -> np.ndarray:
    """The rest is drawn at even steps of its chances, so each stands for an equal share of it."""
    count = min(_LIKELIEST, len(chances))
    likeliest = np.argpartition(chances, -count)[-count:]
    rest = chances.astype(np.float64)
    rest[likeliest] = 0
    reached = rest.cumsum()
    drawn = np.searchsorted(reached, (np.arange(_DRAWN) + 0.5) / _DRAWN * reached[-1])
    return np.concatenate([likeliest, drawn]).astype(np.int32)


def _divergence(ours: np.ndarray, theirs: np.ndarray) -> float:
    """The mean KL, as Σ p (q/p - 1 - log q/p), whose terms are never negative."""
    p, q = (each.astype(np.float64).clip(1e-30) for each in (ours, theirs))
    terms = q / p - 1 - np.log(q / p)
    rest = (1 - p[:, :-_DRAWN].sum(axis=1)).clip(0)
    likeliest = (p * terms)[:, :-_DRAWN].sum(axis=1)
    return float((likeliest + rest * terms[:, -_DRAWN:].mean(axis=1)).mean())


def _read(context: TaskContext, reading: Reading) -> tuple[list[int], np.ndarray]:
    """The tokens that the decoder reads, and its logits at the last places among them."""
    model, steps, (tokens, wanted, _) = text_model(context), [], reading

    def run(graph: str, inputs: Mapping[str, Any]) -> Mapping[str, Any]:
        outputs = context.run(graph, inputs)
        if "logits" in outputs:
            steps.append(np.asarray(outputs["logits"][0], np.float32))
        return outputs

    def decoder() -> Decoder:
        return reading.decoder(replace(model, run_graph=run), run)

    tokens = tokens[: decoder().limit()]
    wanted = max(min(wanted, len(tokens), _MOST_PLACES), 1)
    start, first = len(tokens) - wanted, max(len(tokens) - _STEPS, 1)
    (reader := decoder()).scores(tokens[:first])
    at_once = list(np.concatenate(steps)[start:first])
    if sum(map(len, steps)) < first:  # The graph scores only its last token.
        reader, first, at_once = decoder(), start, []
    ends = range(max(first, start) + 1, len(tokens) + 1)
    logits = np.stack([*at_once, *(reader.scores(tokens[:end]) for end in ends)])
    model.finite(logits.max(axis=1))
    return tokens, logits
