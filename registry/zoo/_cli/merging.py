"""`zoo coverage merge`."""

from collections import Counter

import click

from zoo import CoverageReport, UsageError
from zoo._cli.coverage_output import deliver, delivery_options, plan_delivery
from zoo._cli.invocation import ExitCode, Invocation, command
from zoo._cli.terminal import tell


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
    from zoo._reporting.baseline import COMMANDS
    from zoo._reporting.identities import build_of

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
