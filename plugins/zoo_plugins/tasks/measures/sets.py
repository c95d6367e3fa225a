"""Answers that list what was found: the entities of a text, and the objects in a picture."""

from collections.abc import Callable, Sequence

from zoo.plugin import Figure, Findings, Measure
from zoo_plugins.tasks.distances import is_same_object, unmatched_share
from zoo_plugins.tasks.scores import Prediction

Answers = Sequence[Sequence[Prediction]]


class Entities(Measure):
    def compare(self, expected: Answers, found: Answers) -> Findings:
        def match(one: Prediction, other: Prediction) -> bool:
            return all(one[key] == other[key] for key in ("label", "start", "end"))

        return _f1("same_entities", expected, found, match, leeway=1)


class Objects(Measure):
    def compare(self, expected: Answers, found: Answers) -> Findings:
        # A box whose score is at the threshold comes and goes.
        return _f1("same_boxes", expected, found, is_same_object, leeway=2)


def _f1(
    name: str,
    expected: Answers,
    found: Answers,
    match: Callable[[Prediction, Prediction], bool],
    leeway: float,
) -> Findings:
    """Over all that either found, so that items with nothing in them do not flatter it."""
    pairs = list(zip(expected, found, strict=True))
    distances = [unmatched_share(ours, theirs, match) for ours, theirs in pairs]
    counts = [(len(ours) + len(theirs)) / 2 for ours, theirs in pairs]
    return Findings(
        figures=[Figure(name, [1 - each for each in distances], counts if any(counts) else None)],
        same=[not each for each in distances],
        distances=distances,
        leeway=leeway,
    )
