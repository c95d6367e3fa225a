"""Each measure, on answers whose figures can be worked out by hand."""

import numpy as np
import pytest

from zoo import UsageError
from zoo_plugins.tasks.measures.choices import Blanks, Classes, Ranking, Spans
from zoo_plugins.tasks.measures.sets import Entities, Objects
from zoo_plugins.tasks.measures.vectors import Vectors
from zoo_plugins.tasks.measures.words import Speech, Words


def means(findings):
    return {
        f.name: pytest.approx(np.average(f.values, weights=f.weights)) for f in findings.figures
    }


def scored(**scores):
    return [{"label": label, "score": score} for label, score in scores.items()]


def test_classes_tell_the_sure_ones_apart_and_put_a_sure_mistake_first():
    expected = [scored(cat=0.9, dog=0.1), scored(cat=0.4, dog=0.39), scored(dog=0.8), scored(dog=1)]
    found = [scored(dog=0.8, cat=0.2), scored(dog=0.4, cat=0.39), scored(DOG=0.6), scored(dog=1)]
    findings = Classes().compare(expected, found)
    assert means(findings) == {"same_class": 2 / 4, "same_class_when_sure": 2 / 3}
    assert findings.distances == sorted(findings.distances, reverse=True)


@pytest.mark.parametrize("measure", [Classes(), Ranking()])
def test_a_lone_score_is_judged_by_its_order_among_the_items(measure):
    expected, found = ([scored(a=x) for x in each] for each in ((1, 2, 3, 4), (1, 3, 2, 4)))
    assert means(measure.compare(expected, found))["same_order"] == 5 / 6


def test_passages_are_matched_by_their_place():
    def ranked(*order):
        return [[{"label": "", "index": at, "score": -rank} for rank, at in enumerate(order)]]

    findings = Ranking().compare(ranked(2, 0, 1), ranked(2, 1, 0))
    assert (means(findings)["same_order"], findings.same) == (2 / 3, [True])


def test_each_blank_counts():
    expected = [scored(a=1), [scored(b=1), scored(c=1)]]
    findings = Blanks().compare(expected, [scored(a=1), [scored(b=1), scored(d=1)]])
    assert (means(findings), findings.same) == ({"same_word": 2 / 3}, [True, False])


def test_a_longer_span_is_another_that_overlaps():
    expected, found = ([[{"start": 2, "end": end, "score": 1}]] for end in (5, 8))
    assert means(Spans().compare(expected, found)) == {"same_span": 0, "span_overlap": 0.5}


def test_texts_without_entities_do_not_flatter_the_f1():
    ada, rome = ({"label": "X", "start": at, "end": at + 3} for at in (0, 9))
    findings = Entities().compare([[ada, rome], [], []], [[ada], [], []])
    assert (means(findings), findings.same) == ({"same_entities": 2 / 3}, [False, True, True])


def test_a_box_may_move_a_little():
    def box(left):
        return [{"label": "cat", "box": {"xmin": left, "ymin": 0, "xmax": left + 10, "ymax": 10}}]

    assert Objects().compare([box(0), box(0)], [box(1), box(6)]).same == [True, False]


def test_the_word_error_rate_is_of_all_the_words():
    expected, found = ["the cat sat on the mat", "yes"], ["the cat sat on mat now then", "yes"]
    assert means(Words().compare(expected, found))["word_error_rate"] == 3 / 7
    assert means(Words().compare(["今天天气好"], ["今天天气坏"]))["word_error_rate"] == 1 / 5


def test_speech_has_no_capitals_or_punctuation():
    texts = [" Well, it's well-known."], ["WELL IT'S WELL KNOWN"]
    assert (Speech().compare(*texts).same, Words().compare(*texts).same) == ([True], [False])


def compared(expected, found):
    seen = ([Vectors().observe(None, None, v.tolist(), None) for v in s] for s in (expected, found))
    return Vectors().compare(*seen)


VECTORS, NOISE = np.random.default_rng(0).normal(size=(2, 60, 8))


def test_recall_is_that_of_a_plain_search():
    def nearest(vectors, at):
        unit = vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
        return set(np.argsort(-unit @ unit[at])[1:11])

    other = VECTORS + 0.3 * NOISE
    recall = np.mean([len(nearest(VECTORS, at) & nearest(other, at)) / 10 for at in range(60)])
    findings = compared(VECTORS, other)
    assert recall < 0.9 and means(findings)["recall_at_10"] == recall
    assert set(findings.related(7)[1]) < nearest(other, 7)


def test_vectors_of_another_size_have_the_same_neighbours_and_no_cosine():
    turned = VECTORS @ np.linalg.qr(NOISE[:12])[0].T
    assert means(compared(VECTORS, turned)) == {"recall_at_10": 1}
    with pytest.raises(UsageError, match="at least 4 items"):
        compared(VECTORS[:3], turned[:3])


def test_duplicates_may_change_places():
    copies = VECTORS[:3].repeat(20, axis=0)
    assert means(compared(copies, copies + 1e-3 * NOISE))["recall_at_10"] == 1
