"""`zoo compare`."""

from collections.abc import Sequence
from pathlib import Path

import click
import msgspec

from zoo import CompareResult, DifferingItem, UsageError
from zoo._base.outputs import check_not_an_input, check_replaceable
from zoo._cli.files import require_writable, write_output
from zoo._cli.invocation import ExitCode, Invocation, command, data_option
from zoo._cli.progress import showing_progress
from zoo._cli.run import parse_setting
from zoo._cli.terminal import cut, fields, plain, show, show_json, tell, width, wrapped
from zoo._report.comparison import sides
from zoo._store.store import default_home
from zoo._types.model import shown_agreement, shown_measure

_FORMATS = {".json": "json", ".html": "html", ".htm": "html"}
_ITEMS_SHOWN, _LINES_SHOWN = 5, 3


@command(
    "compare",
    "zoo compare resnet-50 resnet-50:int8 --data photos/ -o compare.html",
    "zoo compare my-model --backend openvino --data rows.npz --floor 0.99",
    workers=True,
)
@click.argument("name")
@click.argument("other", required=False)
@click.option("--backend", metavar="B", help="The runtime for OTHER, or else for NAME again.")
@data_option
@click.option(
    "--floor", type=float, metavar="X", help="Exit 1 if the first figure is below this, up to 1."
)
@click.option(
    "--set", "settings", multiple=True, metavar="KEY=VALUE", help="A setting of the models' task."
)
@click.option(
    "--format",
    "form",
    type=click.Choice(("table", "json", "html")),
    help="How to write it. [default: by the suffix of -o, or table]",
)
@click.option("--output", "-o", metavar="FILE", help="Write it here too.")
@click.option("--force", is_flag=True, help="Let -o replace a file that zoo did not write.")
def compare(
    invocation: Invocation,
    name: str,
    other: str | None,
    backend: str | None,
    data: str | None,
    floor: float | None,
    settings: Sequence[str],
    form: str | None,
    output: str | None,
    force: bool,
) -> ExitCode:
    """Tell how far two models, or two backends, give the same answers.

    It holds OTHER, or else NAME on --backend, against NAME, by the measure of their task, and
    shows the items that differ most. Without --data it takes the task's samples.
    """
    file = None if output in (None, "-") else Path(output or "").expanduser()
    if file is not None:
        require_writable(file)
        check_not_an_input(file, [Path(each).expanduser() for each in (name, other, data) if each])
        if not force:
            check_replaceable(default_home(), file)
        form = form or _FORMATS.get(file.suffix.lower())
    elif invocation.json and form not in (None, "json"):
        raise UsageError(f"--json and --format {form} both ask for stdout", "add -o FILE")
    asked = dict(map(parse_setting, settings))
    with showing_progress():
        result = invocation.zoo.compare(
            name, other, backend=backend, data=data, floor=floor, **asked
        )
    form = form or ("json" if invocation.json else "table")
    if invocation.json or (file is None and form == "json"):
        show_json(result)
    else:
        show(_document(result, "table" if file else form))
    if file is not None:
        write_output(file, f"{_document(result, form)}\n".encode())
    if result.flaw:
        tell("error", result.flaw)
    return ExitCode.CHECK_FAILED if result.flaw else ExitCode.DONE


def _document(result: CompareResult, form: str) -> str:
    if form == "json":
        return msgspec.json.encode(result).decode()
    return result.to_html() if form == "html" else "\n".join(_lines(result))


def _lines(result: CompareResult) -> list[str]:
    first, second = sides(result)
    rows = [("on", result.samples)]
    for name in result.measures:
        has_floor = result.floor and name == result.measure
        floor = f"; the floor is {result.floor:g}" if has_floor else ""
        rows.append(("figures", shown_measure(result, name) + floor))
    if result.items:
        rows.append(("figures", shown_agreement(result)))
    lines = [*wrapped(f"{second} against {first}"), *fields(rows)]
    if result.worst:
        lines += ["", *wrapped(f"differ most, with - for {first} and + for {second}")]
    for item in result.worst[:_ITEMS_SHOWN]:
        lines += ["", *_item_lines(item)]
    return lines


def _item_lines(item: DifferingItem) -> list[str]:
    files = [Path(each).name for each in (*item.images, *item.sounds)]
    given = [*item.texts[:2], *(each for each in files if each not in str(item.where))]
    lines = [f"  {item.where}", *(f"    {each}" for each in given)]
    ours, theirs = item.expected, item.found
    if len(ours) == len(theirs) == 1:
        ours, theirs = _from_where_they_part(ours[0], theirs[0])
    for sign, side in (("-", ours), ("+", theirs)):
        lines += [f"    {sign} {line}" for line in side[:_LINES_SHOWN]]
    return [cut(plain(line)) for line in lines]


def _from_where_they_part(ours: str, theirs: str) -> tuple[tuple[str], tuple[str]]:
    """Two long texts would otherwise show only the start that they share."""
    pairs = enumerate(zip(ours, theirs, strict=False))
    parting = next((at for at, (a, b) in pairs if a != b), min(len(ours), len(theirs)))
    if max(len(ours), len(theirs)) <= width() - 6 or parting < width() // 3:
        return (ours,), (theirs,)
    start = parting - width() // 4
    return (f"...{ours[start:]}",), (f"...{theirs[start:]}",)
