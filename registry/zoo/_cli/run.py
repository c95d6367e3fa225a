"""`zoo run`."""

import json
import math
import re
import sys
import textwrap
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import IO, Any

import click
from msgspec import structs

from zoo import BatchResult, RunResult, UsageError, ZooError
from zoo._base.errors import error_fields
from zoo._base.events import Event, current_listener, listening
from zoo._base.wording import harmless_json
from zoo._cli.invocation import ExitCode, Invocation, command, data_option
from zoo._cli.progress import showing_progress
from zoo._cli.terminal import plain, show, show_json, tell, width
from zoo._plugins.tasks import task_spec
from zoo._runtime.request import RESERVED
from zoo._types.specs import TaskSpec

_INPUTS = ("text", "image", "audio")

_WIDTH = 80
_BAR = 20
_NARROWEST = 12
_SHOWN_VALUES = 6
_SHOWN_TOKENS = 8


@command(
    "run",
    'zoo run bert-base-cased --text "Paris is the [MASK] of France."',
    'zoo run distilbert-squad --text "Who sings?" --text-pair "Ada sings."',
    'zoo run distilgpt2 --text "Once upon a time" --max-new-tokens 40',
    'zoo run my-chat-model --system "Be brief." --text "Why is the sky blue?"',
    "zoo run resnet-50 --image cat.jpg",
    "zoo run detr-resnet-50 --image street.jpg -o boxes.png",
    "zoo run whisper-tiny --audio talk.mp3",
    "zoo run all-MiniLM-L6-v2 --data sentences.txt -o vectors.npy",
    "zoo run my-model --inputs in.npz --output out.npz",
    workers=True,
)
@click.argument("name")
@click.option("--text", multiple=True, metavar="T", help="The task's input. Repeat it for more.")
@click.option("--text-pair", multiple=True, metavar="T", help="The second text of each pair.")
@click.option("--system", metavar="S", help="A chat model's system prompt.")
@click.option(
    "--messages",
    type=click.File("rb"),
    metavar="FILE.json",
    help="A conversation for a chat model: a list of objects with role and content.",
)
@click.option("--raw", is_flag=True, help="Give the text as it is, with no chat template.")
@click.option("--image", multiple=True, metavar="FILE", help="A picture, for a task that looks.")
@click.option("--audio", multiple=True, metavar="FILE", help="A sound, for a task that listens.")
@click.option("--inputs", metavar="IN.npz", help="One array for each input, by name.")
@data_option
@click.option(
    "--batch-size",
    type=click.IntRange(1),
    metavar="N",
    help="Items of --data in one run. [default: by their size]",
)
@click.option(
    "--output",
    "-o",
    metavar="FILE",
    help="Write the graph's outputs as .npz, a drawing of the answer as .png or .jpg, or the "
    "answers to --data as .jsonl or .npy.",
)
@click.option("--force", is_flag=True, help="Let -o replace a file that zoo did not write.")
@click.option(
    "--backend", metavar="B", help="The runtime. [default: a tuned model's own, or onnxruntime]"
)
@click.option(
    "--top-k",
    type=click.IntRange(1),
    metavar="N",
    help="Answers to show, or tokens to sample from. [default: 5 answers]",
)
@click.option(
    "--max-new-tokens",
    type=click.IntRange(1),
    metavar="N",
    help="Write at most this many tokens. [default: the model's own, or 256]",
)
@click.option("--seed", type=click.IntRange(0), metavar="N", help="Makes sampling repeatable.")
@click.option(
    "--label", "labels", multiple=True, metavar="L", help="A class for zero-shot-classification."
)
@click.option(
    "--set", "settings", multiple=True, metavar="KEY=VALUE", help="A setting of the model's task."
)
def run(invocation: Invocation, name: str, settings: Sequence[str], **options: Any) -> ExitCode:
    """Run a model on text, a picture, a sound or arrays, or on a file or folder of them."""
    options |= {"messages": _read_messages(options["messages"]), "raw": options["raw"] or None}
    # Several texts that are written one after the other would run together.
    streams = not invocation.json and all(len(options[kind]) < 2 for kind in _INPUTS)
    streams &= not any(isinstance(each, list) for each in options["messages"] or ())
    options |= {key: list(options[key]) or None for key in (*_INPUTS, "text_pair", "labels")}
    for key, value in map(parse_setting, settings):
        if options.get(key) is not None:
            raise UsageError(f"{key} is set twice", 'a list is JSON: --set \'KEY=["a", "b"]\'')
        options[key] = value
    if options["data"] is not None:
        return _run_data(invocation, name, options)
    with streaming() as write:
        result = invocation.zoo.run(name, on_text=write if streams else None, **options)
    if invocation.json:
        show_json(result)
    elif result.task is None:
        show(*map(plain, _array_lines(result)))
    elif not (streams and isinstance(result.result, str)):
        show(*map(plain, answer_lines(result.task, result.result)))
    elif not result.result:
        tell("note", "the model wrote no text")
    if options["output"]:
        tell("note", f"wrote {options['output']}")
    return ExitCode.DONE


