"""`zoo coverage`."""

from pathlib import Path

import click
import msgspec

from zoo._cli.coverage_table import report_lines
from zoo._cli.invocation import ExitCode, Invocation, command
from zoo._cli.progress import showing_progress
from zoo._cli.terminal import show, show_json, tell


@command(
    "report",
    "zoo coverage report",
    "zoo coverage report model.onnx --backend onnxruntime -o report.json",
    workers=True,
)
@click.argument("models", nargs=-1, metavar="[NAME|FILE...]")
@click.option(
    "--backend", "backends", multiple=True, metavar="B", help="Only this backend. Can be repeated."
)
@click.option("--format", "form", type=click.Choice(["table", "json"]), help="[default: table]")
@click.option("--output", "-o", metavar="FILE", help="Write it here, in the format of the suffix.")
def report(
    invocation: Invocation,
    models: tuple[str, ...],
    backends: tuple[str, ...],
    form: str | None,
    output: str | None,
) -> ExitCode:
    """Run models on every backend, and compare the results.

    Without names it takes every imported model. The watch list, of operators that often keep a
    model from running, is always included.
    """
    with showing_progress():
        measured = invocation.zoo.coverage(models or None, backends=backends or None)
    as_json = form == "json" or (not form and (invocation.json or str(output).endswith(".json")))
    if output is not None:
        text = click.unstyle("\n".join(report_lines(measured))).encode()
        Path(output).parent.mkdir(parents=True, exist_ok=True)
        Path(output).write_bytes((msgspec.json.encode(measured) if as_json else text) + b"\n")
        tell("note", f"wrote {output}")
    if invocation.json or (as_json and output is None):
        show_json(measured)
    elif output is None:
        show(*report_lines(measured))
    for problem in measured.problems:
        tell("error", problem)
    return ExitCode.CHECK_FAILED if measured.problems else ExitCode.DONE


coverage = click.Group(
    "coverage",
    commands=[report],
    help="Measure which models and operators run on which backends.",
    epilog="\b\nExample:\n  zoo coverage report",
)
