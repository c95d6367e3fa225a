"""What a float32 model gives on real items and on cases, and how near other forms of it come."""

import dataclasses
import shutil
from collections.abc import Sequence, Set
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import asdict, replace

from zoo._base.errors import Unavailable, UsageError, ZooError
from zoo._base.events import progress
from zoo._base.scratch import scratch_folder
from zoo._plugins.choice import Choice, choose
from zoo._store.cases import Approximation, CaseInfo, read_index, references_of
from zoo._types.model import (
    DEFAULT_BACKEND,
    Accuracy,
    DifferingItem,
    GraphInfo,
    Model,
    Verification,
    proving_backend,
)
from zoo._types.specs import BackendSpec
from zoo._verify.agreement import hold_to
from zoo._verify.check import Outcome, check
from zoo._verify.floors import Floors, floors_of
from zoo._verify.observation import Observed, observe
from zoo._verify.samples import add_samples
from zoo._worker.worker import Worker, WorkerDied

NO_REAL_INPUT = "there is no real input to measure it on, and made-up ones say nothing of accuracy"
DATA_HINT = "give a few hundred of your own with --data"
_WORST_KEPT = 5


@dataclass(frozen=True)
class ParentSamples:
    folder: Path
    """Of a few cases, which a variant keeps. A transient one only has to stay finite."""
    description: str
    observed: Observed | None
    """Its answers to all the real items, if there are any."""


def sample_parent(
    worker: Worker,
    model: Model,
    folder: Path,
    own_cases: Path | None,
    data: Path | None,
    spent: Set[str] = frozenset(),
) -> ParentSamples:
    """`own_cases` may hold a bundle's inputs, which serve where there is no preprocessing.

    `spent` has the places of the items that calibration saw, which are not judged on.
    """
    proof, reference = model.verification, None
    if proof.status != "unverified":
        reference = f"{model.name} in float32, itself checked by {proof.reference}"
    progress(doing := f"running {model.name} on samples")
    causes, trouble = [], None
    for name in dict.fromkeys([DEFAULT_BACKEND, proving_backend(model)]):
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        backend = choose(BackendSpec, name)
        try:
            what = worker.call(
                doing, add_samples, model, backend, folder, reference, own_cases, data
            )
        except ZooError as error:
            causes.append(f"on {name}, {error.message}")
            trouble = trouble or error.trouble
        else:
            answers = folder.with_suffix(".answers")
            observed = worker.call(
                doing, observe, model, backend, answers, data, own_cases, {}, spent
            )
            return ParentSamples(folder, what, observed)
    raise ZooError(
        f"{model.name} gives nothing to measure against: {'; '.join(causes)}",
        f"`zoo coverage report {model.name}` names what is in the way",
        trouble=trouble,
    )


def run_samples(
    worker: Worker,
    samples: ParentSamples,
    graphs: Sequence[GraphInfo],
    backend: Choice[BackendSpec],
    floors: Floors,
) -> Outcome:
    """The cases alone. Where there are real items, only a NaN or another shape fails here."""
    has_items = samples.observed is not None
    floor = floors.cosine if has_items else floors.of(has_task=False)
    rule = Approximation(floor=floor, samples=samples.description, yields=has_items)
    cases = [replace(case, approximation=rule) for case in read_index(samples.folder)]
    outcome = check(worker, backend, graphs, samples.folder, cases)
    return replace(outcome, accuracy=outcome.accuracy and replace(outcome.accuracy, measure=None))


def run_items(
    worker: Worker,
    samples: ParentSamples,
    model: Model,
    backend: Choice[BackendSpec],
    floors: Floors,
    outcome: Outcome,
) -> Outcome:
    """The `outcome` of the cases, with the figures and the verdict of the real items."""
    if (observed := samples.observed) is None or outcome.accuracy is None or not outcome.matched:
        return outcome
    try:
        judged = worker.call(
            f"running the model on {backend}", hold_to, observed, model, backend, floors
        )
    except WorkerDied as death:
        return replace(
            outcome, status=death.status, detail=death.cause, trouble=death.trouble, accuracy=None
        )
    except (Unavailable, UsageError):
        raise
    except ZooError as error:
        return replace(outcome, status="unsupported", detail=error.message, accuracy=None)
    figures, cases = judged.figures, outcome.accuracy
    worst = (_for_the_record(each, observed) for each in figures.worst[:_WORST_KEPT])
    accuracy = Accuracy(
        **asdict(replace(figures, worst=tuple(worst))),
        floor=judged.floor or cases.floor,
        cosine=cases.cosine if observed.task else figures.measures.get("cosine", 0.0),
        max_error=max(cases.max_error, judged.max_error),
        cosine_floor=cases.cosine_floor,
    )
    outcome = replace(outcome, accuracy=accuracy)
    return replace(outcome, status="mismatch", detail=figures.flaw) if figures.flaw else outcome


def measure(
    worker: Worker,
    samples: ParentSamples,
    model: Model,
    backend: Choice[BackendSpec],
    floors: Floors,
) -> Outcome:
    outcome = run_samples(worker, samples, model.graphs, backend, floors)
    return run_items(worker, samples, model, backend, floors, outcome)


def in_its_precision(
    worker: Worker,
    model: Model,
    cases: Path,
    backend: Choice[BackendSpec],
    precision: str,
    data: Path | None,
) -> Verification:
    """A float32 model on a backend that rounds is measured as a variant is."""
    tuned = model.verification.accuracy if str(backend) == proving_backend(model) else None
    floors = dataclasses.replace(floors_of(precision), asked=tuned.floor if tuned else None)
    with scratch_folder() as scratch:
        exact = replace(model.verification, reference=references_of(read_index(cases)))
        parent = replace(model, verification=exact)
        samples = sample_parent(worker, parent, Path(scratch, "samples"), cases, data)
        outcome = measure(worker, samples, model, backend, floors)
        if outcome.accuracy is None:
            raise outcome.as_error()
        verdict = verdict_by_accuracy(outcome, read_index(samples.folder))
    hint = verdict.hint if outcome.matched else f"run it in float32, not in {precision}"
    return replace(verdict, hint=hint)


def _for_the_record(item: DifferingItem, observed: Observed) -> DifferingItem:
    """A record travels with exports and reports, so it holds no one's data and no path."""
    if observed.is_the_users:
        return DifferingItem(item=item.item, distance=item.distance)
    images, sounds = (tuple(Path(p).name for p in each) for each in (item.images, item.sounds))
    return replace(item, images=images, sounds=sounds)


def verdict_by_accuracy(outcome: Outcome, cases: Sequence[CaseInfo]) -> Verification:
    """Being near a parent that nothing has checked proves nothing, nor do made-up inputs."""
    kept = [case for case in cases if not case.transient]
    reference = references_of(kept)
    verdict = Verification(
        "failed" if not outcome.matched else "approximate" if reference else "unverified",
        reference=reference,
        backend=outcome.backend,
        cases=len(kept),
        max_error=outcome.max_error,
        detail=outcome.detail,
        accuracy=outcome.accuracy,
    )
    if outcome.matched and outcome.accuracy and outcome.accuracy.measure is None:
        detail = "; ".join(filter(None, [NO_REAL_INPUT, outcome.detail]))
        return replace(verdict, status="unverified", detail=detail, hint=DATA_HINT)
    return verdict
