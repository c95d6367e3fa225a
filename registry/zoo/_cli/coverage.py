"""`zoo coverage`: its commands, where a report goes, and what it is compared with."""

import sys
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import click
from msgspec import structs

from zoo import CoverageReport, UsageError
from zoo._cli.files import require_writable, write_output
from zoo._cli.invocation import ExitCode, Invocation, command, data_option, side_by_side_options
from zoo._cli.progress import showing_progress
from zoo._cli.terminal import show, show_json, tell
from zoo._store.store import Store, default_home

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
        help="How to write it. [default: by the suffix of -o, or table]",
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
    from zoo._report.baseline import require_suite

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
        from zoo._base.outputs import check_not_an_input, check_replaceable

        require_writable(file)
        check_not_an_input(file, (Path(text).expanduser() for text in inputs))
        if force and file.is_file():
            from zoo._store.source_files import source_files

            records = Store(default_home()).records(mentioning=file.resolve().name)
            check_not_an_input(file, (path for each in records for path in source_files(each)))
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
        write_output(delivery.file, document())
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
    from zoo._report.json_file import holds_only_a_report

    return file.is_file() and holds_only_a_report(file)


@command(
    "merge",
    "zoo coverage merge linux.json mac.json gpu.json -o report.html",
    "zoo coverage merge reports/*.json --baseline coverage.json --format markdown",
)
@click.argument("files", nargs=-1, required=True, metavar="FILE...")
@delivery_options
def merge(
    invocation: Invocation, files: tuple[str, ...], force: bool, **flags: str | None
) -> ExitCode:
    """Join JSON reports from different machines.

    Each version and device of a backend keeps its own column, and each digest of a model its own
    row. Where two reports differ on one cell, the graver status stands.
    """
    from zoo._report.baseline import COMMANDS
    from zoo._report.identities import build_of

    reports = {file: CoverageReport.load(file) for file in files}
    suites = {report.suite: file for file, report in reports.items()}
    if len(suites) > 1:
        origins = " and ".join(f"{file} from `{COMMANDS[suite]}`" for suite, file in suites.items())
        raise UsageError(f"cannot merge {origins}", "merge each kind by itself")
    merged = CoverageReport.merge(*reports.values())
    delivery = plan_delivery(merged.suite, invocation, files, force=force, **flags)
    for name, rows in Counter(build_of(model).name for model in merged.models).items():
        if rows > 1:
            tell(
                "warning", f"the reports have {rows} different models named {name}: each has a row"
            )
    return deliver(delivery, merged)


def _report_options(function: Callable[..., ExitCode]) -> Callable[..., ExitCode]:
    options: list[Callable[[Callable[..., ExitCode]], Callable[..., ExitCode]]] = [
        click.option(
            "--backend",
            "backends",
            multiple=True,
            metavar="B",
            help="Only this backend. Can be repeated.",
        ),
        click.option(
            "--no-cache",
            "cache",
            flag_value=False,
            default=True,
            help="Measure everything again. --baseline always does.",
        ),
        delivery_options,
        side_by_side_options,
    ]
    for option in reversed(options):
        function = option(function)
    return function


@command(
    "report",
    "zoo coverage report",
    "zoo coverage report model.onnx --backend tract -o report.html",
    "zoo coverage report --baseline coverage.json --format markdown",
    workers=True,
)
@click.argument("models", nargs=-1, metavar="[NAME|FILE...]")
@data_option
@_report_options
def report(
    invocation: Invocation,
    models: tuple[str, ...],
    data: str | None,
    backends: tuple[str, ...],
    jobs: int | None,
    cluster: str | None,
    cache: bool,
    force: bool,
    **flags: str | None,
) -> ExitCode:
    """Run models on every backend, and compare the results.

    Without names it takes the project's models, or outside a project every imported one. The watch
    list, of operators that often keep a model from running, is always measured; the table leaves it
    out when models are named.
    """
    delivery = plan_delivery("watch-list", invocation, models, force=force, **flags)
    with showing_progress():
        measured = invocation.zoo.coverage(
            models or None,
            backends=backends or None,
            jobs=jobs,
            cluster=cluster,
            cache=cache and delivery.baseline is None,
            data=data,
        )
    is_empty = delivery.baseline is not None and not measured.models
    if is_empty and any(model.in_project for model in invocation.zoo.list_models()):
        problem = "no entry of zoo.yaml is imported, so no model was compared with the baseline"
        measured = structs.replace(measured, problems=(problem, *measured.problems))
    return deliver(delivery, measured, watch_list=not models)


@command(
    "operators",
    "zoo coverage operators --backend tract -o operators.html",
    "zoo coverage operators OneHot NonZero",
    workers=True,
)
@click.argument("names", nargs=-1, metavar="[OPERATOR...]")
@_report_options
@click.option("--all", "passing", is_flag=True, help="List the operators that pass, and causes.")
def operators(
    invocation: Invocation,
    names: tuple[str, ...],
    backends: tuple[str, ...],
    passing: bool,
    jobs: int | None,
    cluster: str | None,
    cache: bool,
    force: bool,
    **flags: str | None,
) -> ExitCode:
    """Run ONNX's own node tests on every backend.

    It gives the totals, then the operators that fail. Naming operators runs only their tests, and
    shows the causes.
    """
    delivery = plan_delivery("onnx-node-tests", invocation, (), force=force, **flags)
    with showing_progress():
        measured = invocation.zoo.operator_coverage(
            names or None,
            backends=backends or None,
            jobs=jobs,
            cluster=cluster,
            cache=cache and delivery.baseline is None,
        )
    return deliver(delivery, measured, passing=passing or bool(names))


coverage = click.Group(
    "coverage",
    commands=[report, operators, merge],
    help="Measure which models and operators run on which backends.",
    epilog="\b\nExample:\n  zoo coverage report",
)
