"""Choosing the references for a built model, and deciding its status."""

import shutil
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from msgspec import structs

from zoo._base.errors import UnusableData, VerificationError, ZooError
from zoo._base.events import collected_notes, note, progress
from zoo._plugins.choice import Choice, choose
from zoo._runtime.availability import all_backends
from zoo._store.cases import CaseInfo, Evidence, keep_cases, read_index, references_of
from zoo._types.model import DEFAULT_BACKEND, REFERENCE_BACKEND, GraphInfo, Model, Verification
from zoo._types.specs import BackendSpec
from zoo._verify.case_sets import DATA_HINT, Wanted, make_cases, unchecked_outputs
from zoo._verify.check import Outcome, check
from zoo._worker.worker import Worker, WorkerDied

_FEW_SHAPES = ("bundle", "published")
_BUNDLE_HINT = "give --bundle an io.npz with inputs and the outputs that the original computed"


@dataclass(frozen=True, kw_only=True)
class Conversion:
    """A built model that waits for its verdict."""

    name: str
    graphs: tuple[GraphInfo, ...]
    base: tuple[GraphInfo, ...]
    """The graphs before the user's passes and pins. The same ones where there were none."""
    cases: Path
    """A folder to gather cases in. It may hold some already, such as a parent's."""
    pins: Mapping[str, int] = field(default_factory=dict)
    evidence: Evidence = field(default_factory=Evidence)
    already_onnx: bool = False
    model: Model | None = None
    """The draft, whose task turns real items into inputs."""
    data: Path | None = None
    add_original: Callable[[Wanted], None] | None = None
    """Adds cases from the source's own framework, or raises a `ZooError` that says why not."""

    @property
    def wanted(self) -> Wanted:
        return Wanted(model=self.model, data=self.data, pins=self.pins, thorough=True)


def verdict_on(worker: Worker, conversion: Conversion) -> Verification | ZooError:
    """The proof, or else why there is none. Raises if the graphs differ from a reference.

    The cases that the proof rests on are left in the conversion's folder.
    """
    with collected_notes() as limits:
        verdict = _Proof(worker, conversion).find()
    if isinstance(verdict, ZooError) or not limits:
        return verdict
    for limit in limits:
        note(limit)
    return structs.replace(verdict, detail="; ".join(limits))


def failure(
    name: str, reference: str | None, outcome: Outcome, *, rewritten: bool = False
) -> VerificationError:
    what = "differs from" if outcome.status == "mismatch" else "fails on a case from"
    doubt = (
        "the conversion is wrong for this model, which is worth a bug report"
        if outcome.case is not None and outcome.case.origin == "original"
        else "check that the reference is of this very model"
    )
    if rewritten:
        doubt = "import it without its passes and pinned sizes, then add them one at a time"
    return VerificationError(
        f"{name} {what} {reference or 'the graph that it was made from'} on {outcome.backend}: "
        f"{outcome.detail}",
        f"{doubt}; --no-verify imports it unchecked",
    )


