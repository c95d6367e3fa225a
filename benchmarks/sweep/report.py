"""Writing the results into the docs, below the part of the page that is written by hand."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from importlib.metadata import version
from pathlib import Path
from typing import get_args

from .results import Result, Status
from .subjects import MULTIMODAL_TASKS, PICTURE_TASKS, TASKS, Subject

_MARK = "<!-- The sweep writes what follows. -->"
_NAMES = ("Mask", "Generation", "Image", "Class", "Answer", "Segments", "Depth", "Labels", "Chat")
_SHORT = dict(zip(TASKS, _NAMES, strict=True))
_NOT_RUN = "not run"
_STATUSES = (*get_args(Status), _NOT_RUN)
_PREAMBLES = r"the model cannot be imported: |converting the model failed: |subject |\w+Error: "
# RoBERTa's family counts positions from after the padding id.
_SKIPPED_POSITIONS = 2

Results = Mapping[Subject, Result]


def write_report(page: Path, subjects: Sequence[Subject], results: Results) -> None:
    written = page.read_text().partition(_MARK)[0]
    sections = (_totals(subjects, results), _types(subjects, results), _failures(results))
    page.write_text(written + "\n\n".join([_MARK, *map("\n".join, sections)]) + "\n")


def _totals(subjects: Sequence[Subject], results: Results) -> Iterator[str]:
    statuses = {s: results[s].status if s in results else _NOT_RUN for s in subjects}
    best: dict[str, str] = {}
    for subject, status in statuses.items():
        others = best.get(subject.model_type, _NOT_RUN)
        best[subject.model_type] = min(status, others, key=_STATUSES.index)
    verified = [result for result in results.values() if result.status == "verified"]
    free = {result.model_type for result in verified if not _size_limits(result)}
    decoders = [r.graph for r in verified if r.graph and r.task == "text-generation"]
    types = Counter(best.values())
    libraries = ", ".join(f"{n} {version(n)}" for n in ("transformers", "torch", "onnxruntime"))
    yield "## Totals\n"
    yield f"**{types['verified']} of {len(best)} types are verified** for at least one task."
    yield f"{len(free)} of them take every batch and length that their config allows."
    yield f"{sum(g.has_cache for g in decoders)} of {len(decoders)} verified decoders have a cache."
    yield f"Measured with {libraries}.\n"
    yield _row("", "All", *(status.capitalize() for status in _STATUSES))
    yield _rule(len(_STATUSES) + 2)
    yield _row("Types, by their best task", len(best), *(types[status] for status in _STATUSES))
    for task in TASKS:
        counts = Counter(status for subject, status in statuses.items() if subject.task == task)
        yield _row(f"`{task}`", counts.total(), *(counts[status] for status in _STATUSES))


def _types(subjects: Sequence[Subject], results: Results) -> Iterator[str]:
    """One row for all the types that have the same results."""
    alike: dict[tuple[str, str], list[str]] = {}
    for model_type in sorted({subject.model_type for subject in subjects}):
        own = [Subject(model_type, task) for task in TASKS]
        verified = [results[s] for s in own if s in results and results[s].status == "verified"]
        if verified:
            tasks = ", ".join(_SHORT[result.task] for result in verified)
            alike.setdefault((tasks, _notes(verified)), []).append(f"`{model_type}`")
    yield "## Types\n"
    yield "The tasks are those above, by short names. Sizes are those of the small model.\n"
    yield _row("Verified for", "Notes", "Types")
    yield _rule(3)
    for key, types in sorted(alike.items()):
        yield _row(*key, ", ".join(types))


def _notes(verified: Sequence[Result]) -> str:
    tasks: dict[str, list[str]] = {}
    for result in verified:
        for remark in _remarks(result):
            tasks.setdefault(remark, []).append(_SHORT[result.task])
    return "; ".join(
        remark if len(own) == len(verified) else f"{remark} ({', '.join(own)})"
        for remark, own in tasks.items()
    )


def _remarks(result: Result) -> Iterator[str]:
    assert result.graph is not None
    if result.graph.importer == "checkpoint":
        yield "without torch"
    if result.task == "text-generation" and not result.graph.has_cache:
        yield "no cache"
    if result.task in (*PICTURE_TASKS, *MULTIMODAL_TASKS) and result.graph.uncovered:
        yield "graph only"
    yield from _size_limits(result)
    if result.task in PICTURE_TASKS and len(result.graph.shape) == 4:
        sides = zip(("height", "width"), result.graph.shape[2:], strict=True)
        yield from (f"{name} {side}" for name, side in sides if isinstance(side, int))
        for name in ("height", "width"):
            low, high = result.graph.dims.get(name, (1, None))
            if high is not None:
                yield f"{name} {low} to {high}"
            if step := result.graph.steps.get(name):
                yield f"{name} in steps of {step}"


def _size_limits(result: Result) -> list[str]:
    """Where the batch or the length is narrower than the config allows."""
    assert result.graph is not None
    is_text = result.task not in PICTURE_TASKS
    names = ("batch", "sequence") if is_text else ("batch",)
    fixed = zip(names, result.graph.shape, strict=False)
    limits = [f"{name} {size}" for name, size in fixed if isinstance(size, int)]
    for name in (*names, "total_sequence"):
        low, high = result.graph.dims.get(name, (1, None))
        whole = result.positions and name != "batch" and result.positions - _SKIPPED_POSITIONS
        if high is not None and not (whole and high >= whole):
            limits.append(f"{name} {low} to {high}")
        elif low > 1:
            limits.append(f"{name} from {low}")
    return limits


def _failures(results: Results) -> Iterator[str]:
    tasks: dict[tuple[str, str, str], list[str]] = {}
    for subject, result in sorted(results.items()):
        if result.status != "verified":
            key = (result.status, subject.model_type, _brief(result.cause))
            tasks.setdefault(key, []).append(_SHORT[subject.task])
    yield "## Failures\n"
    yield _row("Type", "Tasks", "Result", "Cause")
    yield _rule(4)
    for (status, model_type, cause), own in sorted(tasks.items()):
        yield _row(f"`{model_type}`", ", ".join(own), status, f"`{cause}`")


def _brief(cause: str) -> str:
    sentence = re.sub(_PREAMBLES, "", cause).split(". ")[0].replace("`", "'").replace("|", "/")
    return sentence if len(sentence) <= 200 else f"{sentence[:199]}…"


def _row(*cells: object) -> str:
    return f"| {' | '.join(map(str, cells))} |"


def _rule(columns: int) -> str:
    return "|---" * columns + "|"
