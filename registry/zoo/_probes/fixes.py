"""The search for a fix. Every candidate is written, run on the backend and compared."""

import enum
import itertools
import re
import shlex
import shutil
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from msgspec import Struct, structs

from zoo._base.errors import Trouble, ZooError
from zoo._base.events import listening, progress
from zoo._base.hashes import value_hash
from zoo._plugins.choice import Choice, name_of
from zoo._probes.pins import sizes_to_pin
from zoo._probes.probe import Probe, attempt
from zoo._probes.subject import Subject
from zoo._report.report import OperatorCoverage
from zoo._store.cases import read_index, references_of
from zoo._types.model import DEFAULT_BACKEND, REFERENCE_BACKEND, GraphInfo
from zoo._types.specs import BackendSpec
from zoo._verify.case_sets import Wanted, make_cases
from zoo._verify.check import Outcome, check
from zoo._worker.worker import Worker

FOLDING = "fold-constants"
_MOST_COVERS = 8


class Fix(Struct, frozen=True):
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
    """A fix that changes the graph, with the blockers that it takes away, by their numbers."""

    fix: Fix
    removes: frozenset[int]


Steps = tuple[Step, ...]


class Prospects(Struct, frozen=True):
    """What the installed passes can do for one model."""

    steps: Steps
    """In the order in which they run."""
    stubborn: frozenset[int]
    """The blockers that are still there after every lowering."""
    notes: tuple[str, ...]
    """The forms that the passes left alone."""


class Reach(enum.IntEnum):
    """How far to look for steps. Each further kind has to rewrite the whole graph to be judged."""

    LOWERINGS = enum.auto()
    FOLDING_AND_PINS = enum.auto()
    OPSETS = enum.auto()


@dataclass(frozen=True)
class Refused:
    """The node for which a backend refuses to load the model."""

    operator: OperatorCoverage
    probe: Probe


@dataclass(frozen=True)
class NoFix:
    reason: str
    trouble: Trouble | None = None


def find_fix(
    worker: Worker,
    backend: Choice[BackendSpec],
    subject: Subject,
    whole: Probe,
    blockers: Sequence[OperatorCoverage],
    folder: Path,
    *,
    unseen: bool = False,
    refused: Refused | None = None,
) -> Fix | NoFix:
    """With `unseen`, no case reaches the blockers, so a run that matches cannot clear them."""
    cases = read_index(whole.cases)
    if not cases or not all(case.outputs or case.samples for case in cases):
        return NoFix("nothing here computes what the model should give, so no fix can be checked")
    progress(f"looking for passes that make it run on {backend}")
    search = _Search(worker, backend, subject, whole, blockers, folder, unseen)
    farthest = Reach.FOLDING_AND_PINS if subject.keep_opset else Reach.OPSETS
    try:
        if refused is not None and not search.can_load(refused, farthest):
            # No form of that node will do, so there is no fix unless a step takes it away.
            prospects = search.prospects(Reach.FOLDING_AND_PINS)
            if blockers.index(refused.operator) not in _removed(prospects.steps):
                return NoFix(_what_is_missing(prospects, blockers), search.trouble)
        elif blockers and not (prospects := search.prospects(Reach.LOWERINGS)).stubborn:
            # The usual case, whose first candidate is the same however far one looks.
            smallest = itertools.islice(_candidates(prospects), 1)
            if fix := search.first_that_works(smallest):
                return fix
        prospects = search.prospects(farthest)
    except ZooError as error:
        return NoFix(error.message, error.trouble)
    fix = search.first_that_works(_candidates(prospects))
    return fix or NoFix(search.objection or _what_is_missing(prospects, blockers), search.trouble)


