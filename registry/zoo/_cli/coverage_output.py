"""Where a coverage report goes, in which format, and what it is compared with."""

import sys
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import click

from zoo import CoverageReport, UsageError, ZooError
from zoo._cli.invocation import ExitCode, Invocation
from zoo._cli.terminal import show, show_json, tell
from zoo._documents import replace_file
from zoo._store.store import default_home

FORMATS = ("table", "json", "markdown", "html")
_SUFFIXES = {
    ".json": "json",
    ".md": "markdown",
    ".markdown": "markdown",
    ".html": "html",
    ".htm": "html",
}


@dataclass(frozen=True, kw_only=True)
class Delivery:
    form: str
    json: bool
    """stdout gets the JSON, whatever the file gets."""
    file: Path | None
    baseline: CoverageReport | None
    file_is_baseline: bool


def delivery_options(function: Callable[..., ExitCode]) -> Callable[..., ExitCode]:
    """The flags that `plan_delivery` takes."""
    form = click.option(
        "--format",
        "form",
        type=click.Choice(FORMATS),
        help="[default: by the suffix of -o, or table]",
    )
    output = click.option("--output", "-o", metavar="FILE", help="Write it here, not to stdout.")
    baseline = click.option(
        "--baseline",
        metavar="FILE",
        help="Exit 1 if something that is ok in this JSON report no longer is.",
    )
    force = click.option(
        "--force", is_flag=True, help="Let -o replace a file that zoo did not write."
    )
    return form(output(baseline(force(function))))


def plan_delivery(
    suite: str,
    invocation: Invocation,
    inputs: Sequence[str],
    *,
    force: bool,
    form: str | None,
    output: str | None,
    baseline: str | None,
) -> Delivery:
    """Raises for all that would otherwise go wrong only after the long run."""
    from zoo._reporting.baseline import require_suite

    json = invocation.json
    file = None if output in (None, "-") else Path(output or "").expanduser()
    if json and file is None and form not in (None, "json"):
        raise UsageError(f"--json and --format {form} both ask for stdout", "add -o FILE")
    earlier, same = None, False
    if baseline is not None:
        require_suite(earlier := CoverageReport.load(baseline), suite)
        same = file is not None and file.is_file() and file.samefile(Path(baseline).expanduser())
    implied = _SUFFIXES.get(file.suffix.lower()) if file else None
    form = form or ("json" if same else implied) or ("json" if json else "table")
    if same and form != "json":
        raise UsageError(f"--format {form} would overwrite the baseline", "give -o another file")
    if file is not None:
        from zoo._outputs import check_not_an_input, check_replaceable

        _require_writable(file)
        check_not_an_input(file, (Path(text).expanduser() for text in inputs))
        # A baseline comes back from version control, where nothing says who wrote it.
        if not (force or (form == "json" and _is_only_a_report(file))):
            check_replaceable(default_home(), file)
    return Delivery(form=form, json=json, file=file, baseline=earlier, file_is_baseline=same)


def deliver(
    delivery: Delivery, measured: CoverageReport, *, watch_list: bool = True, passing: bool = False
) -> ExitCode:
    from zoo._cli.coverage_table import report_lines

    report = measured if delivery.baseline is None else measured.against(delivery.baseline)

    def table() -> list[str]:
        return report_lines(report, watch_list=watch_list, passing=passing)

    def document() -> bytes:
        formats: dict[str, Callable[[], str]] = {
            "table": lambda: click.unstyle("\n".join(table())) + "\n",
            "json": report.to_json,
            "markdown": lambda: report.to_markdown(passing=passing),
            "html": lambda: report.to_html(passing=passing) + "\n",
        }
        return formats[delivery.form]().encode()

    spared = delivery.file_is_baseline and report.problems != measured.problems
    if delivery.file is not None and not spared:
        _write(delivery.file, document())
    if delivery.json or (delivery.file is None and delivery.form == "json"):
        show_json(report)
    elif spared or (delivery.file is None and delivery.form == "table"):
        show(*table())
    elif delivery.file is None:
        sys.stdout.buffer.write(document())
        sys.stdout.buffer.flush()
    for problem in report.problems:
        tell("error", problem.replace("\n", r"\n"))
    if spared:
        tell("hint", f"{delivery.file} is unchanged. To accept this, run again without --baseline")
    return ExitCode.CHECK_FAILED if report.problems else ExitCode.DONE


def _is_only_a_report(file: Path) -> bool:
    from zoo._reporting.saved import holds_only_a_report

    return file.is_file() and holds_only_a_report(file)


def _require_writable(file: Path) -> None:
    if file.is_dir():
        raise UsageError(f"{file} is a folder", f"name a file, such as {file / 'report.html'}")
    if not _is_stream(file):
        nearest = next(folder for folder in file.resolve().parents if folder.exists())
        try:
            tempfile.TemporaryFile(dir=nearest).close()
        except OSError as error:
            raise _unwritable(file, error) from error


def _write(file: Path, content: bytes) -> None:
    from zoo._outputs import remember_output

    try:
        if _is_stream(file):
            file.write_bytes(content)
        else:
            file.parent.mkdir(parents=True, exist_ok=True)
            replace_file(file, content)
            remember_output(default_home(), file)
    except OSError as error:
        raise _unwritable(file, error) from error
    tell("note", f"wrote {file}")


def _is_stream(file: Path) -> bool:
    """A pipe or a device, which must not be replaced by a file."""
    return file.exists() and not file.is_file()


def _unwritable(file: Path, error: OSError) -> ZooError:
    return ZooError(f"cannot write {file}: {error.strerror}", "give -o another path")
