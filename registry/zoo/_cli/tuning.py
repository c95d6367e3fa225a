"""`zoo tune`."""

import click

from zoo._catalog.notation import parse_dim
from zoo._cli.invocation import Invocation, command, once_each
from zoo._cli.progress import showing_progress
from zoo._cli.terminal import show, show_json
from zoo._cli.tuning_text import tuning_lines
from zoo._defaults import TUNING_FLOOR


@command(
    "tune",
    "zoo tune bert-base-cased",
    "zoo tune bert-base-cased --dim batch=8 --dim sequence=64",
    "zoo tune bert-base-cased --backend onnxruntime --floor 0.995",
    workers=True,
)
@click.argument("name")
@click.option(
    "--backend",
    "backends",
    multiple=True,
    metavar="B",
    help="Try only this backend. Can be repeated. [default: all that work here]",
)
@click.option(
    "--dim",
    "dims",
    multiple=True,
    metavar="NAME=SIZE",
    help="A size to time it at. The stored model still takes any.",
)
@click.option(
    "--floor",
    type=float,
    default=TUNING_FLOOR,
    metavar="COSINE",
    help=f"The least similarity to NAME's outputs. [default: {TUNING_FLOOR}]",
)
def tune(
    invocation: Invocation,
    name: str,
    backends: tuple[str, ...],
    dims: tuple[str, ...],
    floor: float,
) -> None:
    """Find a model's fastest form that is still right.

    It tries fusions, precisions and backends, and stores the winner as NAME:tuned, which then
    runs on that backend. NAME is unchanged.
    """
    sizes = once_each(map(parse_dim, dims))
    with showing_progress():
        result = invocation.zoo.tune(name, backends=backends, dims=sizes, floor=floor)
    if invocation.json:
        show_json(result)
    else:
        show(*tuning_lines(result))
