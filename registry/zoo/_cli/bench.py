"""`zoo bench`."""

import sys
from collections.abc import Iterator

import click

from zoo import Benchmark, Measurement
from zoo._catalog.notation import parse_dim
from zoo._cli.invocation import ExitCode, Invocation, command, once_each
from zoo._cli.progress import showing_progress
from zoo._cli.terminal import fields, show, show_json, table, width, wrapped
from zoo._types import benchmark as summary

_SHORTEST_BAR, _LONGEST_BAR = 10, 40


@command(
    "bench",
    "zoo bench bert-base-cased bert-base-cased:int8",
    "zoo bench bert-base-cased --backend onnxruntime --backend openvino",
    "zoo bench bert-base-cased --dim batch=32 --dim sequence=64 --json",
    workers=True,
)
@click.argument("names", nargs=-1, required=True, metavar="NAME...")
@click.option(
    "--backend",
    "backends",
    multiple=True,
    metavar="B",
    help="A runtime to time. Can be repeated. [default: the model's own]",
)
@click.option(
    "--dim",
    "dims",
    multiple=True,
    metavar="NAME=SIZE",
    help="The size of a dimension. [default: a batch of 1, a sequence of 128]",
)
def bench(
    invocation: Invocation, names: tuple[str, ...], backends: tuple[str, ...], dims: tuple[str, ...]
) -> ExitCode:
    """Compare the speed, memory and error of models and backends.

    One that gives wrong numbers is never called the fastest, and makes the exit code 1.
    """
    sizes = once_each(map(parse_dim, dims))
    with showing_progress():
        benchmark = invocation.zoo.bench(names, backends=backends, dims=sizes)
    if invocation.json:
        show_json(benchmark)
    else:
        show(*benchmark_lines(benchmark))
    if any(row.status == "mismatch" for row in benchmark.results):
        return ExitCode.CHECK_FAILED
    return ExitCode.DONE if benchmark.fastest else ExitCode.NOT_DONE


def benchmark_lines(benchmark: Benchmark) -> Iterator[str]:
    for line in summary.verdict(benchmark):
        yield from wrapped(line)
    for line in summary.sizes(benchmark):
        yield from wrapped(line, label="at ")
    yield ""
    yield from _chart(benchmark)
    if headings := summary.headings(benchmark):
        rows = [
            [str(number), *(summary.figures(row)[heading] for heading in headings)]
            for number, row in enumerate(benchmark.results, 1)
            if row.median_ms
        ]
        yield ""
        yield from table(["#", *map(str.upper, headings)], rows)
    if notes := _notes(benchmark):
        yield ""
        yield from fields(notes)


def _chart(benchmark: Benchmark) -> list[str]:
    results = benchmark.results
    names = summary.short_names(benchmark)
    times = [summary.duration(row.median_ms) if row.median_ms else "-" for row in results]
    states: list[str] = [row.status for row in results]
    numbers = [str(number) for number in range(1, len(results) + 1)]
    columns = {"#": numbers, "NAME": names, "STATUS": states, "MEDIAN": times}
    taken = sum(max(map(len, [heading, *cells])) + 2 for heading, cells in columns.items())
    if width() - taken < _SHORTEST_BAR:
        # Cut short, two names could look alike, so they stand above the chart.
        legend = fields(list(zip(numbers, columns.pop("NAME"), strict=True)))
        taken -= max(map(len, names)) + 2
        legend.append("")
    else:
        legend = []
    room = max(1, min(_LONGEST_BAR, width() - taken))
    longest = max(row.median_ms or 0 for row in results)
    columns[""] = [_bar(row, room, longest) for row in results]
    return [*legend, *table(list(columns), list(zip(*columns.values(), strict=True)), shrink=1)]


def _bar(row: Measurement, room: int, longest: float) -> str:
    if not row.median_ms:
        return ""
    block = "\N{FULL BLOCK}" if "utf" in (sys.stdout.encoding or "").lower() else "#"
    length = max(1, round(room * row.median_ms / longest))
    return ("x" if row.status == "mismatch" else block) * length


def _notes(benchmark: Benchmark) -> list[tuple[str, str]]:
    """What several rows share is said once."""
    rows_by_note: dict[str, list[str]] = {}
    for number, said in enumerate(summary.notes(benchmark), 1):
        for text in said:
            rows_by_note.setdefault(text, []).append(f"#{number}")
    return [
        (rows[0], text + (f" (also {', '.join(rows[1:])})" if rows[1:] else ""))
        for text, rows in rows_by_note.items()
    ]
