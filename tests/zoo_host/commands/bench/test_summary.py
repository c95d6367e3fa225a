import io
import sys

from zoo import Benchmark, Measurement
from zoo._cli.bench import benchmark_lines


def benchmark_of(**medians):
    rows = tuple(
        Measurement(
            id=f"{name} on b", model=name, backend="b", status="ok", median_ms=ms, dims={"n": ms}
        )
        for name, ms in medians.items()
    )
    return Benchmark(fastest=rows[0].id, results=rows)


def test_an_ascii_terminal_gets_an_ascii_chart(monkeypatch):
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(io.BytesIO(), "ascii"))
    monkeypatch.setenv("COLUMNS", "80")
    lines = list(benchmark_lines(benchmark_of(small=10, large=25)))
    assert lines[:3] == [
        "fastest: small on b, 2.50 times as fast as large on b",
        "at n=10 (small)",
        "at n=25 (large)",
    ]
    assert "\n".join(lines).isascii()
    assert [line.count("#") for line in lines[-2:]] == [16, 40]


def test_long_names_are_shown_whole(monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    names = ["a" * 30 + middle + "z" * 30 for middle in "12"]
    lines = list(benchmark_lines(benchmark_of(**dict.fromkeys(names, 1))))
    assert {f"  1  {names[0]}", f"  2  {names[1]}"} <= set(lines)
    assert max(map(len, lines)) <= 88  # The heading's codes for bold take no room.


def test_a_name_stays_text_in_a_notebook():
    page = benchmark_of(**{"<script>": 1.5})._repr_html_()
    assert "<script>" not in page
    assert "&lt;script&gt; on b: 1.50 ms a call" in page
