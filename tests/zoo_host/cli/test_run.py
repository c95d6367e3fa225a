import pytest

from zoo._cli.run import answer_lines


def test_words_and_scores_line_up_on_screen():
    answer = [{"label": "capital", "score": 0.5}, {"label": "東京", "score": 0.1}]
    assert answer_lines("fill-mask", answer) == [
        "capital  0.5000  ##########",
        "東京     0.1000  ##",
    ]


def test_a_long_passage_stays_on_one_line_and_logits_get_no_bar():
    answer = [{"label": "one\ntwo " * 40, "score": 8.5}, {"label": "three", "score": -11.25}]
    first, second = answer_lines("text-ranking", answer)
    assert first.startswith("one two one two")
    assert first.endswith("...    8.5000")
    assert second.endswith("-11.2500")
    assert len(first) == len(second) == 80


def test_entities_show_their_words():
    entity = {"label": "LOC", "score": 0.05, "word": "New York"}
    assert answer_lines("token-classification", [[entity], []]) == [
        "1 of 2",
        "New York  LOC  0.0500  #",
        "",
        "2 of 2",
        "no entities found",
    ]


def test_vectors_are_summarised():
    assert answer_lines("feature-extraction", [0.5] * 16)[0] == "a vector of 16 values, norm 2.0000"
    lines = answer_lines("feature-extraction", [[0.5] * 768] * 100)
    assert lines[0] == "100 vectors of 768 values"
    assert len(lines) == 10
    assert max(map(len, lines)) <= 80


def test_a_detection_shows_its_corners():
    box = {"xmin": 4, "ymin": 8, "xmax": 120, "ymax": 64}
    lines = answer_lines("object-detection", [{"label": "cat", "score": 0.25, "box": box}])
    assert lines == ["cat  (4, 8) to (120, 64)  0.2500  #####"]
    box = {"xmin": 1200, "ymin": 1100, "xmax": 4000, "ymax": 3000}
    lines = answer_lines("object-detection", [{"label": "cat", "score": 0.25, "box": box}])
    assert lines == ["cat  (1200, 1100) to (4000, 3000)  0.2500  #####"]
    assert answer_lines("object-detection", []) == ["no objects found"]


@pytest.mark.parametrize(
    ("answer", "lines"),
    [
        (0.123456789, ["0.123457"]),
        (0, ["0"]),
        (None, ["no answer"]),
        ({"depth": 2.5, "box": [0] * 9}, ["depth  2.5", "box    [0, 0, 0, 0, 0, 0, ...]"]),
        ([{"label": "cat", "at": 3, "score": 0.1}], ["cat  at=3  0.1000  ##"]),
        ([{"from": 0, "to": 1.5}, {"from": 10}], ["from=0   to=1.5", "from=10  -"]),
        ([True, [None]], ["1 of 2", "True", "", "2 of 2", "1 of 1", "no answer"]),
    ],
)
def test_an_answer_of_any_shape_is_readable(answer, lines):
    assert answer_lines("of-a-third-party", answer) == lines
