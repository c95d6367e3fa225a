"""What `zoo bench` measured, and its wording for the terminal and a notebook."""

from collections.abc import Callable

from msgspec import Struct

from zoo._base.documents import FORMAT
from zoo._types.model import shown_cosine
from zoo._types.results import Status


class Measurement(Struct, frozen=True, kw_only=True):
    """One model on one backend. A call runs each of the model's graphs once."""

    id: str
    """`MODEL on BACKEND`."""
    model: str
    backend: str
    version: str | None = None
    device: str | None = None
    status: Status
    detail: str | None = None
    dims: dict[str, int] = {}
    shapes: dict[str, dict[str, tuple[int, ...]]] = {}
    """By graph, then by input."""
    load_ms: float | None = None
    first_call_ms: float | None = None
    median_ms: float | None = None
    p95_ms: float | None = None
    throughput: float | None = None
    """Rows of the batch a second."""
    peak_memory: int | None = None
    """Bytes, of a process that held nothing else."""
    device_memory: int | None = None
    max_error: float | None = None
    cosine: float | None = None
    reference: str | None = None
    """What the error is measured against."""
    rounds: int = 0
    calls: int = 0
    within_noise_of: tuple[str, ...] = ()
    """The ids of those whose speed cannot be told from this one's."""


class Benchmark(Struct, frozen=True, kw_only=True):
    format: int = FORMAT
    fastest: str | None
    """The id with the lowest median, of those that are not wrong."""
    results: tuple[Measurement, ...]
    """From fast to slow, then the wrong ones, then those that did not run."""

    def _repr_html_(self) -> str:

        return as_html(self)


def verdict(benchmark: Benchmark) -> list[str]:
    results = benchmark.results
    wrong = [f"wrong: {row.id}" for row in results if row.status == "mismatch"]
    right = [row for row in results if row.median_ms and row.status != "mismatch"]
    if not right:
        return wrong or ["nothing ran"]
    best, *others = right
    assert best.median_ms is not None
    name = best.id + (" (partly on another device)" if best.status == "fallback" else "")
    if tied := [row.id for row in others if row.id in best.within_noise_of]:
        line = f"no clear winner: {name} is within noise of {', '.join(tied)}"
    elif others:
        ratio = (others[0].median_ms or 0) / best.median_ms
        line = f"fastest: {name}, {_digits(ratio)} times as fast as {others[0].id}"
    else:
        line = f"{name}: {duration(best.median_ms)} a call"
    return [line, *wrong]


def sizes(benchmark: Benchmark) -> list[str]:
    """The sizes that were timed, and whose they are where the models differ."""
    models: dict[str, dict[str, None]] = {}
    for row in benchmark.results:
        shapes = [f"{n}{list(s)}" for graph in row.shapes.values() for n, s in graph.items()]
        named = [f"{dim}={size}" for dim, size in row.dims.items()]
        if named or shapes:
            models.setdefault(", ".join(named or shapes[:4]), {})[row.model] = None
    if len(models) == 1:
        return list(models)
    return [f"{text} ({', '.join(names)})" for text, names in models.items()]


def short_names(benchmark: Benchmark) -> list[str]:
    """Each row's id, less what all of them share."""
    results = benchmark.results
    if len({row.model for row in results}) == 1:
        return [row.backend for row in results]
    if len({row.backend for row in results}) == 1:
        return [row.model for row in results]
    return [row.id for row in results]


def figures(row: Measurement) -> dict[str, str]:
    """The cells beside the median, by their headings."""
    return {
        "p95": _cell(row.p95_ms, duration),
        "items/s": _cell(row.throughput, _digits),
        "load": _cell(row.load_ms, duration),
        "memory": _cell(row.peak_memory, _megabytes),
        "on device": _cell(row.device_memory, _megabytes),
        "max error": _cell(row.max_error, "{:.2g}".format),
        "cosine": _cell(row.cosine, shown_cosine),
    }


def headings(benchmark: Benchmark) -> list[str]:
    """Those that any row has a figure for."""
    cells = [figures(row) for row in benchmark.results]
    return [heading for heading in cells[0] if any(row[heading] != "-" for row in cells)]


def notes(benchmark: Benchmark) -> list[list[str]]:
    """For each row, what its figures do not say. Rows are numbered from 1."""
    numbers = {row.id: number for number, row in enumerate(benchmark.results, 1)}
    found = []
    for row in benchmark.results:
        ties = ", ".join(f"#{numbers[other]}" for other in row.within_noise_of)
        said = [
            row.detail and (row.detail if row.status == "ok" else f"{row.status}: {row.detail}"),
            ties and f"within noise of {ties}",
            row.device not in (None, "cpu") and f"on {row.device}",
            row.reference and f"error against {row.reference}",
        ]
        found.append([text for text in said if text])
    return found


def duration(milliseconds: float) -> str:
    if milliseconds >= 1000:
        return f"{_digits(milliseconds / 1000)} s"
    return f"{_digits(milliseconds)} ms"


def as_html(benchmark: Benchmark) -> str:
    from html import escape

    def cells(tag: str, texts: list[str]) -> str:
        return "".join(f'<{tag} style="text-align:left">{escape(t)}</{tag}>' for t in texts)

    shown = headings(benchmark)
    longest = max(row.median_ms or 0 for row in benchmark.results)
    lines = [f"<p><b>{escape(line)}</b></p>" for line in verdict(benchmark)]
    lines += [f"<p>at {escape(line)}</p>" for line in sizes(benchmark)]
    lines.append(f"<table><tr>{cells('th', ['#', '', 'status', '', 'median', *shown, ''])}</tr>")
    for number, (row, said) in enumerate(zip(benchmark.results, notes(benchmark), strict=True), 1):
        length = 8 * row.median_ms / longest if row.median_ms else 0
        bar = f'<td><div style="width:{length:.2f}em;height:1em;background:gray"></div></td>'
        numbers = [_cell(row.median_ms, duration), *(figures(row)[name] for name in shown)]
        lines.append(
            f"<tr>{cells('td', [str(number), row.id, row.status])}{bar}"
            f"{cells('td', [*numbers, '; '.join(said)])}</tr>"
        )
    return "\n".join([*lines, "</table>"])


def _cell(value: float | None, written: Callable[[float], str]) -> str:
    return "-" if value is None else written(value)


def _digits(value: float) -> str:
    """Three significant ones, or the whole number."""
    return f"{value:,.0f}" if value >= 99.95 else f"{value:#.3g}"


def _megabytes(count: float) -> str:
    return f"{count / 1e6:,.0f} MB"