class _Proof:
    """The search for a reference, and for a backend that matches it."""

    def __init__(self, worker: Worker, conversion: Conversion) -> None:
        self.worker = worker
        self.conversion = conversion
        self.rewritten = conversion.graphs != conversion.base
        self.default = choose(BackendSpec, DEFAULT_BACKEND)
        self.obstacle = ZooError("no reference is at hand", _BUNDLE_HINT)
        """Why there is no proof, should none be found."""

    def find(self) -> Verification | ZooError:
        conversion = self.conversion
        conversion.cases.mkdir(exist_ok=True)
        if conversion.evidence:
            from zoo._verify.references import add_evidence

            self.worker.call(
                "reading the reference",
                add_evidence,
                conversion.cases,
                conversion.base,
                conversion.evidence,
            )
        if conversion.add_original is not None:
            try:
                conversion.add_original(conversion.wanted)
            except UnusableData:
                raise
            except ZooError as error:
                hint = error.hint or _BUNDLE_HINT
                self.obstacle = ZooError(error.message, hint, trouble=error.trouble)
        cases = read_index(conversion.cases)
        if {case.graph for case in cases} == {graph.name for graph in conversion.graphs}:
            # The evaluator says nothing about a conversion, since it runs the converted graph.
            with_data = self._with_data(cases)
            proving = with_data if conversion.already_onnx else cases
            verdict = self._against_references(with_data)
            verdict = verdict and _without(verdict, unchecked_outputs(conversion.graphs, proving))
            is_exact = verdict is not None and verdict.accuracy is None
            if is_exact and all(case.origin in _FEW_SHAPES for case in cases):
                self._check_drawn_shapes()
        else:
            keep_cases(conversion.cases, lambda _: False)
            verdict = self._against_the_evaluator() if conversion.already_onnx else None
        if verdict is not None:
            verdict = self._with_untaken_branches(verdict)
            keep_cases(conversion.cases, lambda c: c.fits(conversion.pins) and not c.transient)
            return verdict
        if self.rewritten:
            self._check_drawn_shapes()
        keep_cases(conversion.cases, lambda _: False)
        return self.obstacle

    def _with_data(self, cases: list[CaseInfo]) -> list[CaseInfo]:
        """Where the original has not run the user's data, the evaluator does."""
        conversion = self.conversion
        is_missing = conversion.data and not any(case.inputs_from == "data" for case in cases)
        if not is_missing or any(case.approximation for case in cases):
            return cases
        if self._add_cases(REFERENCE_BACKEND, replace(conversion.wanted, made_up=False)) is None:
            note(f"the data was not checked: {self.obstacle.message}")
        elif not conversion.already_onnx:
            note(
                "the original did not run the data, so that checks the graph and not its conversion"
            )
        return read_index(conversion.cases)

    def _with_untaken_branches(self, verdict: Verification) -> Verification:
        from zoo._verify.branches import untaken_branches

        conversion = self.conversion
        # A pin only takes branches away, and a case that does not fit it has checked the base.
        cases = read_index(conversion.cases)
        graphs = conversion.base if conversion.pins else conversion.graphs
        untaken = self.worker.call(
            "following the branches", untaken_branches, graphs, conversion.cases, cases
        )
        if untaken:
            note(f"no input was compared on {_few(untaken)}")
        return structs.replace(verdict, unchecked=(*verdict.unchecked, *untaken))

    def _against_references(self, cases: list[CaseInfo]) -> Verification | None:
        conversion = self.conversion
        reference = references_of(cases)
        progress(f"checking {conversion.name} against {reference}")
        if unfit := [case for case in cases if not case.fits(conversion.pins)]:
            # The proof passes through the graph as it was before its sizes were pinned.
            if self._passing(conversion.base, unfit, reference) is None:
                return None
            wanted = conversion.wanted
            if unfit == cases and self._add_cases(DEFAULT_BACKEND, wanted, reference) is None:
                return None
        fitting = [case for case in read_index(conversion.cases) if case.fits(conversion.pins)]
        outcome = self._passing(conversion.graphs, fitting, reference)
        return _verified(reference, outcome, len(fitting)) if outcome else None

    def _passing(
        self, graphs: tuple[GraphInfo, ...], cases: list[CaseInfo], reference: str | None
    ) -> Outcome | None:
        """The outcome on a backend that matches. None if none can run the graphs."""
        outcome = self._check(self.default, graphs, cases)
        if outcome.matched:
            return outcome
        if outcome.loaded:
            rewritten = graphs != self.conversion.base
            raise failure(self.conversion.name, reference, outcome, rewritten=rewritten)
        return self._on_other_backends(graphs, cases, outcome)

    def _against_the_evaluator(self) -> Verification | None:
        conversion = self.conversion
        progress(f"running {conversion.name} in the ONNX reference evaluator")
        lowerings = self._add_cases(REFERENCE_BACKEND, conversion.wanted)
        if lowerings is None:
            return None
        cases = read_index(conversion.cases)
        reference = references_of(cases)
        outcome = self._check(self.default, conversion.graphs, cases)
        if outcome.case is not None and outcome.case.doubted:
            refusal = f"no valid input was found: {outcome.backend} fails {outcome.detail}"
            self.obstacle = ZooError(refusal, DATA_HINT)
            return None
        if not outcome.loaded:
            other = self._on_other_backends(conversion.graphs, cases, outcome)
            return _verified(reference, other, len(cases)) if other else None
        if self.rewritten and (lowerings or not outcome.matched):
            # The evaluator cannot vouch for lowerings that it needed itself.
            before = self._check(self.default, conversion.base, cases)
            if not outcome.matched and (before.matched or not before.loaded):
                raise failure(conversion.name, reference, outcome, rewritten=True)
            outcome = outcome if before.matched else before
        if outcome.matched:
            return _verified(reference, outcome, len(cases))
        # Nothing was converted, so this is a matter between two runtimes, not a wrong import.
        self.obstacle = ZooError(
            f"{outcome.backend} does not agree with {reference}: {outcome.detail}", _BUNDLE_HINT
        )
        return None

    def _on_other_backends(
        self, graphs: tuple[GraphInfo, ...], cases: list[CaseInfo], refusal: Outcome
    ) -> Outcome | None:
        """Another backend can prove a model, but its word alone does not fail one."""
        detail = f"{refusal.backend} cannot run it: {refusal.detail}"
        for backend in all_backends()[1:]:
            if not any(case.is_word_of(backend.spec.name) for case in cases):
                outcome = self._check(backend, graphs, cases)
                if outcome.matched and outcome.precision is None:
                    return outcome
                if outcome.status == "mismatch":
                    detail += f"; on {outcome.backend}, {outcome.detail}"
        self.obstacle = ZooError(detail, self._coverage_hint(), trouble=refusal.trouble)
        return None

    def _check_drawn_shapes(self) -> None:
        """Where no reference reaches, passes are still held to the graph that they were given.

        Drawing also brings out a size that is fixed behind a symbolic name."""
        conversion = self.conversion
        shapes = (info.shape or () for graph in conversion.base for info in graph.inputs)
        if not self.rewritten and not any(isinstance(d, str) for shape in shapes for d in shape):
            return
        aside = _Proof(self.worker, replace(conversion, cases=conversion.cases.with_name("drawn")))
        aside.conversion.cases.mkdir()
        try:
            wanted = conversion.wanted if self.rewritten else Wanted(pins=conversion.pins)
            if aside._add_cases(DEFAULT_BACKEND, wanted) is None:
                note(f"only the reference's own inputs were checked: {aside.obstacle.message}")
            elif self.rewritten:
                outcome = aside._check(
                    self.default, conversion.graphs, read_index(aside.conversion.cases)
                )
                if outcome.loaded and not outcome.matched:
                    raise failure(conversion.name, None, outcome, rewritten=True)
        finally:
            shutil.rmtree(aside.conversion.cases)

    def _add_cases(
        self, backend: str, wanted: Wanted, reference: str | None = None
    ) -> list[str] | None:
        """Run the base graphs. Gives the lowerings that this took, or None if it did not work."""
        conversion = self.conversion
        try:
            return make_cases(
                self.worker,
                [backend],
                conversion.base,
                conversion.cases,
                wanted,
                reference=reference,
                evaluator_vouches=True,
            )
        except UnusableData:
            raise
        except ZooError as error:
            who = "the ONNX reference evaluator" if backend == REFERENCE_BACKEND else backend
            cause = error.cause if isinstance(error, WorkerDied) else error.message
            advice = "" if wanted.data else f"{DATA_HINT}, or "
            self.obstacle = ZooError(
                f"{who} gives no values to check: {cause}",
                f"{self._coverage_hint()}; or {advice}{_BUNDLE_HINT}",
                trouble=error.trouble,
            )
            return None

    def _check(
        self, backend: Choice[BackendSpec], graphs: tuple[GraphInfo, ...], cases: list[CaseInfo]
    ) -> Outcome:
        return check(self.worker, backend, graphs, self.conversion.cases, cases, complete=True)

    def _coverage_hint(self) -> str:
        return f"`zoo coverage report {self.conversion.name}` names what is in the way"


def _without(verdict: Verification, outputs: list[str]) -> Verification:
    """The verdict on a model of which these outputs were never compared."""
    if not outputs:
        return verdict
    note(f"no reference gives the output{'s' * (len(outputs) > 1)} {_few(outputs)}")
    status = "partial" if verdict.status == "verified" else verdict.status
    hint = "give --bundle an io.npz that has every output, under its name"
    return structs.replace(verdict, status=status, unchecked=tuple(outputs), hint=hint)


def _few(names: list[str]) -> str:
    return ", ".join(names[:3]) + f" and {len(names) - 3} more" * (len(names) > 3)


def _verified(reference: str | None, outcome: Outcome, cases: int) -> Verification:
    """The export of a variant comes back with its figures, and is no nearer than it was."""
    proof = Verification("verified", reference, outcome.backend, cases, outcome.max_error)
    if outcome.accuracy is None:
        return proof
    if outcome.accuracy.measure is None:
        detail = "its precision was lowered, and no real input has measured what that costs"
        return structs.replace(proof, status="unverified", detail=detail, accuracy=outcome.accuracy)
    return structs.replace(proof, status="approximate", accuracy=outcome.accuracy)
