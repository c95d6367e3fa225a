"""`zoo import` and `zoo lock`."""

from typing import Any

import click

from zoo import LockResult, Model, UsageError, ZooError
from zoo._base.wording import counted
from zoo._catalog.notation import parse_dim
from zoo._cli.invocation import (
    ExitCode,
    Invocation,
    command,
    data_option,
    once_each,
    side_by_side_options,
    tell_error,
)
from zoo._cli.models import import_lines
from zoo._cli.progress import showing_progress
from zoo._cli.terminal import fields, plain, show


@command(
    "import",
    "zoo import flaubert/flaubert_base_cased",
    "zoo import ./model.onnx --dim batch=1 --bundle io.npz --save",
    "zoo import bert-base-cased --dtype int8",
    "zoo import --all --locked --jobs 4",
    workers=True,
)
@click.argument("sources", nargs=-1, metavar="NAME|SOURCE...")
@click.option("--all", "every", is_flag=True, help="Import every entry of zoo.yaml.")
@click.option("--name", metavar="N", help="What to call it in the store.")
@click.option("--task", metavar="T", help="The Hub's name for the task. Inferred when absent.")
@click.option("--revision", metavar="R", help="A branch, tag or commit; a SHA-256 for a URL.")
@click.option("--file", metavar="F", help="Which of the source's files to import.")
@click.option("--importer", metavar="I", help="Use this importer, and try no other.")
@click.option("--dim", "dims", multiple=True, metavar="NAME=SIZE", help="Pin a dimension.")
@click.option(
    "--input",
    "inputs",
    multiple=True,
    metavar="NAME=DTYPE[D,...]",
    help="Declare an input's shape.",
)
@click.option("--pass", "passes", multiple=True, metavar="P", help="Rewrite the graph by a pass.")
@click.option("--dtype", metavar="float16|int8|int4", help="Make a variant in lower precision.")
@data_option
@click.option(
    "--floor", type=float, metavar="X", help="The share of its answers that a variant has to keep."
)
@click.option("--device", metavar="cuda", help="Verify it on the GPU. An error without one.")
@click.option("--bundle", metavar="PATH", help="Verify against an io.npz or test_data_set_N.")
@click.option(
    "--tokenizer", metavar="SOURCE", help="Take the tokenizer from another source. ID@REV pins it."
)
@click.option("--no-verify", is_flag=True, help="Skip the proof. `zoo verify` can add it later.")
@click.option(
    "--trust",
    is_flag=True,
    help="Let code run: a remote TorchScript or .pt2 archive, or a model's own Python.",
)
@click.option("--save", is_flag=True, help="Write the entry to zoo.yaml.")
@click.option("--locked", is_flag=True, help="Fail on a stale zoo.lock or an unverified result.")
@click.option(
    "--force",
    is_flag=True,
    help="Import again, from no cached copy, and replace any model of that name.",
)
@side_by_side_options
def import_models(
    invocation: Invocation,
    sources: tuple[str, ...],
    every: bool,
    dims: tuple[str, ...],
    no_verify: bool,
    **options: Any,
) -> ExitCode:
    """Convert models to ONNX, verify them, and store them.

    A SOURCE is a Hub id or page, a URL, a file or a folder. A NAME is one that `zoo list` shows.
    A name, revision, file or bundle can be given for one model only.
    """
    if bool(sources) == every:
        raise UsageError("name the models to import, or give --all", "`zoo list` shows some")
    pins = once_each(map(parse_dim, dims))
    with showing_progress() as paused:

        def report(source: str, result: Model | ZooError) -> None:
            if isinstance(result, UsageError) and len(sources) == 1:
                raise result
            with paused():
                if isinstance(result, ZooError):
                    tell_error(result, None if len(sources) == 1 else source)
                elif not invocation.json:
                    show(*import_lines(result))

        results = invocation.zoo.import_models(
            sources or None, dims=pins, verify=not no_verify, on_result=report, **options
        )
    return invocation.finish(results)


@command("lock", "zoo lock", workers=True)
@click.argument("names", nargs=-1, metavar="[NAME...]")
def lock(invocation: Invocation, names: tuple[str, ...]) -> ExitCode:
    """Pin the entries of zoo.yaml in zoo.lock.

    Each gets its newest revision, the hashes of its files, and a sample of what the original
    computes. A machine without torch can then verify its imports.
    """
    with showing_progress():
        results = invocation.zoo.lock(names or None)
    for name, result in results.items():
        if isinstance(result, ZooError):
            tell_error(result, None if len(names) == 1 else name)
        elif not invocation.json:
            show(*_lock_lines(result))
    return invocation.finish(results)


def _lock_lines(result: LockResult) -> list[str]:
    verb = "locked" if result.changed else "unchanged"
    values = f"from {result.reference}" if result.reference else f"none: {result.detail}"
    answers = f"to {counted(result.answers, 'sample')}"
    return [
        f"{plain(result.name)}: {verb} at {plain(result.revision[:12])}",
        *fields([("values", values), *[("answers", answers)] * bool(result.answers)]),
    ]
