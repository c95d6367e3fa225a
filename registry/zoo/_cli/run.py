"""`zoo run`."""

import math
import re
import textwrap
import unicodedata
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import click

from zoo import RunResult
from zoo._base.events import Event, current_listener, listening
from zoo._cli.invocation import Invocation, command
from zoo._cli.progress import showing_progress
from zoo._cli.terminal import plain, show, show_json, tell, width

_INPUTS = ("text", "image", "audio")

_WIDTH = 80
_BAR = 20
_SHOWN_VALUES = 6
_SHOWN_TOKENS = 8
_UNBOUNDED = ("text-ranking", "text-classification", "sentence-similarity")
"""Tasks whose scores may be raw logits, for which a bar means nothing."""
_NOTHING = {"token-classification": "no entities found", "object-detection": "no objects found"}


@command(
    "run",
    'zoo run bert-base-cased --text "Paris is the [MASK] of France."',
    'zoo run distilbert-squad --text "Who sings?" --text-pair "Ada sings."',
    'zoo run distilgpt2 --text "Once upon a time" --max-new-tokens 40',
    "zoo run resnet-50 --image cat.jpg",
    "zoo run whisper-tiny --audio talk.mp3",
    "zoo run my-model --inputs in.npz --output out.npz",
    workers=True,
)
@click.argument("name")
@click.option("--text", multiple=True, metavar="T", help="The task's input. Repeat it for more.")
@click.option("--text-pair", multiple=True, metavar="T", help="The second text of each pair.")
@click.option("--image", multiple=True, metavar="FILE", help="A picture, for a task that looks.")
@click.option("--audio", multiple=True, metavar="FILE", help="A sound, for a task that listens.")
@click.option("--inputs", metavar="IN.npz", help="One array for each input, by name.")
@click.option("--output", "-o", metavar="OUT.npz", help="Write the graph's outputs here.")
@click.option("--force", is_flag=True, help="Let -o replace a file that zoo did not write.")
@click.option(
    "--backend", metavar="B", help="The runtime. [default: a tuned model's own, or onnxruntime]"
)
@click.option(
    "--top-k", type=click.IntRange(1), default=5, metavar="N", help="Answers to show. [default: 5]"
)
@click.option(
    "--max-new-tokens",
    type=click.IntRange(1),
    metavar="N",
    help="Write at most this many tokens. [default: the model's own, or 256]",
)
@click.option(
    "--label", "labels", multiple=True, metavar="L", help="A class for zero-shot-classification."
)
def run(invocation: Invocation, name: str, **options: Any) -> None:
    """Run a model on text, a picture, a sound or arrays."""
    # Several texts that are written one after the other would run together.
    streams = not invocation.json and all(len(options[kind]) < 2 for kind in _INPUTS)
    options |= {key: list(options[key]) or None for key in (*_INPUTS, "text_pair", "labels")}
    with streaming() as write:
        result = invocation.zoo.run(name, on_text=write if streams else None, **options)
    if invocation.json:
        show_json(result)
    elif result.task is None:
        show(*map(plain, _array_lines(result)))
    elif not isinstance(result.result, str):
        show(*map(plain, answer_lines(result.task, result.result)))
    elif not result.result:
        tell("note", "the model wrote no text")
    if options["output"]:
        tell("note", f"wrote {options['output']}")


def _array_lines(result: RunResult) -> list[str]:
    import numpy as np

    lines = []
    for name, value in result.result.items():
        if isinstance(value, np.ndarray):
            lines.append(f"{name}  {value.dtype.name}{list(value.shape)}")
            text = np.array2string(
                value, width() - 2, precision=4, suppress_small=True, threshold=24, edgeitems=2
            )
            lines += [f"  {line}" for line in text.splitlines() if line]
        else:
            lines += [name, f"  {textwrap.shorten(repr(value), 4 * width(), placeholder=' ...')}"]
    return lines


@contextmanager
def streaming() -> Iterator[Callable[[str], None]]:
    """Shows progress until the first piece is written, and keeps messages out of the text."""
    written, held = "", list[Event]()
    with showing_progress():
        outer = current_listener()

        def write(piece: str) -> None:
            nonlocal written
            outer(Event("text", piece))
            click.echo(_harmless(piece), nl=False)
            written = piece

        try:
            with listening(lambda event: held.append(event) if written else outer(event)):
                yield write
        finally:
            if written and not written.endswith("\n"):
                click.echo()
            for event in dict.fromkeys(held):
                outer(event)


def _harmless(piece: str) -> str:
    """Lines and tabs stay, and other controls are spelled out."""
    return re.sub(r"[^\n\t]+", lambda line: plain(line[0]), piece)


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
