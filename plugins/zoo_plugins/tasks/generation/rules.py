"""What the settings do to the scores of the next token, in transformers' order."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
from numpy.typing import NDArray

from zoo_plugins.tasks.generation.settings import Settings, as_tuple

Scores = NDArray[np.float32]
Tokens = NDArray[np.int64]
Rule = Callable[[Scores, Tokens], None]
"""Changes the scores in place, given the tokens so far."""


def rules_for(
    settings: Settings, start: int, stop: int, source: Tokens, vocabulary: int
) -> list[Rule]:
    """The rules for growing a prompt of `start` tokens to `stop`. `source` is the text read."""

    def known(tokens: Sequence[int]) -> Tokens:
        """Settings that were copied from a larger model name tokens that this one lacks."""
        return np.array([token for token in tokens if 0 <= token < vocabulary], np.int64)

    ends, rules = known(settings.end_tokens), list[Rule]()
    if settings.sequence_bias:
        rules.append(_bias(settings.sequence_bias, vocabulary))
    if settings.encoder_repetition_penalty != 1:
        reward = 1 / settings.encoder_repetition_penalty
        rules.append(lambda scores, _: _penalise(reward, scores, source))
    if settings.repetition_penalty != 1:
        rules.append(partial(_penalise, settings.repetition_penalty))
    if size := settings.no_repeat_ngram_size:
        rules.append(lambda scores, tokens: _ban(scores, _repeats(size, tokens, tokens)))
    if copied := settings.encoder_no_repeat_ngram_size:
        rules.append(lambda scores, tokens: _ban(scores, _repeats(copied, source, tokens)))
    if bad := [word for word in settings.bad_words_ids if len(word) != 1 or word[0] not in ends]:
        rules.append(_bias([(word, -np.inf) for word in bad], vocabulary))
    new = settings.min_new_tokens
    if (shortest := settings.min_length if new is None else start + new) > start:
        rules.append(_at(range(shortest), _ban, ends))
    if settings.forced_bos_token_id is not None:
        rules.append(_at([1], _force, known([settings.forced_bos_token_id])))
    if forced_ends := as_tuple(settings.forced_eos_token_id):
        rules.append(_at([stop - 1], _force, known(forced_ends)))
    if decay := settings.exponential_decay_length_penalty:
        rules.append(partial(_hasten, ends, start + decay[0], decay[1]))
    if settings.suppress_tokens:
        rules.append(_at(range(stop), _ban, known(settings.suppress_tokens)))
    if settings.begin_suppress_tokens:
        first_free = start + (start == 1 and settings.forced_bos_token_id is not None)
        rules.append(_at([first_free], _ban, known(settings.begin_suppress_tokens)))
    return rules


def _at(lengths: Sequence[int], change: Rule, chosen: Tokens) -> Rule:
    def rule(scores: Scores, tokens: Tokens) -> None:
        if len(tokens) in lengths:
            change(scores, chosen)

    return rule


def _ban(scores: Scores, banned: Tokens) -> None:
    scores[banned[banned < len(scores)]] = -np.inf


def _force(scores: Scores, forced: Tokens) -> None:
    if len(forced):
        scores[:] = -np.inf
        scores[forced] = 0


def _penalise(penalty: float, scores: Scores, tokens: Tokens) -> None:
    """Scores below zero are multiplied, and the others divided."""
    seen = tokens if tokens.max(initial=0) < len(scores) else tokens[tokens < len(scores)]
    before, pick = scores.take(seen), np.minimum if penalty > 1 else np.maximum
    scores[seen] = pick(before * penalty, before / penalty)


def _repeats(size: int, earlier: Tokens, tokens: Tokens) -> Tokens:
    """The tokens that would complete a run of `size` which `earlier` already has."""
    if size == 1:
        return earlier
    if len(tokens) < size - 1:
        return earlier[:0]
    ends = np.flatnonzero(earlier[size - 2 : -1] == tokens[-1]) + size - 1
    for back in range(2, size):
        ends = ends[earlier[ends - back] == tokens[-back]]
    return earlier[ends]


def _bias(biases: Sequence[tuple[list[int], float]], vocabulary: int) -> Rule:
    """Words are looked up by their opening, since a list of bad ones may have thousands."""
    by_opening: dict[tuple[int, ...], dict[int, float]] = {}
    for word, bias in biases:
        if word and 0 <= word[-1] < vocabulary:
            by_opening.setdefault(tuple(word[:-1]), {})[word[-1]] = bias
    changes = {
        opening: (np.array([*last]), np.array([*last.values()], np.float32))
        for opening, last in by_opening.items()
    }
    lengths = sorted({*map(len, changes)})

    def rule(scores: Scores, tokens: Tokens) -> None:
        for length in lengths:
            opening = tuple(tokens[max(len(tokens) - length, 0) :].tolist())
            if len(opening) == length and (change := changes.get(opening)):
                scores[change[0]] += change[1]

    return rule


def _hasten(ends: Tokens, after: int, factor: float, scores: Scores, tokens: Tokens) -> None:
    if len(tokens) > after:
        allowed = ends[np.isfinite(scores[ends])]
        scores[allowed] += np.abs(scores[allowed]) * (factor ** (len(tokens) - after) - 1)
