"""A coverage report for a terminal: the verdicts, then the causes, then what fixes them."""

from collections.abc import Iterator, Sequence

import click
from rich.cells import cell_len, chop_cells

from zoo import CoverageReport
from zoo._base.wording import counted
from zoo._cli.terminal import plain, styled, width, wrapped
from zoo._report.findings import (
    MANY_MODELS,
    Finding,
    Row,
    column_ids,
    model_rows,
    operator_rows,
    status_counts,
    totals,
    totals_legend,
    unavailable_line,
)

_LEAST_ROOM_FOR_NAMES = 14
_GAP = "  "

Block = list[str]


def report_lines(
    report: CoverageReport, *, watch_list: bool = True, passing: bool = False
) -> list[str]:
    """`passing` lists every operator of the node tests, and the causes of those that fail."""
    if report.suite == "onnx-node-tests":
        blocks = list(_node_tests(report, passing))
    else:
        blocks = list(_models(report, watch_list))
    blocks += filter(None, [list(_devices(report)), _lines(unavailable_line(report))])
    return [line for block in blocks for line in ("", *block)][1:]


def _devices(report: CoverageReport) -> Iterator[str]:
    for backend in report.backends:
        if backend.available and backend.device != "cpu":
            yield from _lines(f"The device of {backend.id} is {backend.device}.")


def _models(report: CoverageReport, watch_list: bool) -> Iterator[Block]:
    ids, rows = column_ids(report), model_rows(report)
    yield from _matrix("MODEL", _statuses(rows), ids)
    yield from (_explanation(row.name, finding) for row in rows for finding in row.findings)
    if watch_list:
        yield from _watch_list(report)
    if len(rows) > MANY_MODELS:  # Last, where a terminal still shows it.
        yield from _matrix("TOTALS", status_counts(report.models, ids), ids)
    if not rows:
        yield _lines("This report has no model. `zoo import NAME` adds one.")


def _watch_list(report: CoverageReport) -> Iterator[Block]:
    rows = _statuses(operator_rows(report))
    short = [(name.replace("com.microsoft.", "ms."), cells) for name, cells in rows]
    blocks = list(_matrix("WATCH LIST", short, column_ids(report)))
    yield from blocks
    if blocks:
        legend = "These operators often keep a model from running, so every report tries them."
        yield _lines(legend if short == rows else f"{legend} ms is the domain com.microsoft.")


def _node_tests(report: CoverageReport, passing: bool) -> Iterator[Block]:
    ids, rows = column_ids(report), operator_rows(report)
    yield from _matrix("TOTALS", totals(report), ids)
    yield _lines(totals_legend(report))
    shown = [row for row in rows if passing or not row.passes]
    yield from _matrix("OPERATOR", list(_statuses_and_shares(shown)), ids)
    if passing:
        yield from (_explanation(row.name, finding) for row in rows for finding in row.findings)
    elif ids:
        yield _lines(
            f"{len(rows) - len(shown)} of {counted(len(rows), 'operator')} ok everywhere. "
            "For those, and for the causes, name operators or add --all."
        )


def _statuses(rows: Sequence[Row]) -> list[tuple[str, list[str]]]:
    return [(row.name, [cell.status for cell in row.cells]) for row in rows]


def _statuses_and_shares(rows: Sequence[Row]) -> Iterator[tuple[str, list[str]]]:
    """A status alone would read as if none of the operator's cases had passed."""
    for row in rows:
        yield from _statuses([row])
        if any(cell.note and not cell.note.startswith("0/") for cell in row.cells):
            yield "", [cell.note for cell in row.cells]


def _matrix(
    title: str, rows: Sequence[tuple[str, Sequence[str]]], ids: Sequence[str]
) -> Iterator[Block]:
    """One table, or several where the backends do not fit side by side."""
    if not rows:
        return
    names = [title, *(plain(name) for name, _ in rows)]
    groups: list[list[list[str]]] = []
    room = 0
    for number, id in enumerate(ids):
        heading = chop_cells(plain(id) or " ", width() - _LEAST_ROOM_FOR_NAMES - len(_GAP))[0]
        column = [heading, *(cells[number] for _, cells in rows)]
        needed = _widest(column) + len(_GAP)
        if needed > room:
            groups.append([])
            room = width() - _LEAST_ROOM_FOR_NAMES
        groups[-1].append(column)
        room -= needed
    for columns in groups:
        header, *lines = _side_by_side(names, columns)
        yield [click.style(header, bold=True), *lines]


def _side_by_side(names: Sequence[str], columns: Sequence[Sequence[str]]) -> Iterator[str]:
    """A name is never cut: one that is too long stands on a line above its statuses."""
    widths = [_widest(column) for column in columns]
    room = min(_widest(names), width() - sum(widths) - len(_GAP) * len(widths))
    for name, *cells in zip(names, *columns, strict=True):
        if cell_len(name) > room:
            yield from chop_cells(name, width())
            name = ""
        padded = (styled(cell) + _padding(cell, w) for cell, w in zip(cells, widths, strict=True))
        yield _GAP.join([name + _padding(name, room), *padded]).rstrip()


def _explanation(name: str, finding: Finding) -> Block:
    *lines, last = _lines(f"{name} on {', '.join(finding.backends)}: {finding.status}")
    lines.append(last.removesuffix(finding.status) + styled(finding.status))
    lines += _lines(finding.detail, "  ")
    for blocker in finding.blockers:
        lines += _lines(f"{blocker.title}: {blocker.status}", "  ", "- ")
        lines += _lines(blocker.detail, "    ")
    if finding.fix:
        lines.append(f"  fix: {plain(finding.fix)}")  # Unwrapped, so that it can be copied.
    return lines


def _lines(text: str, indent: str = "", label: str = "") -> list[str]:
    """Wrapped, and even a word is broken where it is longer than a line."""
    lines = wrapped(text, indent, label)
    return [part for line in lines for part in chop_cells(line, width())]


def _widest(cells: Sequence[str]) -> int:
    return max(map(cell_len, cells))


def _padding(text: str, room: int) -> str:
    return " " * (room - cell_len(text))