class _Search:
    def __init__(
        self,
        worker: Worker,
        backend: Choice[BackendSpec],
        subject: Subject,
        whole: Probe,
        blockers: Sequence[OperatorCoverage],
        folder: Path,
        unseen: bool,
    ) -> None:
        self._worker, self._backend, self._whole = worker, backend, whole
        self._blockers, self._folder, self._unseen = blockers, folder, unseen
        self._tried: dict[str, bool] = {}
        self._model, self._data = structs.replace(subject.model, graphs=whole.graphs), subject.data
        self._sizes = sizes_to_pin(self._model, read_index(whole.cases))
        self.trouble: Trouble | None = None
        self.objection: str | None = None
        """Why the first candidate that ran right is of no use."""

    def prospects(self, reach: Reach) -> Prospects:
        return self._prospects(self._whole.graphs, self._sizes.trial, reach)

    def can_load(self, refused: Refused, reach: Reach) -> bool:
        """Whether the backend takes the node alone after some candidate, which costs little."""
        graphs = refused.probe.graphs
        steps = self._prospects(graphs, {}, reach).steps
        return any(
            (rewritten := self._rewritten(graphs, _joined(some))) and self._loads(rewritten).loaded
            for size in range(1, len(steps) + 1)
            for some in filter(_is_coherent, itertools.combinations(steps, size))
        )

    def first_that_works(self, candidates: Iterable[Steps]) -> Fix | None:
        for steps in candidates:
            is_enough = not self._unseen or len(_removed(steps)) == len(self._blockers)
            if is_enough and self._works(_joined(steps)):
                fix = _joined(steps) if self._unseen else self._pruned(_joined(steps))
                if (objection := self._objection_to(fix)) is None:
                    return fix
                self.objection = objection
                return None  # No later candidate needs fewer pins.
        return None

    def _objection_to(self, fix: Fix) -> str | None:
        """A model that runs right at pinned sizes may no longer take what it is meant for."""
        if not fix.dims:
            return None
        from zoo._probes.task_trial import try_task

        harm, answered = None, False
        if self._model.task and (graphs := self._rewritten(self._whole.graphs, fix)):
            progress(f"trying {self._model.task} with pinned sizes")
            pinned = structs.replace(self._model, graphs=graphs)
            try:
                answered = self._worker.call(
                    "trying the task", try_task, self._model, pinned, self._data, self._backend
                )
            except ZooError as error:
                harm, self.trouble = error.message, self.trouble or error.trouble
        return self._sizes.objection(fix.dims, answered=answered, harm=harm)

    def _pruned(self, fix: Fix) -> Fix:
        """Without each pinned size, and then each pass, that it works as well without."""
        harmless = Fix(fix.passes, {d: n for d, n in fix.dims.items() if d in self._sizes.certain})
        fix = harmless if self._works(harmless) else fix
        # A batch is the least to give up, so it is the last to be set free.
        certain_first = sorted(fix.dims, key=lambda dim: dim not in self._sizes.certain)
        for dim in reversed(certain_first):
            freer = Fix(fix.passes, {d: n for d, n in fix.dims.items() if d != dim})
            fix = freer if self._works(freer) else fix
        for text in reversed(fix.passes):
            fewer = Fix(tuple(other for other in fix.passes if other != text), fix.dims)
            fix = fewer if self._works(fewer) else fix
        return fix

    def _works(self, fix: Fix) -> bool:
        if repr(fix) not in self._tried:
            self._tried[repr(fix)] = bool(fix) and self._try(fix)
        return self._tried[repr(fix)]

    def _try(self, fix: Fix) -> bool:
        names = [*["pinned sizes"] * bool(fix.dims), *fix.passes]
        progress(f"trying {', '.join(names)} on {self._backend}")
        if (graphs := self._rewritten(self._whole.graphs, fix)) is None:
            return False
        # Loading alone shows most fallbacks, and a refusal spares making cases of the pinned sizes.
        loads_first = fix.dims or self._backend.spec.device != "cpu"
        if loads_first and self._loads(graphs).status != "ok":
            return False
        cases = self._pinned_cases(fix.dims) if fix.dims else self._whole.cases
        outcome = attempt(self._worker, self._backend, Probe(graphs, cases))
        self.trouble = self.trouble or outcome.trouble
        return outcome.status == "ok"

    def _prospects(
        self, graphs: Sequence[GraphInfo], pins: Mapping[str, int], reach: Reach
    ) -> Prospects:
        from zoo._probes.rewrites import prospects_of

        return self._worker.call("trying passes", prospects_of, graphs, self._blockers, pins, reach)

    def _rewritten(self, graphs: Sequence[GraphInfo], fix: Fix) -> tuple[GraphInfo, ...] | None:
        from zoo._probes.rewrites import apply_fix

        shutil.rmtree(folder := self._folder / "candidate", ignore_errors=True)
        try:
            return self._worker.call("running passes", apply_fix, graphs, fix, folder)
        except ZooError as error:
            self.trouble = self.trouble or error.trouble
            return None

    def _loads(self, graphs: Sequence[GraphInfo]) -> Outcome:
        outcome = check(self._worker, self._backend, graphs, self._folder, [])
        self.trouble = self.trouble or outcome.trouble
        return outcome

    def _pinned_cases(self, pins: Mapping[str, int]) -> Path:
        """From the graph as it is, on a runtime other than the one that is tried."""
        whole, folder = self._whole, self._folder / f"pinned-{value_hash(pins)}"
        others = [n for n in (DEFAULT_BACKEND, REFERENCE_BACKEND) if n != self._backend.spec.name]
        # Data of other sizes is what `_objection_to` is about.
        for data in dict.fromkeys([self._data, None]):
            if not read_index(folder):
                with suppress(ZooError), listening(lambda event: None):
                    make_cases(
                        self._worker,
                        others,
                        whole.graphs,
                        folder,
                        Wanted(model=self._model, data=data, pins=pins, thorough=True),
                        reference=references_of(read_index(whole.cases)),
                        judged_like=whole.cases,
                    )
        return folder


