"""`zoo bench`: every model on every backend, timed and checked."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from msgspec import structs

from zoo._base.errors import Unavailable, UsageError
from zoo._base.events import progress
from zoo._base.scratch import scratch_folder
from zoo._commands.bench.references import References
from zoo._plugins.choice import Choice, choose
from zoo._runtime.availability import (
    backend_for,
    describe_backend,
    missing_backend,
    unavailable_error,
)
from zoo._store.cases import read_index
from zoo._store.integrity import intact_model
from zoo._store.names import current_model
from zoo._store.record import Record
from zoo._store.workspace import Workspace
from zoo._timing.race import Contender, Timing, race, within_noise
from zoo._timing.schedule import Schedule
from zoo._timing.sizes import check_dims, named_sizes, rows_of
from zoo._types.benchmark import Benchmark, Measurement
from zoo._types.model import Model
from zoo._types.specs import BackendSpec
from zoo._verify.check import check

SCHEDULE = Schedule()

# Below this, no strangeness of the inputs explains it.
_LEAST_EXCUSABLE_COSINE = 0.8


def bench_models(
    workspace: Workspace, names: Sequence[str], backends: Sequence[str], dims: Mapping[str, int]
) -> Benchmark:
    pairings = _pairings(workspace, names, backends)
    check_dims([record.model.graphs for record, _ in pairings.values()], dims)
    _require_backends(workspace, list(pairings.values()), named=bool(backends))
    with scratch_folder() as folder:
        references = References(workspace, dims, folder)
        against = {label: references.of(*pairing) for label, pairing in pairings.items()}
        contenders = [
            Contender(label, r.model.graphs, b, against[label].inputs, against[label].expected)
            for label, (r, b) in pairings.items()
        ]
        timings = race(workspace, contenders, dims, SCHEDULE)
    rows = []
    for timing in timings:
        record, backend = pairings[timing.label]
        row = _measurement(record.model, backend, judged(workspace, record, backend, timing))
        rows.append(structs.replace(row, reference=timing.deviation and against[timing.label].name))
    return ranked(rows, timings)


def ranked(rows: Sequence[Measurement], timings: Sequence[Timing]) -> Benchmark:
    rows = sorted(rows, key=lambda r: (not r.rounds, r.status == "mismatch", r.median_ms or 0))
    by_id = {timing.label: timing for timing in timings}
    right = [row.id for row in rows if row.rounds and row.status != "mismatch"]
    ties = {
        one: tuple(it for it in right if it != one and within_noise(by_id[one], by_id[it]))
        for one in right
    }
    return Benchmark(
        fastest=right[0] if right else None,
        results=tuple(structs.replace(row, within_noise_of=ties.get(row.id, ())) for row in rows),
    )


def _pairings(
    workspace: Workspace, names: Sequence[str], backends: Sequence[str]
) -> dict[str, tuple[Record, Choice[BackendSpec]]]:
    if not names:
        raise UsageError("there is no model to time", "name one; `zoo list` shows them")
    asked = [choose(BackendSpec, text) for text in backends]
    pairings = {}
    for name in names:
        record = current_model(workspace, name)
        model = intact_model(record)
        for backend in asked or [backend_for(model)]:
            pairings[f"{model.name} on {backend}"] = record, backend
    return pairings


def _require_backends(
    workspace: Workspace, pairings: Sequence[tuple[Record, Choice[BackendSpec]]], named: bool
) -> None:
    with workspace.worker() as worker:
        for record, backend in {str(pairing[1]): pairing for pairing in pairings}.values():
            info = describe_backend(worker, backend)
            if not info.available:
                if record.model.backend and not named:
                    raise missing_backend(record.model, Unavailable(str(info.detail), info.hint))
                raise unavailable_error(backend, info.detail, info.hint)


def _measurement(model: Model, backend: Choice[BackendSpec], timing: Timing) -> Measurement:
    shaped = [(graph, timing.shapes.get(graph.name, {})) for graph in model.graphs]
    row = Measurement(
        id=timing.label,
        model=model.name,
        backend=str(backend),
        version=timing.version,
        device=timing.device,
        status=timing.status,
        detail=timing.detail,
        dims={dim: size for pair in shaped for dim, size in named_sizes(*pair).items()},
        shapes=timing.shapes,
    )
    if not timing.rounds:
        return row
    calls, deviation = timing.calls, timing.deviation
    return structs.replace(
        row,
        load_ms=timing.load and 1000 * timing.load,
        first_call_ms=timing.first_call and 1000 * timing.first_call,
        median_ms=1000 * timing.median,
        p95_ms=1000 * timing.p95,
        throughput=rows_of(*shaped[0]) * len(calls) / sum(calls),
        peak_memory=timing.peak_memory,
        device_memory=timing.device_memory,
        max_error=deviation and deviation.max_error,
        cosine=deviation and deviation.cosine,
        rounds=len(timing.rounds),
        calls=len(calls),
    )


def judged(
    workspace: Workspace, record: Record, backend: Choice[BackendSpec], timing: Timing
) -> Timing:
    if not timing.rounds:
        return timing
    if (deviation := timing.deviation) is None:
        if timing.status != "ok":
            return timing
        return replace(timing, status="unknown", detail="nothing independent checks its outputs")
    if deviation.difference is None:
        return timing
    # Random tokens and pixels cost a lower precision more than the real ones that its floor is for.
    excusable = deviation.approximate and (deviation.cosine or 0) >= _LEAST_EXCUSABLE_COSINE
    if excusable and _passes_its_cases(workspace, record, backend):
        excuse = f"it passes its stored cases, but here {deviation.difference}"
        return replace(timing, detail="; ".join(filter(None, [timing.detail, excuse])))
    return replace(timing, status="mismatch", detail=deviation.difference)


def _passes_its_cases(workspace: Workspace, record: Record, backend: Choice[BackendSpec]) -> bool:
    if record.cases is None:
        return False
    folder = Path(record.cases)
    cases = [case for case in read_index(folder) if not case.is_word_of(backend.spec.name)]
    progress(f"checking {record.model.name} on {backend} against its stored cases")
    with workspace.worker() as worker:
        return bool(cases) and check(worker, backend, record.model.graphs, folder, cases).matched
