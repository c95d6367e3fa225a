"""What the settings do to the scores of the next token, in transformers' order."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial

import numpy as np
from numpy.typing import NDArray

from zoo_plugins.tasks.generation.settings import Settings, as_list

Scores = NDArray[np.float32]
Rule = Callable[[Scores, list[int]], None]
"""Changes the scores in place, given the tokens so far."""


def rules_for(settings: Settings, start: int, stop: int, source: list[int]) -> list[Rule]:
    """The rules for growing a prompt of `start` tokens to `stop`. `source` is the text read."""
    ends, rules = settings.end_tokens, list[Rule]()
    if settings.sequence_bias:
        rules.append(partial(_bias, settings.sequence_bias))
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
        rules.append(partial(_bias, [(word, -np.inf) for word in bad]))
    new = settings.min_new_tokens
    if (shortest := settings.min_length if new is None else start + new) > start:
        rules.append(_at(range(shortest), _ban, ends))
    if settings.forced_bos_token_id is not None:
        rules.append(_at([1], _force, [settings.forced_bos_token_id]))
    if forced_ends := as_list(settings.forced_eos_token_id):
        rules.append(_at([stop - 1], _force, forced_ends))
    if decay := settings.exponential_decay_length_penalty:
        rules.append(partial(_hasten, ends, start + decay[0], decay[1]))
    if settings.suppress_tokens:
        rules.append(lambda scores, _: _ban(scores, settings.suppress_tokens))
    if settings.begin_suppress_tokens:
        first_free = start + (start == 1 and settings.forced_bos_token_id is not None)
        rules.append(_at([first_free], _ban, settings.begin_suppress_tokens))
    return rules


def _at(
    lengths: Sequence[int], change: Callable[[Scores, list[int]], None], chosen: list[int]
) -> Rule:
    def rule(scores: Scores, tokens: list[int]) -> None:
        if len(tokens) in lengths:
            change(scores, chosen)

    return rule


def _known(scores: Scores, tokens: Iterable[int]) -> list[int]:
    """Settings that were copied from a larger model name tokens that this one lacks."""
    return [token for token in tokens if 0 <= token < len(scores)]


def _ban(scores: Scores, banned: list[int]) -> None:
    scores[_known(scores, banned)] = -np.inf


def _force(scores: Scores, forced: list[int]) -> None:
    if known := _known(scores, forced):
        scores[:] = -np.inf
        scores[known] = 0


def _penalise(penalty: float, scores: Scores, tokens: list[int]) -> None:
    seen = _known(scores, set(tokens))
    scores[seen] = np.where(scores[seen] < 0, scores[seen] * penalty, scores[seen] / penalty)


def _repeats(size: int, earlier: list[int], tokens: list[int]) -> list[int]:
    """The tokens that would complete a run of `size` which `earlier` already has."""
    if len(tokens) < size - 1:
        return []
    opening = tokens[len(tokens) - size + 1 :]
    return [
        earlier[at]
        for at in range(size - 1, len(earlier))
        if earlier[at - size + 1 : at] == opening
    ]


def _bias(biases: Sequence[tuple[list[int], float]], scores: Scores, tokens: list[int]) -> None:
    for word, bias in biases:
        if len(word) == 1 or tokens[1 - len(word) :] == word[:-1]:
            scores[_known(scores, word[-1:])] += bias


def _hasten(ends: list[int], after: int, factor: float, scores: Scores, tokens: list[int]) -> None:
    if len(tokens) > after:
        allowed = [end for end in _known(scores, ends) if np.isfinite(scores[end])]
        scores[allowed] += np.abs(scores[allowed]) * (factor ** (len(tokens) - after) - 1)
