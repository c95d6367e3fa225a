"""Running passes on a model's graphs: the repairs, then the user's pins and passes."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial

import onnx
import onnx_ir as ir

from zoo._base.errors import Unavailable, UsageError, ZooError
from zoo._base.events import collected_notes, note, progress
from zoo._base.formulas import is_broken, with_sizes
from zoo._graph.calibration import Feeds, offering
from zoo._graph.queries import all_nodes
from zoo._graph.shapes import dimension_names
from zoo._plugins.choice import Choice
from zoo._plugins.declarations import fault_of
from zoo._plugins.discovery import discover
from zoo._plugins.guard import PassedOver, guarded, title_of
from zoo._types.importers import Graph
from zoo._types.model import check_dim_names, shown_range
from zoo._types.specs import PassSpec
from zoo._worker.worker import tell_of_failure


def run_pass(
    model: ir.Model, choice: Choice[PassSpec], inputs: Callable[[], Feeds] = tuple
) -> ir.passes.PassResult:
    """`inputs` gives real inputs of the graph, if the pass asks for them."""
    rewrite: ir.passes.PassBase = choice.create()
    try:
        with offering(inputs):
            return rewrite(model)
    except (ZooError, OSError):
        raise
    except Exception as error:
        raise ZooError(
            f"the pass {choice} failed: {type(error).__name__}: {error}",
            "leave it out, or report this to its author (`zoo plugins` lists them)",
        ) from error


def pinning(dims: Mapping[str, int]) -> Choice[PassSpec]:
    return Choice(discover().require(PassSpec, "pin-dims"), dims)


def repair(model: ir.Model) -> tuple[ir.Model, list[PassSpec]]:
    """Run every repair pass, and give those that found something to mend."""
    applied = []
    for spec in discover().specs(PassSpec):
        if spec.kind == "repair" and (result := _run_if_installed(model, spec)) is not None:
            model = result.model
            applied += [spec] * result.modified
    return model, applied


def lower_to_standard(model: ir.Model) -> tuple[ir.Model, list[str]]:
    """Lower the operators that ONNX does not define, and name the passes that did so.

    They are tried in the order of their plugins, and each gets only what the earlier ones leave.
    """
    applied: list[str] = []
    remaining = _count_foreign(model)
    spare = None  # Most passes find nothing to do, and can share one copy.
    with collected_notes():  # What is left alone shows as an operator that the evaluator lacks.
        for spec in discover().specs(PassSpec):
            if remaining and spec.kind == "lower":
                spare = spare or model.clone()
                result = _run_if_installed(spare, spec)
                if result is not None and not result.modified:
                    continue
                spare = None
                if result is not None and (count := _count_foreign(result.model)) < remaining:
                    model, remaining = result.model, count
                    applied.append(spec.name)
    return model, applied


def _is_standard(node: ir.Node, opsets: Mapping[str, int]) -> bool:
    return onnx.defs.has(node.op_type, opsets.get(node.domain, 1), node.domain)


def _count_foreign(model: ir.Model) -> int:
    return sum(
        not _is_standard(node, opsets) and node.op_identifier() not in model.functions
        for node, opsets in all_nodes(model)
    )


def _run_if_installed(model: ir.Model, spec: PassSpec) -> ir.passes.PassResult | None:
    is_guarded = discover().is_guarded(spec)
    try:
        with guarded(spec):
            # The work goes on if it fails halfway through, so it gets a copy.
            return run_pass(model.clone() if is_guarded else model, Choice(spec))
    except (Unavailable, PassedOver):
        return None
    except ZooError as error:
        if not is_guarded:
            raise
        tell_of_failure(title_of(spec), fault_of(error.__cause__ or error))
        return None


def finish(
    graphs: Mapping[str, Graph],
    dims: Mapping[str, int],
    passes: Sequence[Choice[PassSpec]],
    inputs_of: Callable[[str], Feeds] = lambda graph: (),
) -> dict[str, Graph]:
    """Pin each dimension in the graphs that have it, then run the passes on all."""
    symbolic = {name: dimension_names(*graph.model.graph.inputs) for name, graph in graphs.items()}
    # A dimension that tracing fixed can still be pinned to that size.
    fixed = {d for graph in graphs.values() for d, r in graph.dims.items() if r.low == r.high}
    check_dim_names(dims.keys() - fixed, {dim for names in symbolic.values() for dim in names})
    finished, idle = {}, dict.fromkeys(map(str, passes))
    for name, graph in graphs.items():
        model = graph.model
        check_sizes(dims, graph)
        for condition in graph.conditions:
            if is_broken(condition, dims):
                raise UsageError(f"this model needs {condition}", "choose sizes that meet that")
        if pins := {dim: size for dim, size in dims.items() if dim in symbolic[name]}:
            model = run_pass(model, pinning(pins)).model
        for choice in passes:
            progress(f"running the pass {choice}")
            result = run_pass(model, choice, partial(inputs_of, name))
            model = result.model
            if result.modified:
                idle.pop(str(choice), None)
        conditions = [with_sizes(condition, pins) for condition in graph.conditions]
        finished[name] = replace(graph, model=model, conditions=conditions)
    for text in idle:
        note(f"the pass {text} changed nothing")
    return finished


def check_sizes(sizes: Mapping[str, int], graph: Graph) -> None:
    for dim, size in sizes.items():
        if (valid := graph.dims.get(dim)) and not valid.allows(size):
            raise UsageError(
                f"{dim} cannot be {size} in this model",
                f"choose a size {shown_range(valid)}",
            )