def _candidates(prospects: Prospects) -> Iterator[Steps]:
    """The smallest sets that remove every blocker that can be removed, then ever larger ones."""
    steps = prospects.steps
    useful = [step for step in steps if step.removes]
    removable = _removed(useful)
    subsets = (s for size in range(len(useful) + 1) for s in itertools.combinations(useful, size))
    covers = (s for s in subsets if _removed(s) == removable)
    smallest = list(itertools.islice(filter(_is_coherent, covers), _MOST_COVERS))
    start = smallest[0] if smallest else ()
    others = [step for step in steps if step not in start]
    with_one_more = [tuple(s for s in steps if s in start or s is extra) for extra in others]
    lowerings = tuple(step for step in steps if not _is_exclusive(step))
    with_all = [lowerings, *((*lowerings, step) for step in steps if _is_exclusive(step))]
    unfolded = tuple(step for step in lowerings if FOLDING not in step.fix.passes)
    with_all += [(*unfolded, step) for step in steps if step.fix.dims]

    def rank(steps: Steps) -> tuple[bool, int]:
        """Pins narrow what the model can do, so they come last, and any pass may spare one."""
        fix = _joined(steps)
        return (True, -len(fix)) if fix.dims else (False, len(fix))

    ordered = sorted([*smallest, *with_one_more, *with_all], key=rank)
    yield from (steps for steps in ordered if steps and _is_coherent(steps))


def _removed(steps: Iterable[Step]) -> frozenset[int]:
    return frozenset().union(*(step.removes for step in steps))


def _is_exclusive(step: Step) -> bool:
    return bool(step.fix.dims) or name_of(step.fix.passes[0]) == "opset"


def _is_coherent(steps: Steps) -> bool:
    """A graph goes to one opset, and is pinned once."""
    kinds = [bool(step.fix.dims) for step in steps if _is_exclusive(step)]
    return len(kinds) == len(set(kinds))


def _joined(steps: Steps) -> Fix:
    passes = dict.fromkeys(text for step in steps for text in step.fix.passes)
    dims = {dim: size for step in steps for dim, size in step.fix.dims.items()}
    return Fix(tuple(passes), dims)


def _what_is_missing(prospects: Prospects, blockers: Sequence[OperatorCoverage]) -> str:
    stubborn = [blockers[number] for number in sorted(prospects.stubborn)]
    titles = ", ".join(dict.fromkeys(op.title for op in stubborn))
    if stubborn:
        notes = [note for note in prospects.notes if "has no function body" not in note]
        return "; ".join([f"no installed pass replaces {titles}", *notes[:3]])
    if blockers:
        return "passes replace those operators, but the result does not run right either"
    return "no installed pass helps, and no single operator is at fault; `zoo diff` finds the place"
