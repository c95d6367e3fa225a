"""Drawing a token at random, from those that the temperature and the cut-offs leave."""

import numpy as np

from zoo_plugins.tasks.generation.rules import Scores, Tokens
from zoo_plugins.tasks.generation.settings import Settings

_COLUMNS = 1024
_COLDEST = 1e-20
"""A lower temperature would overflow the scores, and draw no other token."""


def draw(settings: Settings, scores: Scores, random: np.random.Generator) -> int:
    """The tokens stay in the order of their ids, so that rounding seldom changes a seed's draw."""
    tokens, left = candidates(settings, scores)
    reached = np.exp(left - left.max()).cumsum(dtype=np.float64)
    return int(tokens[reached.searchsorted(random.random() * reached[-1], "right")])


def candidates(settings: Settings, scores: Scores, least: int = 1) -> tuple[Tokens, Scores]:
    """The tokens that may be drawn, with their scores. Each cut-off sees what the last one left."""
    tokens = highest(scores, max(settings.top_k, least) if settings.top_k else len(scores))
    left = scores.take(tokens) / max(settings.temperature, _COLDEST)
    cut_offs = (
        (_top_p, settings.top_p, settings.top_p < 1),
        (_min_p, settings.min_p, settings.min_p > 0),
        (_typical, settings.typical_p, settings.typical_p < 1),
        (_epsilon, settings.epsilon_cutoff, 0 < settings.epsilon_cutoff < 1),
        (_eta, settings.eta_cutoff, 0 < settings.eta_cutoff < 1),
    )
    for cut_off, value, is_on in cut_offs:
        if is_on and len(tokens) > least:
            chances = np.exp(left - left.max())
            merit, bar = cut_off(chances / chances.sum(), value)
            if np.count_nonzero(kept := merit >= bar) < least:
                kept = merit >= np.partition(merit, -least)[-least]
            tokens, left = tokens[kept], left[kept]
    return tokens, left


def highest(scores: Scores, count: int) -> Tokens:
    """The places of so many highest scores and of their equals, in order. No banned one counts."""
    bar = np.finfo(np.float32).min
    if count < _COLUMNS < len(scores):
        # The maxima of some columns bound it from below, at a tenth of the cost of a partition.
        maxima = scores[: len(scores) // _COLUMNS * _COLUMNS].reshape(-1, _COLUMNS).max(axis=0)
        bar = max(bar, np.partition(maxima, -count)[-count])
    places = np.flatnonzero(scores >= bar)
    if len(places) <= count:
        return places
    above = scores[places]
    kept: Tokens = places[above >= np.partition(above, -count)[-count]]
    return kept


# Each cut-off gives a merit for every token, and the least merit that stays.


def _top_p(chances: Scores, share: float) -> tuple[Scores, float]:
    # Together, such small ones cannot fill the share that is dropped. They need no sorting.
    rising = np.sort(chances[chances >= (1 - share) / len(chances) / 2])
    reached = rising.cumsum(dtype=np.float64)
    dropped = int(reached.searchsorted(reached[-1] - share, "right"))
    return chances, rising[min(dropped, len(rising) - 1)]


def _min_p(chances: Scores, share: float) -> tuple[Scores, float]:
    return chances, share * chances.max()


def _typical(chances: Scores, share: float) -> tuple[Scores, float]:
    surprises = _surprises(chances)
    merit = -np.abs(surprises - chances @ surprises)
    order = np.argsort(-merit)
    last = int(chances[order].cumsum(dtype=np.float64).searchsorted(share))
    return merit, merit[order[min(last, len(order) - 1)]]


def _epsilon(chances: Scores, least: float) -> tuple[Scores, float]:
    return chances, least


def _eta(chances: Scores, least: float) -> tuple[Scores, float]:
    return chances, min(least, np.sqrt(least) * np.exp(-chances @ _surprises(chances)))


def _surprises(chances: Scores) -> Scores:
    surprises: Scores = -np.log(chances.clip(np.finfo(np.float32).tiny))
    return surprises
