"""`zoo export`."""

from typing import Any

import click

from zoo import ExportResult
from zoo._catalog.notation import parse_dim_range
from zoo._cli.invocation import Invocation, command, data_option, once_each
from zoo._cli.progress import showing_progress
from zoo._cli.terminal import fields, plain, show, show_json, tell


@command(
    "export",
    "zoo export bert-base-cased -o bert",
    "zoo export fused.onnx -o plain --for tract",
    "zoo export bert-base-cased -o bert --dim batch=1 --dim sequence=1..128",
    "zoo export distilgpt2 -o ios --to coreml --dim sequence=64",
    workers=True,
)
@click.argument("name", metavar="NAME|FILE")
@click.option("--output", "-o", "folder", required=True, metavar="DIR", help="The folder to write.")
@click.option(
    "--to",
    default="onnx",
    metavar="FORMAT",
    help="onnx, transformers.js, genai, coreml or a plugin's, with any options. [default: onnx]",
)
@click.option(
    "--for", "backend", metavar="BACKEND", help="Apply the fewest passes that make it run there."
)
@click.option("--opset", type=click.IntRange(1), metavar="N", help="Convert it to this opset.")
@click.option(
    "--dim", "dims", multiple=True, metavar="NAME=SIZE|LOW..HIGH", help="Pin or bound a dimension."
)
@click.option(
    "--no-verify", "verify", flag_value=False, default=True, help="Do not run the written files."
)
@data_option
@click.option("--include-data", is_flag=True, help="Put rows of the data or bundle in io.npz.")
@click.option("--force", is_flag=True, help="Overwrite files that zoo did not leave as they are.")
def export(
    invocation: Invocation, name: str, folder: str, dims: tuple[str, ...], **options: Any
) -> None:
    """Write a model as a folder that works without zoo.

    The written files are run and compared before the folder appears.
    """
    sizes = once_each(map(parse_dim_range, dims))
    ranges = {dim: (size.low, size.high or size.low) for dim, size in sizes.items()}
    with showing_progress():
        result = invocation.zoo.export(name, folder, dims=ranges, **options)
    if invocation.json:
        show_json(result)
    else:
        show(f"{plain(result.name)}: exported to {plain(folder)}", *fields(_rows(result)))
        # A note's second line is a command, which could not be copied if it were wrapped.
        for hint in filter(None, (note.partition("\n")[2] for note in result.notes)):
            tell("hint", hint)


def _rows(result: ExportResult) -> list[tuple[str, str]]:
    against = result.reference or "the stored model, which is unverified"
    return [
        ("checked", f"on {result.checked_by}, against {against}" if result.checked_by else "no"),
        *[("pass", name) for name in result.passes],
        ("files", " ".join(result.files)),
        *[("note", note.partition("\n")[0]) for note in result.notes],
    ]
