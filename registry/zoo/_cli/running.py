"""`zoo run`."""

import textwrap
from typing import Any

import click

from zoo import RunResult, UsageError
from zoo._cli.answers import answer_lines
from zoo._cli.invocation import Invocation, command
from zoo._cli.progress import showing_progress
from zoo._cli.terminal import plain, show, show_json, tell, width


@command(
    "run",
    'zoo run bert-base-cased --text "Paris is the [MASK] of France."',
    'zoo run distilbert-squad --text "Who sings?" --text "Ada sings."',
    "zoo run my-model --inputs in.npz --output out.npz",
    workers=True,
)
@click.argument("name")
@click.option("--text", multiple=True, metavar="T", help="The task's input. A question goes first.")
@click.option("--inputs", metavar="IN.npz", help="One array for each input, by name.")
@click.option("--output", "-o", metavar="OUT.npz", help="Write the graph's outputs here.")
@click.option("--backend", metavar="B", help="The runtime. [default: onnxruntime]")
@click.option(
    "--top-k", type=click.IntRange(1), default=5, metavar="N", help="Answers to show. [default: 5]"
)
def run(invocation: Invocation, name: str, text: tuple[str, ...], **options: Any) -> None:
    """Run a model on text, or on arrays."""
    if bool(text) == bool(options["inputs"]):
        raise UsageError("give either --text or --inputs", "`zoo show NAME` shows task and inputs")
    with showing_progress():
        result = invocation.zoo.run(name, text=text or None, **options)
    if invocation.json:
        show_json({"result": result.result, "task": result.task, "outputs": result.outputs})
    else:
        show(
            *map(plain, answer_lines(result.task, result.result) if text else _array_lines(result))
        )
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
