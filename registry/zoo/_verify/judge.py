"""The one loop that runs cases and judges them, and the rules of stored cases. Runs in a worker."""

import copy
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
import onnx

from zoo._base.errors import Unavailable, UsageError, ZooError, trouble_in
from zoo._plugins.choice import Choice
from zoo._runtime.backend import LoadedGraph, Runtime, cause_of, strays_in_words
from zoo._store.cases import CaseInfo, read_index
from zoo._types.backends import Session
from zoo._types.model import GraphInfo
from zoo._types.specs import BackendSpec
from zoo._verify.approximation import VariantCases, rounding_explains
from zoo._verify.case_files import Case as Case
from zoo._verify.case_files import Values, complete_case
from zoo._verify.check import Outcome
from zoo._verify.floors import is_coarse
from zoo._verify.noise import load_for
from zoo._verify.sensitivity import Sensitivity, gross_difference
from zoo._verify.tolerance import Comparison, compare, compare_sample, worst
from zoo._verify.twins import twin_giving

_MOST_WAITING_BYTES = 2**27

Rule = Callable[[Case, Values], Comparison]
"""How far a session's outputs are from what a case expects, and whether that is too far."""


@dataclass(frozen=True)
class Result:
    case: Case
    outputs: Values
    comparison: Comparison


class Refusal(ZooError):
    """A session raised on one case. Its error is the `__cause__`."""

    def __init__(self, case: Case, error: Exception) -> None:
        super().__init__(cause_of(error), error.hint if isinstance(error, ZooError) else None)
        self.case = case


def run_cases(session: Session, cases: Iterable[Case], rule: Rule | None) -> Iterator[Result]:
    """One at a time, so that the caller may stop at a difference. Without a rule, all pass."""
    for case in cases:
        try:
            outputs = session.run(copy.deepcopy(case.inputs))  # A runtime may write into them.
        except Exception as error:
            raise Refusal(case, error) from error
        yield Result(case, outputs, rule(case, outputs) if rule else Comparison())


def outputs_on(
    runtime: Runtime, graphs: Sequence[GraphInfo], folder: Path
) -> Iterator[tuple[GraphInfo, Result]]:
    """What a runtime gives on each case of a folder, unjudged."""
    for graph in graphs:
        own = [case for case in read_index(folder) if case.graph == graph.name]
        with load_for(runtime, Path(graph.path), own) as loaded:
            for result in run_cases(loaded, (Case.read(folder, info) for info in own), None):
                yield graph, result


def judge_backend(
    backend: Choice[BackendSpec],
    graphs: Sequence[GraphInfo],
    folder: Path,
    cases: Sequence[CaseInfo],
    complete: bool,
) -> Outcome:
    """The worker's side of `check`."""
    runtime = _started(backend)
    precision = runtime.precision if is_coarse(runtime.precision) else None
    outcome = partial(Outcome, backend=runtime.label, precision=precision, loaded=True)
    variant = VariantCases(precision)
    rule, max_error = _stored_rule(variant, precision), 0.0
    elsewhere: list[tuple[str, str, str]] = []
    for graph in graphs:
        own = [c for c in cases if c.graph == graph.name and not (precision and c.extreme)]
        with ExitStack() as stack:
            path = _with_inner_values(graph, own, stack)
            try:
                loaded = stack.enter_context(load_for(runtime, path, own))
            except (Unavailable, UsageError):
                raise
            except Exception as error:
                why = cause_of(error)
                return outcome(
                    status="unsupported", detail=why, loaded=False, trouble=trouble_in(why)
                )
            results = run_cases(loaded, _with_a_repeat(folder, own), rule)
            release = partial(_release, loaded, graph.name, elsewhere)
            try:
                for result in _settled(results, path, release):
                    case, found = result.case, result.comparison
                    if found.difference is not None:
                        return outcome(
                            status="mismatch",
                            detail=f"{found.difference}, {case.where}",
                            max_error=found.max_error,
                            excess=found.excess,
                            case=case.info,
                        )
                    max_error = max(max_error, found.max_error)
                    if complete and not (
                        case.expected or case.is_repeat or case.info.approximation
                    ):
                        whole = {info.name: result.outputs[info.name] for info in graph.outputs}
                        complete_case(folder, case.info, whole, runtime.label)
            except Refusal as refusal:
                return outcome(
                    status="unsupported",
                    detail=f"{refusal.case.where}: {refusal.message}",
                    case=refusal.case.info,
                    trouble=refusal.trouble,
                )
    if (accuracy := variant.accuracy()) is not None:
        outcome = partial(outcome, accuracy=accuracy, errors=variant.tally.errors())
        max_error = max(max_error, variant.tally.max_error)
        if accuracy.flaw is not None:
            return outcome(
                status="mismatch",
                detail=accuracy.flaw,
                max_error=max_error,
                excess=np.inf,
                case=variant.worst_case(),
            )
    if elsewhere:
        detail = strays_in_words([device for *_, device in elsewhere], runtime.device)
        outcome = partial(outcome, detail=detail, elsewhere=tuple(elsewhere))
    return outcome(status="fallback" if elsewhere else "ok", max_error=max_error)


