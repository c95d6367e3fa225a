"""The ways to choose a text's tokens: one after the other, or by following several beams."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple, NoReturn

import numpy as np

from zoo.plugin import ZooError
from zoo_plugins.tasks.generation import sampling
from zoo_plugins.tasks.generation.decoder import Beams, Decoder
from zoo_plugins.tasks.generation.rules import Rule, Scores, Tokens, rules_for
from zoo_plugins.tasks.generation.settings import Settings


class _Beam(NamedTuple):
    score: np.float32
    origin: int
    """The row that it grew from."""
    tokens: Tokens


@dataclass(kw_only=True)
class Search:
    """Grows one prompt to at most `stop` tokens. `source` is the text that the model read."""

    settings: Settings
    decoder: Decoder
    prompt: Tokens
    source: Tokens
    stop: int
    last_rules: Sequence[Rule]
    has_ended: Callable[[Tokens], bool]
    check_finite: Callable[[Scores], object]
    _rules: list[Rule] | None = field(default=None, init=False)

    def __iter__(self) -> Iterator[Tokens]:
        """All tokens so far, each time that a further one is certain."""
        if self.settings.num_beams == 1:
            return self._one_by_one()
        best = self._best_beam()
        return (best[: end + 1] for end in range(len(self.prompt), len(best)))

    @cached_property
    def _random(self) -> np.random.Generator:
        """Its own, whatever else is in the batch. Other prompts get other draws from one seed."""
        seed = self.settings.seed
        read = [*self.source.tolist(), *self.prompt.tolist()]
        return np.random.default_rng(None if seed is None else [seed, *read])

    def _one_by_one(self) -> Iterator[Tokens]:
        tokens, samples = self.prompt, self.settings.samples
        while len(tokens) < self.stop:
            self._apply_rules(scores := self.decoder.scores(tokens), tokens)
            token = int(scores.argmax())
            if not np.isfinite(scores[token]):  # A NaN counts as the best.
                self.check_finite(scores)
                _all_are_banned()
            if samples:
                token = sampling.draw(self.settings, scores, self._random)
            yield (tokens := np.append(tokens, token))
            if self.has_ended(tokens):
                return

    def _best_beam(self) -> Tokens:
        width, rows = self.settings.num_beams, Beams(self.decoder)
        running, finished = [_Beam(np.float32(0), 0, self.prompt)], list[_Beam]()
        while running and not self._is_settled(running[0], finished):
            logits = rows.scores([b.tokens for b in running], [b.origin for b in running])
            grown, running = self._grown(running, logits), []
            for rank, beam in enumerate(grown):
                if len(beam.tokens) < self.stop and not self.has_ended(beam.tokens):
                    running.append(beam)
                elif rank < width:  # The others are only there to take the place of those that end.
                    finished.append(beam._replace(score=self._merit(beam, len(beam.tokens))))
            running = running[:width]
            finished = sorted(finished, key=lambda beam: -beam.score)[:width]
        return finished[0].tokens if finished else _all_are_banned()

    def _grown(self, beams: Sequence[_Beam], logits: Scores) -> list[_Beam]:
        """The best ways to go on, best first. They are enough for each beam to end in every way."""
        settings = self.settings
        ways = max(2, 1 + len(settings.end_tokens))
        count, origins, tokens, sums = ways * settings.num_beams, [], [], []
        for origin, (beam, scores) in enumerate(zip(beams, logits, strict=True)):
            if not np.isfinite(scores.max()):
                self.check_finite(scores)
                continue
            _normalise(scores)
            self._apply_rules(scores, beam.tokens)
            if settings.samples:
                best, left = sampling.candidates(settings, scores, ways)
                scores = np.full_like(scores, -np.inf)
                scores[best] = left
            else:
                best = sampling.highest(scores, count)
            if settings.renormalize_logits and len(best):
                _normalise(scores)
            origins.append(np.full(len(best), origin))
            tokens.append(best)
            sums.append(scores[best] + beam.score)
        if not sums:
            return []
        row, token, total = (np.concatenate(each) for each in (origins, tokens, sums))
        order = np.argsort(-total, kind="stable")
        if settings.samples:  # The highest after Gumbel noise are a draw without replacement.
            noisy = (total + self._random.gumbel(size=len(total)))[order]
            order = order[np.sort(np.argsort(-noisy)[:count])]
        return [
            _Beam(total[at], int(row[at]), np.append(beams[row[at]].tokens, token[at]))
            for at in order[:count]
        ]

    def _is_settled(self, best: _Beam, finished: Sequence[_Beam]) -> bool:
        """Whether the best running beam is not expected to beat any of the finished ones."""
        settings = self.settings
        if len(finished) < settings.num_beams:
            return False
        may_gain = settings.early_stopping == "never" and settings.length_penalty > 0
        hope = self._merit(best, self.stop if may_gain else len(best.tokens))
        return settings.early_stopping is True or bool(hope <= finished[-1].score)

    def _merit(self, beam: _Beam, length: int) -> np.float32:
        written = length - len(self.prompt)
        return np.float32(float(beam.score) / written**self.settings.length_penalty)

    def _apply_rules(self, scores: Scores, tokens: Tokens) -> None:
        if self._rules is None:
            own = rules_for(self.settings, len(self.prompt), self.stop, self.source, len(scores))
            self._rules = [*own, *self.last_rules]
        for rule in self._rules:
            rule(scores, tokens)


def _normalise(scores: Scores) -> None:
    """They become the logarithms of chances."""
    scores -= scores.max()
    scores -= np.log(np.exp(scores).sum())


def _all_are_banned() -> NoReturn:
    raise ZooError(
        "the settings ban every token that could come next",
        "loosen no_repeat_ngram_size, bad_words_ids or suppress_tokens with `--set`",
    )
