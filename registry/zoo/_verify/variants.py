"""Samples with a float32 model's outputs, and how near other graphs and backends come to them."""

import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from zoo._base.errors import ZooError
from zoo._base.events import progress
from zoo._plugins.choice import Choice, choose
from zoo._store.cases import Approximation, CaseInfo, read_index, references_of
from zoo._types.model import (
    DEFAULT_BACKEND,
    GraphInfo,
    Model,
    Verification,
    proving_backend,
)
from zoo._types.specs import BackendSpec
from zoo._verify.check import Outcome, check
from zoo._worker.worker import Worker


@dataclass(frozen=True)
class ParentSamples:
    folder: Path
    """Of cases. A transient one only has to stay finite."""
    description: str


def sample_parent(
    worker: Worker, model: Model, folder: Path, own_cases: Path | None = None
) -> ParentSamples:
    """`own_cases` may hold a bundle's inputs, which serve where there is no preprocessing."""
    from zoo._verify.samples import add_samples

    proof, reference = model.verification, None
    if proof.status != "unverified":
        reference = f"{model.name} in float32, itself checked by {proof.reference}"
    progress(f"running {model.name} on samples")
    causes, trouble = [], None
    for name in dict.fromkeys([DEFAULT_BACKEND, proving_backend(model)]):
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        try:
            description = worker.call(
                f"running {model.name} on samples",
                add_samples,
                model,
                choose(BackendSpec, name),
                folder,
                reference,
                own_cases,
            )
        except ZooError as error:
            causes.append(f"on {name}, {error.message}")
            trouble = trouble or error.trouble
        else:
            return ParentSamples(folder, description)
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
    floor: float,
) -> Outcome:
    approximation = Approximation(floor=floor, samples=samples.description)
    cases = [replace(case, approximation=approximation) for case in read_index(samples.folder)]
    return check(worker, backend, graphs, samples.folder, cases)


def pinned(model: Model, pins: Mapping[str, int]) -> Model:
    """The model as its samples have to see it, when a later pass fixes sizes."""

    def fixed(graph: GraphInfo) -> GraphInfo:
        inputs = (
            replace(info, shape=info.shape and tuple(pins.get(str(d), d) for d in info.shape))
            for info in graph.inputs
        )
        return replace(graph, inputs=tuple(inputs))

    return replace(model, graphs=tuple(map(fixed, model.graphs)))


def verdict_by_accuracy(outcome: Outcome, cases: Sequence[CaseInfo]) -> Verification:
    """Being near a parent that nothing has checked proves nothing."""
    kept = [case for case in cases if not case.transient]
    reference = references_of(kept)
    return Verification(
        "failed" if not outcome.matched else "approximate" if reference else "unverified",
        reference=reference,
        backend=outcome.backend,
        cases=len(kept),
        max_error=outcome.max_error,
        detail=outcome.detail,
        accuracy=outcome.accuracy,
    )