def float_noise(graph: Path, precision: str | None = None) -> Rule:
    """The rule for exact values, which may differ by what rounding does to them in `graph`.

    `precision` is a coarser one that the outputs went through.
    """
    sensitivity = Sensitivity(graph)
    return lambda case, outputs: _settle(sensitivity, case, _compared(case, outputs, precision))


def _compared(case: Case, outputs: Values, precision: str | None) -> Comparison:
    samples = case.info.samples
    if missing := [name for name in (*case.expected, *samples) if name not in outputs]:
        return Comparison(np.inf, f"the output {missing[0]} is missing")
    return worst(
        [compare(name, value, outputs[name], precision) for name, value in case.expected.items()]
        + [compare_sample(name, each, outputs[name], precision) for name, each in samples.items()]
    )


def _settle(sensitivity: Sensitivity, case: Case, found: Comparison) -> Comparison:
    # A conversion must not loosen its own check by casting.
    return sensitivity.settle(case.inputs, found, may_narrow=case.info.origin != "original")


def _stored_rule(variant: VariantCases, precision: str | None) -> Rule:
    """Exact cases are compared each alone, and may leave doubts. A variant's are only counted."""

    def rule(case: Case, outputs: Values) -> Comparison:
        if case.info.approximation is not None:
            variant.count(case, outputs)
            return Comparison()
        found = _compared(case, outputs, precision)
        is_open = found.difference or found.doubts
        if is_open and rounding_explains(case.expected, outputs, precision):
            return Comparison(found.max_error)
        return gross_difference(found) or found

    return rule


def _settled(
    results: Iterator[Result], graph: Path, release: Callable[[], None]
) -> Iterator[Result]:
    """Doubts wait until `release` has freed the backend's weights, which their twin needs too."""
    sensitivity, size = Sensitivity(graph), 0
    waiting: list[Result] = []

    def settle_all() -> Iterator[Result]:
        while waiting:
            each = waiting.pop(0)
            yield replace(each, comparison=_settle(sensitivity, each.case, each.comparison))

    try:
        for result in results:
            if not result.comparison.doubts:
                yield result
                continue
            # A runtime may use its output buffers again.
            waiting.append(replace(result, outputs=copy.deepcopy(dict(result.outputs))))
            size += sum(getattr(value, "nbytes", 0) for value in result.outputs.values())
            if size > _MOST_WAITING_BYTES:
                yield from settle_all()
                size = 0
    except Refusal:
        yield from settle_all()
        raise
    release()
    yield from settle_all()


def _release(loaded: LoadedGraph, graph: str, elsewhere: list[tuple[str, str, str]]) -> None:
    elsewhere += [(graph, *stray) for stray in loaded.strays().items()]
    loaded.close()


def _started(backend: Choice[BackendSpec]) -> Runtime:
    try:
        return Runtime(backend)
    except ZooError:
        raise
    except Exception as error:
        raise Unavailable(f"{backend} does not start: {cause_of(error)}") from error


def _with_a_repeat(folder: Path, cases: Sequence[CaseInfo]) -> Iterator[Case]:
    """The first runs again at the end, which shows state kept between calls."""
    for number, info in enumerate([*cases, *cases[:1]]):
        yield Case.read(folder, info, is_repeat=number == len(cases))


def _with_inner_values(graph: GraphInfo, cases: Sequence[CaseInfo], stack: ExitStack) -> Path:
    """Published values may be of a hidden state, which a twin of the graph then gives out."""
    path = Path(graph.path)
    inner = {name for case in cases for name in case.samples} - {o.name for o in graph.outputs}
    if not inner:
        return path
    model = onnx.load(path, format="protobuf", load_external_data=False)
    if unknown := inner - {name for node in model.graph.node for name in node.output}:
        raise ZooError(
            f"`expect` names {min(unknown)}, which the graph does not compute",
            f"its outputs are {', '.join(output.name for output in graph.outputs)}",
        )
    return stack.enter_context(twin_giving(model, path, inner))
