"""`zoo diff`: run the whole model, and if it fails, find where."""

from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from msgspec import structs

from zoo._base.errors import Unavailable, UsageError, ZooError
from zoo._base.events import progress, warn
from zoo._base.outputs import check_free, check_not_an_input, deliver, workroom
from zoo._base.scratch import scratch_folder
from zoo._commands.diff.bisection import Bisection, Culprit
from zoo._commands.diff.pieces import Pieces, recompute_cases, write_repro
from zoo._plugins.choice import Choice, choose
from zoo._probes.probe import Probe, attempt
from zoo._probes.subject import Subject, by_its_answers, subject_for, whole_probe
from zoo._runtime.availability import unavailable_error
from zoo._store.cases import read_index, references_of
from zoo._store.workspace import Workspace
from zoo._types.model import DEFAULT_BACKEND, REFERENCE_BACKEND, GraphInfo
from zoo._types.results import Diff
from zoo._types.specs import BackendSpec
from zoo._verify.check import Outcome
from zoo._worker.worker import Worker

_REPRO_FILES = ("model.onnx", "io.npz", "README.md")


def diff_model(
    workspace: Workspace,
    reference: str,
    backend: str,
    against: str | None,
    repro: Path | None,
    include_data: bool = False,
) -> Diff:
    tested = choose(BackendSpec, backend)
    other = choose(BackendSpec, against) if against else None
    if other == tested:
        raise UsageError(f"{tested} cannot be compared with itself", "name another with --against")
    if repro is not None:
        check_free(repro, _REPRO_FILES, "repro")
    with scratch_folder() as folder, workspace.worker() as runner, workspace.worker() as tracer:
        subject = subject_for(workspace, reference, folder / "file")
        if repro is not None and subject.file is not None:
            check_not_an_input(repro / "model.onnx", [subject.file])
        whole = whole_probe(runner, subject, folder / "cases")
        search = partial(_search, runner, tracer, subject, tested, other)
        is_private = not include_data and any(c.is_the_users for c in read_index(whole.cases))
        diff = search(whole, folder / "search", None if is_private else repro)
        if repro is None or diff.repro is not None:
            return diff
        if diff.node is None:
            warn(f"no node is at fault, so nothing was written to {repro}")
            return diff
        # A repro goes to strangers, so the same fault is looked for on made-up inputs.
        made_up = whole_probe(
            runner,
            replace(subject, cases=None, bundle=(), data=None, all_data=None),
            folder / "made-up",
        )
        with suppress(ZooError):
            if (public := search(made_up, folder / "again", repro)).repro is not None:
                return structs.replace(public, runs=diff.runs + public.runs)
        warn(
            f"only your own data shows this, so nothing was written to {repro}; "
            "--include-data lets the repro hold values from it"
        )
        return diff


def _search(
    runner: Worker,
    tracer: Worker,
    subject: Subject,
    tested: Choice[BackendSpec],
    other: Choice[BackendSpec] | None,
    whole: Probe,
    folder: Path,
    repro: Path | None,
) -> Diff:
    name = subject.name
    folder.mkdir()
    witnesses = [str(other)] if other else _witnesses(tested)
    if other or all(case.is_word_of(tested.spec.name) for case in read_index(whole.cases)):
        whole = _recomputed(runner, choose(BackendSpec, witnesses[0]), whole, folder / "other")
    cases = read_index(whole.cases)
    progress(f"running {name} on {tested}")
    outcome, is_mended = _judged(runner, tested, subject, whole)
    is_no_nodes_fault = outcome.matched or is_mended
    if other is None:
        outcome = by_its_answers(runner, subject, tested, whole, outcome)
    if outcome.status == "unavailable":
        raise unavailable_error(tested, outcome.detail, outcome.hint)
    if outcome.status == "unknown":
        raise ZooError(
            f"there is no verdict for {name} on {tested}: {outcome.detail}",
            "give --data, import it with --bundle, or name a backend with --against",
        )
    diff = Diff(
        name=name,
        backend=outcome.backend,
        against=references_of(cases) or next((c.computed_by for c in cases), None) or "nothing",
        diverged=not outcome.matched,
        status=outcome.status,
        detail=outcome.detail,
        max_error=outcome.max_error,
        runs=1 if outcome.matched or subject.file is None else 2,
    )
    if is_no_nodes_fault:
        return diff
    # A refusal to load names no case, and so no graph either.
    for graph in whole.graphs:
        own = [case for case in cases if case.graph == graph.name]
        if outcome.case is not None and outcome.case not in own:
            continue
        progress("tracing the values that each node sees")
        arguments = (graph, whole.cases, outcome.case or next(iter(own), None), witnesses)
        pieces = tracer.hold("tracing the graph", Pieces, *arguments)
        bisection = Bisection(pieces, runner, tested, folder)
        culprit = bisection.find(outcome.status, _has_symbolic_sizes(graph))
        diff = structs.replace(diff, runs=diff.runs + bisection.runs)
        if culprit is not None:
            is_evaluator = other is None and witnesses[0] == REFERENCE_BACKEND
            witness = "the ONNX reference evaluator" if is_evaluator else witnesses[0]
            diff = _explained(diff, culprit, witness if diff.against != "nothing" else diff.against)
            return _with_repro(runner, diff, culprit, repro) if repro and diff.node else diff
    detail = f"{outcome.detail}; every part of the graph agrees with {witnesses[0]}"
    return structs.replace(diff, detail=detail)


