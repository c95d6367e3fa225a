"""The search for a fix. Every candidate is written, run on the backend and compared."""

import itertools
import re
import shlex
import shutil
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from msgspec import Struct

from zoo._base.errors import ZooError
from zoo._base.events import progress
from zoo._base.hashes import value_hash
from zoo._plugins.choice import Choice, choose
from zoo._probes.probe import Probe, attempt
from zoo._report.report import OperatorCoverage
from zoo._store.cases import judge_alike, read_index, references_of
from zoo._types.model import DEFAULT_BACKEND, REFERENCE_BACKEND
from zoo._types.specs import BackendSpec
from zoo._verify.outcome import check
from zoo._worker.worker import Worker

_MOST_COVERS = 8
_USUAL_LENGTH = 128


class Remedy(Struct, frozen=True):
    """Pins, then passes in order."""

    passes: tuple[str, ...] = ()
    dims: dict[str, int] = {}

    def __len__(self) -> int:
        return len(self.passes) + bool(self.dims)

    def command(self, name: str, backend: str) -> str:
        """The export that applies it."""
        path = Path(name)
        stem = path.absolute().parent.name if path.name == "model.onnx" else path.name
        folder = re.sub(r"[^\w.]+", "-", f"{stem.removesuffix('.onnx')}-{backend}").strip("-.")
        pins = [word for dim, size in self.dims.items() for word in ("--dim", f"{dim}={size}")]
        return shlex.join(["zoo", "export", name, "--for", backend, *pins, "-o", folder])


class Step(Struct, frozen=True):
    """A remedy that changes the graph, with the blockers that it takes away, by their numbers."""

    remedy: Remedy
    removes: frozenset[int]


class Prospects(Struct, frozen=True):
    """What the installed passes can do for one model."""

    steps: tuple[Step, ...]
    """In the order in which they run."""
    stubborn: frozenset[int]
    """The blockers that are still there after every lowering."""
    notes: tuple[str, ...]
    """The forms that the passes left alone."""


Steps = tuple[Step, ...]


@dataclass(frozen=True)
class NoFix:
    reason: str


def find_fix(
    worker: Worker,
    backend: Choice[BackendSpec],
    whole: Probe,
    blockers: Sequence[OperatorCoverage],
    folder: Path,
    *,
    keep_opset: bool = False,
    unseen: bool = False,
) -> Remedy | NoFix:
    """With `unseen`, no case reaches the blockers, so a run that matches cannot clear them."""
    cases = read_index(whole.cases)
    if not cases or not all(case.outputs or case.samples for case in cases):
        return NoFix("nothing here computes what the model should give, so no fix can be checked")
    progress(f"looking for passes that make it run on {backend}")
    arguments = (whole.graphs, blockers, _usual_sizes(whole), keep_opset)
    from zoo._probes.rewrites import prospects_of

    try:
        prospects = worker.call("trying passes", prospects_of, *arguments)
    except ZooError as error:
        return NoFix(error.message)
    trials = _Trials(worker, backend, whole, folder)
    for steps in _candidates(prospects):
        removed = frozenset().union(*(step.removes for step in steps))
        if (not unseen or len(removed) == len(blockers)) and trials.works(_joined(steps)):
            return _joined(steps) if unseen else trials.pruned(steps)
    return NoFix(_what_is_missing(prospects, blockers))


def _candidates(prospects: Prospects) -> Iterator[Steps]:
    """The smallest sets that remove every blocker that can be removed, then ever larger ones."""
    steps = prospects.steps
    useful = [step for step in steps if step.removes]
    removable = frozenset().union(*(step.removes for step in useful))
    subsets = (s for size in range(len(useful) + 1) for s in itertools.combinations(useful, size))
    covers = (s for s in subsets if frozenset().union(*(step.removes for step in s)) == removable)
    smallest = list(itertools.islice(filter(_is_coherent, covers), _MOST_COVERS))
    start = smallest[0] if smallest else ()
    others = [step for step in steps if step not in start]
    with_one_more = [tuple(s for s in steps if s in start or s is extra) for extra in others]
    lowerings = tuple(step for step in steps if not _is_exclusive(step))
    with_all = [lowerings, *((*lowerings, step) for step in steps if _is_exclusive(step))]
    # Pinned sizes narrow what the model can do, so they come last however few the passes.
    ordered = sorted(
        [*smallest, *with_one_more, *with_all],
        key=lambda steps: (bool(_joined(steps).dims), len(_joined(steps))),
    )
    yield from (steps for steps in ordered if steps and _is_coherent(steps))


