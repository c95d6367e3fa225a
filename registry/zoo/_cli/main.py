"""The `zoo` command."""

import gc
import io
import os
import signal
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import NoReturn

import click

from zoo import UsageError, ZooError
from zoo._base.addresses import watch_for
from zoo._base.errors import BUG_HINT, error_fields, from_os_error, print_traceback
from zoo._cli import bench, compare, coverage, diff, export, imports, models, plugins, tune
from zoo._cli.invocation import ExitCode, common_options, exit_code, tell_error
from zoo._cli.run import run as run_command
from zoo._cli.terminal import show_json
from zoo._store.leases import lease_until_exit

_SECONDS_TO_CLEAN_UP = 2


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)  # In the order of use, not of the alphabet.

    def invoke(self, ctx: click.Context) -> object:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:  # click would exit with 1, which here means a failed check.
            return ExitCode.READER_LEFT


@click.group(
    "zoo",
    cls=_Commands,
    params=common_options(hidden=True),
    context_settings={"help_option_names": ["-h", "--help"]},
    commands=[
        models.list_models,
        imports.import_models,
        models.show_model,
        run_command,
        models.verify,
        coverage.coverage,
        diff.diff,
        compare.compare,
        export.export,
        bench.bench,
        tune.tune,
        imports.lock,
        models.remove,
        plugins.backends,
        plugins.plugins,
    ],
    epilog="""\b
Example:
  zoo import bert-base-cased
  zoo run bert-base-cased --text "Paris is the [MASK] of France."
  zoo coverage report

\b
Exit codes: 0 done, 1 a check found a problem, 2 wrong usage, 3 it could not
be done.""",
)
@click.version_option(package_name="zoo-registry", message="zoo %(version)s")
def cli(**_: object) -> None:
    """Import a model into ONNX, prove the result right, and see where it runs."""


def main(arguments: Sequence[str] | None = None) -> NoReturn:
    # Most objects of a command come from its imports, and searching them for cycles is wasted.
    gc.set_threshold(100_000)
    interruptions = Interruptions()
    lease_until_exit()
    with reserved_stdout():
        code = run(sys.argv[1:] if arguments is None else arguments)
    gc.freeze()
    sys.exit(interruptions.exit_code if code == ExitCode.INTERRUPTED else code)


def run(arguments: Sequence[str]) -> int:
    if os.environ.get("_ZOO_COMPLETE"):
        from zoo._cli import completion

        completion.attach(cli)
    for argument in arguments:
        watch_for(argument.partition("=")[2] if argument.startswith("--") else argument)
    try:
        return int(cli.main(list(arguments), "zoo", standalone_mode=False) or ExitCode.DONE)
    except click.exceptions.NoArgsIsHelpError as help_page:
        click.echo(help_page.format_message())
        return ExitCode.WRONG_USAGE
    except click.UsageError as misuse:
        hint = f"see `{misuse.ctx.command_path if misuse.ctx else 'zoo'} --help`"
        error: ZooError = UsageError(misuse.format_message(), hint)
    except (click.Abort, KeyboardInterrupt):
        _report(ZooError("interrupted"), arguments)
        return ExitCode.INTERRUPTED
    except Exception as failure:
        if os.environ.get("ZOO_DEBUG"):
            print_traceback()
        error = _explained(failure)
    _report(error, arguments)
    return exit_code(error)


def _explained(failure: Exception) -> ZooError:
    """Even a bug ends in exit 3, since Python's own 1 would say that a check had failed."""
    if isinstance(failure, ZooError):
        return failure
    if isinstance(failure, OSError):
        return from_os_error(failure)
    return ZooError(f"{type(failure).__name__}: {failure}", BUG_HINT)


def _report(error: ZooError, arguments: Sequence[str]) -> None:
    tell_error(error)
    if "--json" in arguments:
        show_json({"error": error_fields(error)})


class Interruptions:
    """Makes each request to stop a `KeyboardInterrupt`, so that workers and folders are removed."""

    def __init__(self) -> None:
        self.exit_code = 128 + signal.SIGINT
        self._deaf_until = 0.0
        for name in ("SIGINT", "SIGTERM", "SIGHUP"):
            number = getattr(signal, name, None)
            if number is not None and signal.getsignal(number) != signal.SIG_IGN:  # As by nohup.
                signal.signal(number, self._interrupt)

    def _interrupt(self, number: int, _frame: object) -> None:
        # People press Ctrl-C twice and `timeout` signals twice, which would stop the clean-up.
        if time.monotonic() >= self._deaf_until:
            self._deaf_until = time.monotonic() + _SECONDS_TO_CLEAN_UP
            self.exit_code = 128 + number
            raise KeyboardInterrupt


@contextmanager
def reserved_stdout() -> Iterator[None]:
    """Keep stdout for results: what native code prints, now or at exit, goes to stderr."""
    if not (
        isinstance(sys.stdout, io.TextIOWrapper) and sys.stdout is sys.__stdout__ and sys.stderr
    ):
        yield
        return
    original = sys.stdout
    results = os.fdopen(os.dup(1), "w", encoding=original.encoding, errors="backslashreplace")
    os.dup2(2, 1)
    sys.stdout = results
    try:
        yield
    finally:
        sys.stdout = original
        with suppress(OSError):  # The reader may have left, as `head` does.
            results.close()
