"""Running cases on a backend and comparing what comes out. Runs in a worker."""

import copy
import statistics
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from msgspec.structs import replace

from zoo._base.errors import Unavailable, UsageError, ZooError
from zoo._plugins.choice import Choice
from zoo._runtime.backend import Runtime, cause_of, strays_in_words
from zoo._store.cases import CaseInfo
from zoo._types.model import GraphInfo
from zoo._types.specs import BackendSpec
from zoo._verify.accuracy import Judge
from zoo._verify.branches import twin_giving
from zoo._verify.case_files import case_inputs, case_outputs, complete_case
from zoo._verify.floors import is_coarse
from zoo._verify.outcome import Outcome
from zoo._verify.tolerance import Comparison, compare, compare_sample, worst


def run_cases(
    backend: Choice[BackendSpec],
    graphs: Sequence[GraphInfo],
    folder: Path,
    cases: Sequence[CaseInfo],
    complete: bool,
) -> Outcome:
    try:
        runtime = Runtime(backend)
    except ZooError:
        raise
    except Exception as error:
        raise Unavailable(f"{backend} does not start: {cause_of(error)}") from error
    precision = runtime.precision if is_coarse(runtime.precision) else None
    outcome = partial(Outcome, backend=runtime.label, precision=precision)
    judge = Judge(precision)
    max_error = 0.0
    elsewhere: list[tuple[str, str, str]] = []
    for graph in graphs:
        own = [case for case in cases if case.graph == graph.name]
        with ExitStack() as stack:
            path = _with_inner_values(graph, own, stack)
            try:
                loaded = stack.enter_context(runtime.load(path))
            except (Unavailable, UsageError):
                raise
            except Exception as error:
                return outcome(status="unsupported", detail=cause_of(error))
            # The first case runs again at the end, which shows state kept between calls.
            for number, case in enumerate([*own, *own[:1]]):
                inputs = case_inputs(folder, case)
                where = f"at {_shapes(case, inputs)}" + (" on a second call" * (number == len(own)))
                try:
                    outputs = loaded.run(copy.deepcopy(inputs))
                except Exception as error:
                    detail = f"{where}: {cause_of(error)}"
                    return outcome(status="unsupported", detail=detail, loaded=True, case=case)
                expected = case_outputs(folder, case)
                if case.approximation is not None:
                    judge.add(case, expected, outputs, where, again=number == len(own))
                    continue
                judged = replace(case, precision=precision) if precision else case
                comparison = compare_case(judged, expected, outputs, own)
                if comparison.difference and judge.excuses(expected, outputs):
                    comparison = Comparison(comparison.max_error)
                if comparison.difference is not None:
                    return outcome(
                        status="mismatch",
                        detail=f"{comparison.difference}, {where}",
                        max_error=comparison.max_error,
                        excess=comparison.excess,
                        loaded=True,
                        case=case,
                    )
                max_error = max(max_error, comparison.max_error)
                if complete and not case.outputs and number < len(own):
                    whole = {info.name: outputs[info.name] for info in graph.outputs}
                    complete_case(folder, case, whole, runtime.label)
            elsewhere += [(graph.name, *stray) for stray in loaded.strays().items()]
    if (accuracy := judge.accuracy()) is not None:
        outcome = partial(outcome, accuracy=accuracy, errors=judge.errors())
        max_error = max(max_error, judge.max_error())
        if accuracy.flaw is not None:
            return outcome(
                status="mismatch",
                detail=accuracy.flaw,
                max_error=max_error,
                excess=np.inf,
                loaded=True,
                case=judge.worst_case(),
            )
    if elsewhere:
        detail = strays_in_words([device for *_, device in elsewhere], runtime.device)
        outcome = partial(outcome, detail=detail, elsewhere=tuple(elsewhere))
    return outcome(status="fallback" if elsewhere else "ok", max_error=max_error, loaded=True)


def compare_case(
    case: CaseInfo,
    expected: Mapping[str, Any],
    outputs: Mapping[str, Any],
    peers: Sequence[CaseInfo] = (),
) -> Comparison:
    """A lone logit near zero has the noise of its usual size, which `peers` show."""

    def usual(name: str) -> float:
        scales = [peer.scales[name] for peer in peers if name in peer.scales]
        return statistics.median_high(scales) if scales and name in case.scales else 0.0

    if missing := [name for name in (*expected, *case.samples) if name not in outputs]:
        return Comparison(np.inf, f"the output {missing[0]} is missing")
    return worst(
        [
            compare(name, value, outputs[name], usual(name), case.precision)
            for name, value in expected.items()
        ]
        + [
            compare_sample(name, sample, outputs[name], usual(name), case.precision)
            for name, sample in case.samples.items()
        ]
    )


def _shapes(case: CaseInfo, inputs: Mapping[str, Any]) -> str:
    if case.dims:
        return ", ".join(f"{dim}={size}" for dim, size in case.dims.items())
    shapes = [f"{name}{list(v.shape)}" for name, v in inputs.items() if isinstance(v, np.ndarray)]
    return ", ".join(shapes[:3]) or case.folder


def _with_inner_values(graph: GraphInfo, cases: Sequence[CaseInfo], stack: ExitStack) -> Path:
    """Published values may be of a hidden state, which a twin of the graph then gives out."""
    path = Path(graph.path)
    inner = {name for case in cases for name in case.samples} - {o.name for o in graph.outputs}
    if not inner:
        return path
    import onnx

    model = onnx.load(path, format="protobuf", load_external_data=False)
    if unknown := inner - {name for node in model.graph.node for name in node.output}:
        raise ZooError(
            f"`expect` names {min(unknown)}, which the graph does not compute",
            f"its outputs are {', '.join(output.name for output in graph.outputs)}",
        )
    return stack.enter_context(twin_giving(model, path, inner))
