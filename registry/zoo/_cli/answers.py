"""A task's answer as lines for a terminal."""

import math
import unicodedata
from typing import Any

_WIDTH = 80
_BAR = 20
_SHOWN_VALUES = 6
_SHOWN_TOKENS = 8
_UNBOUNDED = ("text-ranking", "text-classification", "sentence-similarity")
"""Tasks whose scores may be raw logits, for which a bar means nothing."""
_NOTHING = {"token-classification": "no entities found", "object-detection": "no objects found"}


def answer_lines(task: str | None, result: Any) -> list[str]:
    if isinstance(result, str):
        return result.splitlines()
    if not result:
        return [_NOTHING.get(task or "", "no answer")]
    first = result[0]
    if isinstance(first, dict):
        return _prediction_lines(task, result)
    if not isinstance(first, list | str):
        return [
            f"a vector of {len(result)} values, norm {math.hypot(*result):.4f}",
            _values(result),
        ]
    if isinstance(first, list) and first and not isinstance(first[0], list | dict):
        return _matrix_lines(result)
    lines = []
    for number, part in enumerate(result, 1):
        lines += ["", f"{number} of {len(result)}", *answer_lines(task, part)]
    return lines[1:]


def _prediction_lines(task: str | None, predictions: list[dict[str, Any]]) -> list[str]:
    scores = [f"{each['score']:.4f}" for each in predictions]
    has_bars = task not in _UNBOUNDED or all(0 <= each["score"] <= 1 for each in predictions)
    score_width = max(map(len, scores))
    room = _WIDTH - score_width - 2 - (_BAR + 2 if has_bars else 0)
    columns = [_aligned([each["label"] for each in predictions], room)]
    if task == "token-classification":
        kinds = _aligned([each["label"] for each in predictions], room // 2)
        words = _aligned([each["word"] for each in predictions], room - _cells(kinds[0]) - 2)
        columns = [words, kinds]
    elif "box" in predictions[0]:
        boxes = _aligned([_corners(each["box"]) for each in predictions], room // 2)
        names = _aligned([each["label"] for each in predictions], room - _cells(boxes[0]) - 2)
        columns = [names, boxes]
    columns.append([score.rjust(score_width) for score in scores])
    if has_bars:
        columns.append(["#" * round(each["score"] * _BAR) for each in predictions])
    lines = ["  ".join(cells).rstrip() for cells in zip(*columns, strict=True)]
    if task == "question-answering" and _cells(best := _one_line(predictions[0]["label"])) > room:
        return [best, "", *lines]
    return lines


def _corners(box: dict[str, float]) -> str:
    return "({xmin:.0f}, {ymin:.0f}) to ({xmax:.0f}, {ymax:.0f})".format_map(box)


def _matrix_lines(vectors: list[list[float]]) -> list[str]:
    lines = [f"{len(vectors)} vectors of {len(vectors[0])} values"]
    lines += map(_values, vectors[:_SHOWN_TOKENS])
    if len(vectors) > _SHOWN_TOKENS:
        lines.append(f"and {len(vectors) - _SHOWN_TOKENS} more; --json prints them all")
    return lines


def _values(vector: list[float]) -> str:
    shown = " ".join(f"{value:9.4f}" for value in vector[:_SHOWN_VALUES])
    return shown + (" ..." if len(vector) > _SHOWN_VALUES else "")


def _aligned(labels: list[str], room: int) -> list[str]:
    shortened = [_shortened(_one_line(label) or '""', room) for label in labels]
    width = max(map(_cells, shortened))
    return [label + " " * (width - _cells(label)) for label in shortened]


def _one_line(label: str) -> str:
    return " ".join(label.split())


def _shortened(label: str, room: int) -> str:
    if _cells(label) <= room:
        return label
    label = label[:room]
    while _cells(label) > room - 3:
        label = label[:-1]
    return label + "..."


def _cells(text: str) -> int:
    """The width on screen: two cells for a wide character, and none for a combining one."""
    return sum(
        0 if unicodedata.combining(c) else 2 if unicodedata.east_asian_width(c) in "WF" else 1
        for c in text
    )
