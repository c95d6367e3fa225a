"""`zoo diff`."""

from typing import Any

import click

from zoo import Diff
from zoo._base.wording import counted
from zoo._cli.invocation import ExitCode, Invocation, command, data_option
from zoo._cli.progress import showing_progress
from zoo._cli.terminal import fields, show, show_json, wrapped
from zoo._types.model import described

_VERBS = {"crashed": "crashes", "timeout": "hangs", "unsupported": "is refused"}


@command("diff", "zoo diff albert-base-v2 --backend tract --repro bug", workers=True)
@click.argument("name", metavar="NAME|FILE")
@click.option("--backend", required=True, metavar="B", help="The runtime to examine.")
@click.option("--against", metavar="B", help="Compare with this backend, not the reference.")
@click.option("--repro", metavar="DIR", help="Write the smallest graph that fails, with io.npz.")
@click.option("--include-data", is_flag=True, help="Let the repro hold values from your data.")
@data_option
def diff(invocation: Invocation, name: str, **options: Any) -> ExitCode:
    """Find the first node at which a backend goes wrong.

    It fails where `zoo verify` and a coverage report do: beyond what rounding explains.
    """
    with showing_progress():
        found = invocation.zoo.diff(name, **options)
    if invocation.json:
        show_json(found)
    else:
        show(*wrapped(_verdict(found)), *fields(_rows(found)))
    return ExitCode.CHECK_FAILED if found.diverged else ExitCode.DONE


def _verdict(found: Diff) -> str:
    subject = f"{found.name} on {found.backend}"
    if not found.diverged:
        return f"{subject}: matches"
    place = f" at {found.node.name}" if found.node else ""
    return f"{subject}: {_VERBS.get(found.status, 'diverges')}{place}"


def _rows(found: Diff) -> list[tuple[str, str]]:
    rows = [("against", found.against)]
    if (node := found.node) is not None:
        rows.append(("operator", f"{node.op_type} ({node.domain}, opset {node.opset})"))
        rows += [("attribute", f"{name} = {value}") for name, value in node.attributes.items()]
        rows += [("input", f"{info.name} {described(info)}") for info in node.inputs]
        rows += [("output", f"{info.name} {described(info)}") for info in node.outputs]
    if found.detail:
        rows.append(("error" if found.diverged else "detail", found.detail))
    elif found.max_error is not None:
        rows.append(("error", f"at most {found.max_error:.2g}"))
    rows.append(("took", f"{counted(found.runs, 'run')} of the backend"))
    if found.repro:
        rows.append(("repro", found.repro))
    return rows
