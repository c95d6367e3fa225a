"""How far apart two answers are, on cases that can be counted by hand."""

import pytest

from zoo._plugins.tasks import make_task, task_spec


def box(label, *corners):
    return {
        "label": label,
        "box": dict(zip(("xmin", "ymin", "xmax", "ymax"), corners, strict=True)),
    }


def span(label, start, end):
    return {"label": label, "start": start, "end": end}


CAT, DOG = {"label": "cat", "score": 0.6}, {"label": "dog", "score": 0.4}


@pytest.mark.parametrize(
    ("task", "expected", "found", "distance"),
    [
        ("text-classification", [CAT, DOG], [CAT | {"score": 0.9}], 0),
        ("image-classification", [CAT, DOG], [DOG, CAT], 1),
        ("fill-mask", [[CAT], [DOG]], [[CAT], [CAT]], 0.5),
        ("question-answering", [span("it", 0, 2)], [span("it", 9, 11)], 1),
        ("sentence-similarity", [{"index": 0}, {"index": 1}], [{"index": 1}, {"index": 0}], 1),
        ("sentence-similarity", [3, 4], [8, 6], 1 - 24 / 25),
        ("feature-extraction", [0, 0], [0, 0], 0),
        ("feature-extraction", [1, 0], [-1, 0], 1),
        ("token-classification", [], [], 0),
        (
            "token-classification",
            [span("PER", 0, 3), span("LOC", 5, 9)],
            [span("LOC", 5, 9)],
            1 / 3,
        ),
        ("object-detection", [box("cat", 0, 0, 10, 10)], [box("cat", 3, 0, 13, 10)], 0),
        ("object-detection", [box("cat", 0, 0, 10, 10)], [box("cat", 4, 0, 14, 10)], 1),
        ("object-detection", [box("cat", 0, 0, 9, 9)] * 2, [box("cat", 0, 0, 9, 9)], 1 / 3),
        ("translation", "the cat sat on the mat", "the cat sat the big mat", 2 / 6),
        ("translation", "a b c d", "x a b y z c d", 3 / 4),
        ("automatic-speech-recognition", "a b", "", 1),
        ("automatic-speech-recognition", "", "a b c", 1),
        ("automatic-speech-recognition", "", "", 0),
    ],
)
def test_the_distance(task, expected, found, distance):
    assert make_task(task_spec(task), {}).distance(expected, found) == pytest.approx(distance)
