"""`zoo coverage`."""

from collections.abc import Callable

import click

from zoo._cli.coverage_output import deliver, delivery_options, plan_delivery
from zoo._cli.invocation import ExitCode, Invocation, command, side_by_side_options
from zoo._cli.merging import merge
from zoo._cli.progress import showing_progress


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
@_report_options
def report(
    invocation: Invocation,
    models: tuple[str, ...],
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
        )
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