def _read_messages(file: IO[bytes] | None) -> list[Any] | None:
    """A list, alone or as the `messages` of an object, as in a line of --data."""
    if file is None:
        return None
    hint = 'write it as [{"role": "user", "content": "Hello."}]'
    try:
        found = json.loads(file.read())
    except (ValueError, RecursionError) as error:
        if str(error).startswith("Extra data"):
            hint += ", or give a file with a conversation on each line as --data"
        raise UsageError(f"the file of --messages is no JSON: {error}", hint) from error
    messages = found.get("messages") if isinstance(found, dict) else found
    if not isinstance(messages, list):
        raise UsageError("the file of --messages holds no list of messages", hint)
    if isinstance(found, dict) and (others := found.keys() - {"messages"}):
        raise UsageError(
            f"the file of --messages also has {', '.join(sorted(others))}",
            "leave only the messages in it, and give settings with --set",
        )
    return messages


def _run_data(invocation: Invocation, name: str, options: dict[str, Any]) -> ExitCode:
    from zoo._runtime.answers import MOST_TOLD
    from zoo._runtime.results_file import result_line

    output, faults = options["output"], list[ZooError]()
    with showing_progress() as paused:

        def show_result(result: Any) -> None:
            if isinstance(result, ZooError) and len(faults) < MOST_TOLD:
                with paused():
                    tell("error", result.message)
                    if result.hint and all(result.hint != each.hint for each in faults):
                        tell("hint", result.hint)
                faults.append(result)
            if invocation.json and not output:
                kept.append(None if isinstance(result, ZooError) else result)
            elif not output:
                if sys.stdout.isatty():
                    current_listener()(Event("text", ""))
                sys.stdout.buffer.write(
                    harmless_json(result_line(result).decode()[:-1]).encode() + b"\n"
                )
                sys.stdout.buffer.flush()

        kept: list[Any] = []
        result = invocation.zoo.run(name, on_result=show_result, **options)
    assert isinstance(result, BatchResult)
    if invocation.json:
        fields = structs.asdict(result) | {"result": kept or None}
        show_json(fields | ({"error": error_fields(faults[0])} if faults else {}))
    if output:
        tell("note", f"wrote {output}")
    if result.failed:
        tell("error", f"{result.failed:,} of {result.items:,} items got no answer")
    return ExitCode.NOT_DONE if result.failed else ExitCode.DONE


def parse_setting(text: str) -> tuple[str, Any]:
    """Only a JSON list or object is parsed here. The type of any other value is the task's."""
    key, equals, value = text.partition("=")
    if not equals or not key.isidentifier():
        raise UsageError(f"cannot read the setting {text}", "write it as --set KEY=VALUE")
    if key in RESERVED:
        raise UsageError(f"{key} is no setting of a task", "`zoo run --help` lists the flags")
    if value.startswith(("[", "{")) and value != "{}":  # That one is a template.
        with suppress(ValueError, RecursionError):
            return key, json.loads(value)
    return key, value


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
    """An answer is laid out by its shape, and by what its task's spec says."""
    return _lines(task_spec(task) or TaskSpec(name="", target=""), result)