def _judged(
    runner: Worker, tested: Choice[BackendSpec], subject: Subject, whole: Probe
) -> tuple[Outcome, bool]:
    """What a coverage report finds, and whether that is a failure which an import mends."""
    if subject.file is None or tested.spec.name == REFERENCE_BACKEND:
        return attempt(runner, tested, whole), False
    own = structs.replace(whole.graphs[0], path=str(subject.file))
    as_it_is = attempt(runner, tested, structs.replace(whole, graphs=(own,)))
    if as_it_is.status in ("ok", "fallback", "unavailable"):
        return as_it_is, False
    imported = attempt(runner, tested, whole)
    if as_it_is.status == "unknown" or imported.status not in ("ok", "fallback", "unknown"):
        return imported, False
    return structs.replace(as_it_is, detail=f"{as_it_is.detail} (`zoo import` mends that)"), True


def _has_symbolic_sizes(graph: GraphInfo) -> bool:
    return any(isinstance(dim, str) for info in graph.inputs for dim in info.shape or ())


def _witnesses(tested: Choice[BackendSpec]) -> list[str]:
    """What computes each node's values: the evaluator, and the default backend where it cannot."""
    return [name for name in (REFERENCE_BACKEND, DEFAULT_BACKEND) if name != str(tested)]


def _recomputed(worker: Worker, backend: Choice[BackendSpec], whole: Probe, folder: Path) -> Probe:
    progress(f"running it on {backend}")
    try:
        worker.call(
            f"running the model on {backend}",
            recompute_cases,
            backend,
            whole.graphs,
            whole.cases,
            folder,
        )
    except (UsageError, Unavailable):
        raise
    except ZooError as error:
        raise ZooError(
            f"{backend} gives nothing to compare with: {error.message}",
            "name a backend that runs the model with --against",
        ) from error
    return Probe(whole.graphs, folder)


def _explained(diff: Diff, culprit: Culprit, witness: str) -> Diff:
    if culprit.inherited:
        summed = (
            f"no one node is at fault: small errors add up to more than rounding explains at "
            f"{culprit.node.name}, and in the end {diff.detail}"
        )
        return structs.replace(diff, detail=summed)
    detail = culprit.outcome.detail
    if culprit.symbolic:
        detail = f"only with symbolic sizes: {detail}"
    if culprit.nodes > 1:
        detail = f"it is right alone, and fails together with the nodes before it: {detail}"
    return structs.replace(
        diff,
        against=witness,
        status=culprit.outcome.status,
        node=culprit.node,
        detail=detail,
        max_error=culprit.outcome.max_error,
    )


def _with_repro(worker: Worker, diff: Diff, culprit: Culprit, target: Path) -> Diff:
    with workroom(target) as room:
        worker.call("writing the repro", write_repro, culprit.probe, room, diff)
        deliver(room, target, "repro")
    return structs.replace(diff, repro=str(target))
