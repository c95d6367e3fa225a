"""How far a model agrees with what another was seen to answer. Runs in a worker."""

import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from msgspec import structs

from zoo._base.errors import ZooError
from zoo._base.wording import counted
from zoo._plugins.choice import Choice
from zoo._plugins.tasks import task_spec
from zoo._runtime.predictor import Predictor
from zoo._types.measures import Findings
from zoo._types.model import Agreement, DifferingItem, Model, shown_agreement, shown_measure
from zoo._types.specs import BackendSpec, TaskSpec
from zoo._types.tasks import Item
from zoo._verify.floors import Floors
from zoo._verify.intervals import estimate, wilson
from zoo._verify.observation import (
    Observed,
    Seen,
    answers_seen,
    measure_of,
    only_progress,
    outputs_of,
    predictor_on,
    with_progress,
)
from zoo._verify.rows import Rows

WORST_SHOWN = 12
_NOISE = 1e-4
_LONGEST_TEXT = 2000


@dataclass(frozen=True)
class Judged:
    figures: Agreement
    floor: float | None
    max_error: float = 0.0
    """Of the outputs, where it is they that were compared."""


def hold_to(
    observed: Observed, model: Model, backend: Choice[BackendSpec], floors: Floors | None
) -> Judged:
    """Without `floors`, only an item that it cannot answer is a flaw."""
    with predictor_on(model, backend) as predictor, only_progress():
        if observed.task is None:
            judged = _by_outputs(observed, predictor, floors)
        else:
            judged = _by_answers(observed, observed.task, predictor, floors)
    figures, floor = judged.figures, judged.floor
    value = figures.measures.get(str(figures.measure))
    is_below = value is not None and floor is not None and value < floor - 1e-9
    if is_below and not (observed.task and figures.flaw):
        flaw = f"{shown_measure(figures)} on {figures.samples}, below the floor of {floor:g}"
        figures = structs.replace(figures, flaw=f"{flaw}; {shown_agreement(figures)}")
    return Judged(figures, floor, judged.max_error)


def _by_answers(
    observed: Observed, spec: TaskSpec, predictor: Predictor, floors: Floors | None
) -> Judged:
    own = task_spec(predictor.context.model.task) or spec
    theirs = list(answers_seen(predictor, own, observed.read(), observed.settings))
    ours = list(observed.read())
    faults = [each.fault for each in theirs if each.fault]
    answered = [at for at, each in enumerate(theirs) if not each.fault]
    flaw = faults and f"{counted(len(faults), 'item')} got no answer: {faults[0].message}"
    if not answered:
        return Judged(Agreement(samples=observed.description, measure=None, flaw=str(flaw)), None)
    findings = measure_of(spec).compare(
        *([side[at].kept for at in answered] for side in (ours, theirs))
    )
    same, distances = np.zeros(len(ours), bool), np.ones(len(ours))
    same[answered], distances[answered] = findings.same, findings.distances

    def shown(at: int) -> DifferingItem:
        lines = [ours[at].lines, theirs[at].lines]
        if (fault := theirs[at].fault) is not None:
            lines[1] = (fault.message,)
        elif findings.related is not None:
            sides = findings.related(answered.index(at))
            lines = [tuple(f"near {_name(ours[answered[n]])}" for n in side) for side in sides]
        return _differing(at, distances[at], ours[at], *lines)

    figures = _figures(findings, same, _worst(same, distances, shown), observed.description)
    floor = floors.of(has_task=True, leeway=findings.leeway) if floors else None
    return Judged(structs.replace(figures, flaw=flaw or None), floor)


def _by_outputs(observed: Observed, predictor: Predictor, floors: Floors | None) -> Judged:
    floor = floors.of(has_task=False) if floors else None
    rows = Rows(floor)
    for seen in with_progress(observed.read(), "running the graph"):
        found = outputs_of(predictor.context, seen.datum, str(seen.graph))
        if found.fault is not None:
            raise found.fault
        rows.add(seen, found.kept)
    if rows.tally.broken:
        return Judged(
            Agreement(samples=observed.description, measure=None, flaw=rows.flaw()), floor
        )
    findings, (cosine, interval) = rows.findings(), rows.cosine()

    def shown(at: int) -> DifferingItem:
        return _differing(at, findings.distances[at], *rows.described(at))

    same, distances = np.array(findings.same), np.array(findings.distances)
    figures = _figures(findings, same, _worst(same, distances, shown), observed.description)
    figures = structs.replace(
        figures,
        measure="cosine",
        measures={"cosine": cosine, **figures.measures},
        intervals={"cosine": interval, **figures.intervals},
        flaw=rows.flaw(),
    )
    return Judged(figures, floor, rows.tally.max_error)


def _figures(
    findings: Findings, same: np.ndarray, worst: tuple[DifferingItem, ...], samples: str
) -> Agreement:
    estimates = {each.name: found for each in findings.figures if (found := estimate(each))}
    if any(not np.isfinite(value) for value, _ in estimates.values()):
        raise ZooError("the task's measure gave a figure that is no number")
    return Agreement(
        items=len(same),
        samples=samples,
        agreement=float(same.mean()),
        interval=wilson(float(same.mean()), len(same)),
        measure=next(iter(estimates), None),
        measures={name: value for name, (value, _) in estimates.items()},
        intervals={name: interval for name, (_, interval) in estimates.items()},
        worst=worst,
    )


def _worst(
    same: np.ndarray, distances: np.ndarray, shown: Callable[[int], DifferingItem]
) -> tuple[DifferingItem, ...]:
    order = np.lexsort((-distances, same))[:WORST_SHOWN]
    return tuple(shown(int(at)) for at in order if not same[at] or distances[at] > _NOISE)


def _differing(
    at: int, distance: float, seen: Seen, expected: Sequence[str], found: Sequence[str]
) -> DifferingItem:
    item = seen.item or Item()
    return DifferingItem(
        item=at,
        distance=float(distance),
        where=seen.datum.place,
        texts=tuple(text[:_LONGEST_TEXT] for text in item.texts),
        images=_paths(item.images),
        sounds=_paths(item.sounds),
        expected=tuple(expected),
        found=tuple(found),
    )


def _paths(media: Iterable[Any]) -> tuple[str, ...]:
    return tuple(os.fspath(each) for each in media if isinstance(each, Path))


def _name(seen: Seen) -> str:
    item = seen.item or Item()
    files = [Path(each).name for each in _paths((*item.images, *item.sounds))]
    return next(iter([*item.texts, *files]), seen.datum.place)[:200]
