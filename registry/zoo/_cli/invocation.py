"""What all commands share: their common flags, and how errors become exit codes."""

import functools
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from enum import IntEnum
from typing import Any, TypeVar

import click

from zoo import UsageError, VerificationError, Zoo, ZooError
from zoo._base.addresses import scrubbed
from zoo._base.errors import error_fields
from zoo._cli.progress import showing_progress
from zoo._cli.terminal import show_json, tell
from zoo._types.model import DEFAULT_TIMEOUT

T = TypeVar("T")


class ExitCode(IntEnum):
    DONE = 0
    CHECK_FAILED = 1
    WRONG_USAGE = 2
    NOT_DONE = 3
    INTERRUPTED = 130
    READER_LEFT = 141


def exit_code(error: ZooError) -> ExitCode:
    if isinstance(error, VerificationError):
        return ExitCode.CHECK_FAILED
    return ExitCode.WRONG_USAGE if isinstance(error, UsageError) else ExitCode.NOT_DONE


def tell_error(error: ZooError, about: str | None = None) -> None:
    """`about` says which of several models it is, where the message does not."""
    named = about is None or scrubbed(about) in error.message
    tell("error", error.message if named else f"{about}: {error.message}")
    if error.hint:
        tell("hint", error.hint)


@dataclass(frozen=True)
class Invocation:
    zoo: Zoo
    json: bool

    def for_each(
        self, names: Iterable[str], work: Callable[[str], T], show: Callable[[T], None]
    ) -> dict[str, T | ZooError]:
        """Do the work for every name, showing each result as it comes. A failure stops no other."""
        results: dict[str, T | ZooError] = {}
        for name in dict.fromkeys(names):
            try:
                with showing_progress():
                    results[name] = result = work(name)
            except UsageError:
                raise
            except ZooError as error:
                results[name] = error
                tell_error(error)
            else:
                if not self.json:
                    show(result)
        return results

    def finish(self, results: Mapping[str, object]) -> ExitCode:
        """The JSON and the exit code of a command over several models."""
        errors = {name: r for name, r in results.items() if isinstance(r, ZooError)}
        if self.json:
            done: dict[str, Any] = {"models": [r for n, r in results.items() if n not in errors]}
            if errors:
                done["error"] = error_fields(next(iter(errors.values())))
                done["errors"] = [
                    {"name": scrubbed(n), **error_fields(e)} for n, e in errors.items()
                ]
            show_json(done)
        elif errors and len(results) > 1:
            tell("error", f"{len(errors)} of {len(results)} failed: {', '.join(errors)}")
        # A wrong result is the graver news.
        return min(map(exit_code, errors.values()), default=ExitCode.DONE)


def command(
    name: str, *examples: str, workers: bool = False
) -> Callable[[Callable[..., ExitCode | None]], click.Command]:
    """Make a command of a function that takes an `Invocation` and its own options."""

    def decorate(function: Callable[..., ExitCode | None]) -> click.Command:
        @functools.wraps(function)
        def invoke(
            json: bool, manifest: str | None, timeout: float = DEFAULT_TIMEOUT, **options: Any
        ) -> ExitCode | None:
            outer = click.get_current_context().find_root().params
            zoo = Zoo(manifest=manifest or outer["manifest"], timeout=timeout)
            return function(Invocation(zoo, json or outer["json"]), **options)

        title = "Examples:" if len(examples) > 1 else "Example:"
        made = click.command(name, epilog="\n  ".join([f"\b\n{title}", *examples]))(invoke)
        if workers:
            made.params.append(
                click.Option(
                    ["--timeout"],
                    type=float,
                    default=DEFAULT_TIMEOUT,
                    metavar="SECONDS",
                    help=f"Give up on a step that stalls this long. [default: {DEFAULT_TIMEOUT:g}]",
                )
            )
        made.params += common_options()
        return made

    return decorate


def once_each(dims: Iterable[tuple[str, T]]) -> dict[str, T]:
    """The sizes of `--dim`, by name."""
    sizes: dict[str, T] = {}
    for dim, size in dims:
        if sizes.setdefault(dim, size) != size:
            raise UsageError(f"{dim} is given two sizes", "run the command once for each")
    return sizes


data_option = click.option(
    "--data",
    metavar="PATH",
    help="Your own inputs: .txt, .jsonl, .csv, .tsv, .npz, a folder, or - for stdin.",
)


def side_by_side_options(function: Callable[..., ExitCode]) -> Callable[..., ExitCode]:
    jobs = click.option(
        "--jobs",
        "-j",
        type=int,
        metavar="N",
        help="Do this many side by side. [default: 1, or a cluster's threads]",
    )
    cluster = click.option(
        "--cluster", metavar="ADDRESS", help="Send the work to this Dask scheduler's workers."
    )
    return jobs(cluster(function))


def common_options(*, hidden: bool = False) -> list[click.Parameter]:
    return [
        click.Option(
            ["--manifest"],
            metavar="FILE",
            hidden=hidden,
            help="Use this zoo.yaml, not the nearest.",
        ),
        click.Option(["--json"], is_flag=True, hidden=hidden, help="Print one JSON object."),
    ]
