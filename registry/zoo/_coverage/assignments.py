"""One subject on some of a report's columns, as a task, and the row that such tasks add up to."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from msgspec import structs

from zoo._coverage.cache import ResultCache
from zoo._coverage.columns import Column
from zoo._coverage.examining import Examination
from zoo._coverage.roster import Post
from zoo._coverage.subjects import Subject
from zoo._errors import ZooError
from zoo._events import progress
from zoo._report import ModelCoverage, ModelResult, OperatorResult
from zoo._scheduling.parcels import graphs_in
from zoo._scheduling.stations import Station
from zoo._scratch import scratch_folder


@dataclass(frozen=True)
class Assignment:
    subject: Subject
    posts: Sequence[Post]
    cache: ResultCache

    def __call__(self, station: Station) -> ModelCoverage:
        columns = [post.columns[station.place] for post in self.posts]
        if not station.place:
            return _examine(station, self.subject, columns)
        places = list(self.posts[0].columns) if self.posts else [station.place]
        is_cached = all(post.is_cached or not post.info.available for post in self.posts)
        for place in places if is_cached else ():
            if known := self.cache.get(self._key(place), ModelCoverage):
                return known
        subject = _sent(station, self.subject)
        progress(f"running {subject.name} on {station.place}")
        found = station.call(_examine, subject, columns)
        measured = [column for column in columns if column.info.available]
        rows = [found.results, *(operator.results for operator in found.operators)]
        if all(c.may_keep(row[c.id]) for row in rows for c in measured):  # type: ignore[index]
            self.cache.put(self._key(station.place), found)
        return found

    def _key(self, place: str) -> object:
        stamps = [post.stamps[place] for post in self.posts]
        return ["cluster", self.subject.name, self.subject.key(), stamps]


def joined_row(
    name: str,
    digest: str,
    posts: Sequence[Post],
    parts: Sequence[tuple[Sequence[Post], ModelCoverage | ZooError]],
) -> ModelCoverage:
    """What a failed part should have measured is `unknown`, with the cause."""
    part_of = {post.info.id: part for share, part in parts for post in share}
    operators = next((part.operators for _, part in parts if isinstance(part, ModelCoverage)), ())
    results: dict[str, ModelResult] = {}
    cells: list[dict[str, OperatorResult]] = [{} for _ in operators]
    reference = None
    for post in posts:
        id, part = post.info.id, part_of[post.info.id]
        if isinstance(part, ZooError):
            results[id] = ModelResult("unknown", explanation(part))
            found = [OperatorResult("unknown")] * len(operators)
        else:
            results[id], reference = part.results[post.backend], reference or part.reference
            found = [operator.results[post.backend] for operator in part.operators]
        for cell, result in zip(cells, found, strict=True):
            cell[id] = result
    return ModelCoverage(
        name=name,
        digest=digest,
        reference=reference,
        results=results,
        operators=tuple(
            structs.replace(op, results=cell) for op, cell in zip(operators, cells, strict=True)
        ),
    )


def explanation(error: ZooError) -> str:
    return f"{error.message}; {error.hint}" if error.hint else error.message


def _examine(station: Station, subject: Subject, columns: Sequence[Column]) -> ModelCoverage:
    workspace = station.workspace
    with scratch_folder() as folder:
        cache = ResultCache(workspace.store)
        return Examination(workspace, cache, station.worker, subject, folder).coverage(columns)


def _sent(station: Station, subject: Subject) -> Subject:
    originals = _sent_files(station, subject.originals)
    return replace(
        subject,
        graphs=graphs_in(station.send(Path(subject.graphs[0].path).parent), subject.graphs),
        cases=subject.cases and station.send(subject.cases),
        bundle=_sent_files(station, subject.bundle),
        file=originals[0] if originals else None,
        originals=originals,
    )


def _sent_files(station: Station, files: Sequence[Path]) -> tuple[Path, ...]:
    if not files:
        return ()
    # The name of a file's folder counts: it tells one data set from another.
    root = Path(os.path.commonpath([file.parent.parent for file in files]))
    names = [file.relative_to(root).as_posix() for file in files]
    there = station.send(root, names)
    return tuple(there / name for name in names)
