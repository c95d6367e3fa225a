"""Lines and rows of text files, as editors, shells and spreadsheets save them."""

import codecs
import csv
import io
import itertools
import re
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import IO, NamedTuple

LONGEST_LINE = 1 << 24

_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",  # It starts as UTF-16's does.
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
_MOST_TITLES = 12
_NO_DELIMITER = "\x1f"


class Line(NamedTuple):
    number: int
    text: str
    """It ends in \\n, whatever the file's lines end in, unless it is the last."""


class Row(NamedTuple):
    number: int
    """Of its first line."""
    cells: list[str]
    flaw: str | None = None


def lines_of(stream: IO[bytes]) -> Iterator[Line]:
    """UTF-8, or what a byte order mark says. `flaw_in` finds the bytes that were neither."""
    start = stream.peek(4) if hasattr(stream, "peek") else b""
    marked = next((name for mark, name in _MARKS.items() if start.startswith(mark)), None)
    text = io.TextIOWrapper(stream, marked or "utf-8", "replace" if marked else "surrogateescape")
    try:
        for number in itertools.count(1):
            if not (line := text.readline(LONGEST_LINE)):
                return
            rest = line
            while len(rest) == LONGEST_LINE and not rest.endswith("\n"):
                rest = text.readline(LONGEST_LINE)
            # Files that were joined have a mark at the start of each.
            yield Line(number, line.lstrip("\ufeff"))
    finally:
        if not stream.closed:
            text.detach()  # Or it would close stdin.


def flaw_in(text: str) -> str | None:
    if len(text) >= LONGEST_LINE - 1:
        return f"it is longer than {LONGEST_LINE:,} characters"
    if "\0" in text:
        return "it holds NUL bytes, so it is no text, or UTF-16 without a byte order mark"
    try:
        text.encode()
    except UnicodeEncodeError as error:
        return f"it is not UTF-8 at character {error.start + 1}"
    return None


def rows_of(lines: Iterable[Line], usual: str, is_name: Callable[[str], bool]) -> Iterator[Row]:
    """The rows that hold anything, from the header on. That tells the delimiter, `usual` if it can.

    `is_name` knows a column by its name, and so the header among the titles above it.
    """
    lines = itertools.dropwhile(lambda line: not line.text.strip(), lines)
    if not (start := list(itertools.islice(lines, _MOST_TITLES))):
        return
    at = next((at for at in range(len(start)) if _is_header(start, at, usual, is_name)), 0)
    at = max(at, int(re.fullmatch(r"sep=.\n", start[0].text) is not None and len(start) > 1))
    delimiter = _delimiter(header := start[at].text, usual)
    rows = _split(itertools.chain(start[at:], lines), delimiter, f"{delimiter} " in header)
    yield from (row for row in rows if row.flaw or any(cell.strip() for cell in row.cells))


def _is_header(lines: list[Line], at: int, usual: str, is_name: Callable[[str], bool]) -> bool:
    """In a single column, a name may as well be a word of the data, unless it is set apart."""
    cells = lines[at].text.split(_delimiter(lines[at].text, usual))
    is_apart = not at or not lines[at - 1].text.strip() or lines[at - 1].text.startswith("#")
    return any(map(is_name, cells)) and (is_apart or (len(cells) > 1 and _are_names(cells)))


def _are_names(cells: list[str]) -> bool:
    return all(not cell.strip() or looks_like_a_name(cell) for cell in cells)


def looks_like_a_name(cell: str) -> bool:
    return re.fullmatch(r"[\w#:-]+( [\w#-]+)?", cell.strip().strip('"')) is not None


def _delimiter(header: str, usual: str) -> str:
    unquoted = "".join(header.split('"')[::2])
    most = max((usual, "\t", ";", ",", "|"), key=unquoted.count)
    return most if most in unquoted else _NO_DELIMITER


def _split(lines: Iterator[Line], delimiter: str, is_spaced: bool) -> Iterator[Row]:
    """A quote that is never closed spoils its own line. Those that it swallowed are read again."""
    taken: list[Line] = []
    again: deque[Line] = deque()

    def feed() -> Iterator[str]:
        while line := (again.popleft() if again else next(lines, None)):
            taken.append(line)
            yield line.text

    csv.field_size_limit(max(csv.field_size_limit(), LONGEST_LINE))
    while True:
        try:
            for cells in csv.reader(
                feed(), delimiter=delimiter, skipinitialspace=is_spaced, strict=True
            ):
                yield Row(taken[0].number, cells)
                taken.clear()
            return
        except csv.Error:
            number, text = taken[0]
            again.extendleft(reversed(taken[1:]))
            taken.clear()
        if delimiter in ("\t", _NO_DELIMITER):  # Such files are often written without quoting.
            yield Row(number, text.rstrip("\n").split(delimiter))
        else:
            yield Row(number, [], "a quote in it is not closed at the end of its cell")