def _is_exclusive(step: Step) -> bool:
    return bool(step.remedy.dims) or step.remedy.passes[0].startswith("opset:")


def _is_coherent(steps: Steps) -> bool:
    """A graph goes to one opset, and is pinned once."""
    kinds = [bool(step.remedy.dims) for step in steps if _is_exclusive(step)]
    return len(kinds) == len(set(kinds))


def _joined(steps: Steps) -> Remedy:
    passes = dict.fromkeys(text for step in steps for text in step.remedy.passes)
    dims = {dim: size for step in steps for dim, size in step.remedy.dims.items()}
    return Remedy(tuple(passes), dims)


def _usual_sizes(whole: Probe) -> dict[str, int]:
    """What to pin, should nothing else help: a case's sizes, and a useful length for text."""
    sizes: dict[str, int] = {}
    for case in reversed(read_index(whole.cases)):
        sizes |= case.dims
    for graph in whole.graphs:
        sizes |= {dim: min(r.high, _USUAL_LENGTH) for dim, r in graph.dims.items() if r.high}
    shapes = (info.shape or () for graph in whole.graphs for info in graph.inputs)
    symbolic = {dim for shape in shapes for dim in shape}
    return {dim: 1 if "batch" in dim else n for dim, n in sizes.items() if dim in symbolic}


def _what_is_missing(prospects: Prospects, blockers: Sequence[OperatorCoverage]) -> str:
    stubborn = [blockers[number] for number in sorted(prospects.stubborn)]
    titles = ", ".join(dict.fromkeys(op.title for op in stubborn))
    if stubborn:
        notes = [note for note in prospects.notes if "has no function body" not in note]
        return "; ".join([f"no installed pass replaces {titles}", *notes[:3]])
    if blockers:
        return "passes replace those operators, but the result does not run right either"
    return "no installed pass helps, and no single operator is at fault; `zoo diff` finds the place"


class _Trials:
    def __init__(
        self, worker: Worker, backend: Choice[BackendSpec], whole: Probe, folder: Path
    ) -> None:
        self._worker, self._backend, self._whole, self._folder = worker, backend, whole, folder
        self._tried: dict[str, bool] = {}

    def works(self, remedy: Remedy) -> bool:
        if repr(remedy) not in self._tried:
            self._tried[repr(remedy)] = bool(remedy) and self._try(remedy)
        return self._tried[repr(remedy)]

    def pruned(self, steps: Steps) -> Remedy:
        """Without each step, and each pinned size, that it works as well without."""
        for step in reversed(steps):
            fewer = tuple(other for other in steps if other is not step)
            if self.works(_joined(fewer)):
                steps = fewer
        remedy = _joined(steps)
        for dim in reversed(list(remedy.dims)):
            freer = Remedy(remedy.passes, {d: n for d, n in remedy.dims.items() if d != dim})
            if self.works(freer):
                remedy = freer
        return remedy

    def _try(self, remedy: Remedy) -> bool:
        from zoo._probes.rewrites import apply_remedy

        names = [*["pinned sizes"] * bool(remedy.dims), *remedy.passes]
        progress(f"trying {', '.join(names)} on {self._backend}")
        folder = self._folder / "trial"
        shutil.rmtree(folder, ignore_errors=True)
        try:
            arguments = (self._whole.graphs, remedy, folder)
            graphs = self._worker.call("running passes", apply_remedy, *arguments)
        except ZooError:
            return False
        if self._backend.spec.device != "cpu":  # Loading alone shows most fallbacks.
            loaded = check(self._worker, self._backend, graphs, folder, [])
            if loaded.status != "ok":
                return False
        cases = self._pinned_cases(remedy) if remedy.dims else self._whole.cases
        return attempt(self._worker, self._backend, Probe(graphs, cases)).status == "ok"

    def _pinned_cases(self, remedy: Remedy) -> Path:
        """From the graph as it is, on a runtime other than the one on trial."""
        from zoo._verify.references import add_from_backend

        folder = self._folder / f"pinned-{value_hash(remedy.dims)}"
        reference = references_of(read_index(self._whole.cases))
        for name in (DEFAULT_BACKEND, REFERENCE_BACKEND):
            if name != self._backend.spec.name and not read_index(folder):
                backend = choose(BackendSpec, name)
                with suppress(ZooError):
                    self._worker.call(
                        "making cases",
                        add_from_backend,
                        folder,
                        self._whole.graphs,
                        remedy.dims,
                        backend,
                        "backend",
                        reference,
                    )
                    judge_alike(folder, self._whole.cases)
        return folder
