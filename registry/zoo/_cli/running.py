"""`zoo run`."""

import textwrap
from typing import Any

import click

from zoo import RunResult
from zoo._cli.answers import answer_lines
from zoo._cli.invocation import Invocation, command
from zoo._cli.streaming import streaming
from zoo._cli.terminal import plain, show, show_json, tell, width

_INPUTS = ("text", "image", "audio")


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