def _lines(task: TaskSpec, result: Any) -> list[str]:
    if isinstance(result, str):
        return result.splitlines()
    if result is None or (isinstance(result, list | tuple | dict) and not result):
        return [task.nothing]
    if isinstance(result, dict) and result.keys() == {"text", "chunks"}:
        with suppress(LookupError, TypeError, ValueError):  # Another plugin's chunks may differ.
            return [_timed_line(chunk) for chunk in result["chunks"]] or [task.nothing]
    if isinstance(result, dict):
        keys = _aligned(list(map(str, result)), _WIDTH // 2)
        values = _aligned(list(map(_brief, result.values())), _WIDTH - _cells(keys[0]) - 2)
        return [f"{key}  {value}".rstrip() for key, value in zip(keys, values, strict=True)]
    if not isinstance(result, list | tuple):
        return [_brief(result)]
    if all(isinstance(each, dict) and each for each in result):
        return _table_lines(task, result)
    if _is_vector(result):
        return [
            f"a vector of {len(result)} values, norm {math.hypot(*result):.4f}",
            _values(result),
        ]
    if all(_is_vector(each) and len(each) == len(result[0]) for each in result):
        return _matrix_lines(result)
    lines = []
    for number, part in enumerate(result, 1):
        lines += ["", f"{number} of {len(result)}", *_lines(task, part)]
    return lines[1:]


def _timed_line(chunk: dict[str, Any]) -> str:
    start, end = ("?" if time is None else f"{time:.2f}" for time in chunk["timestamp"])
    return f"{start:>7} to {end:>7}  {_one_line(chunk['text'])}"


def _is_vector(value: Any) -> bool:
    is_sequence = isinstance(value, list | tuple) and len(value) > 0
    return is_sequence and all(isinstance(each, int | float) for each in value)


def _table_lines(task: TaskSpec, rows: Sequence[dict[str, Any]]) -> list[str]:
    """A row's `score` comes last, with a bar unless the scores are raw logits."""
    scores = [row["score"] for row in rows if isinstance(row.get("score"), int | float)]
    last: list[list[str]] = []
    room = _WIDTH
    if is_scored := len(scores) == len(rows):
        figures = [f"{score:.4f}" for score in scores]
        last.append([figure.rjust(max(map(len, figures))) for figure in figures])
        room -= len(last[0][0]) + 2
        if all(0 <= score <= 1 for score in scores):
            last.append(["#" * round(score * _BAR) for score in scores])
            room -= _BAR + 2
    columns = _columns(task, rows, is_scored)
    best = _one_line(columns[0][0]) if columns and task.best_in_full else ""
    above = [best, ""] if _cells(best) > room else []
    for place in reversed(range(len(columns))):  # The first gets the room that the others leave.
        spare = room - sum(max(map(_cells, column)) + 2 for column in columns[:place])
        columns[place] = _aligned(columns[place], max(room // (place + 1), spare, _NARROWEST))
        room -= _cells(columns[place][0]) + 2
    return above + ["  ".join(cells).rstrip() for cells in zip(*columns, *last, strict=True)]


def _columns(task: TaskSpec, rows: Sequence[dict[str, Any]], is_scored: bool) -> list[list[str]]:
    with suppress(LookupError, AttributeError, TypeError, ValueError):  # A plugin's wrong template.
        if task.columns:
            return [[column.format_map(row) for row in rows] for column in task.columns]
    keys = dict.fromkeys(key for row in rows for key in row if key != "score" or not is_scored)
    return [[_cell(row, key) for row in rows] for key in keys]


def _cell(row: dict[str, Any], key: str) -> str:
    """A label speaks for itself."""
    return "-" if key not in row else f"{key}=" * (key != "label") + _brief(row[key])


def _brief(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.6g}"
    if isinstance(value, list | tuple):
        if len(value) > _SHOWN_VALUES and all(map(_is_vector, value)):
            low, high = min(map(min, value)), max(map(max, value))
            return f"{len(value)} rows of {len(value[0])} values, from {low:.4g} to {high:.4g}"
        more = ", ..." * (len(value) > _SHOWN_VALUES)
        return f"[{', '.join(map(_brief, value[:_SHOWN_VALUES]))}{more}]"
    return str(value)


def _matrix_lines(vectors: Sequence[Sequence[float]]) -> list[str]:
    lines = [f"{len(vectors)} vectors of {len(vectors[0])} values"]
    lines += map(_values, vectors[:_SHOWN_TOKENS])
    if len(vectors) > _SHOWN_TOKENS:
        lines.append(f"and {len(vectors) - _SHOWN_TOKENS} more; --json prints them all")
    return lines


def _values(vector: Sequence[float]) -> str:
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
