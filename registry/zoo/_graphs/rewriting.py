"""Running passes over a graph."""

from collections.abc import Mapping

import onnx
import onnx_ir as ir

from zoo._contract.specs import PassSpec
from zoo._errors import Unavailable, ZooError
from zoo._events import collected_notes
from zoo._graphs.cutting import all_nodes
from zoo._host.declarations import fault_of
from zoo._host.discovery import discover
from zoo._host.passing_over import PassedOver, title_of, uninvited
from zoo._host.targets import Choice
from zoo._host.worker import tell_of_failure


def run_pass(model: ir.Model, choice: Choice[PassSpec]) -> ir.passes.PassResult:
    rewrite: ir.passes.PassBase = choice.create()
    try:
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

    Built-in passes come first, so a plugin's is trusted only with what they leave.
    """
    applied: list[str] = []
    remaining = _count_foreign(model)
    with collected_notes():  # What is left alone shows as an operator that the evaluator lacks.
        for spec in discover().specs(PassSpec):
            if remaining and spec.kind == "lower":
                result = _run_if_installed(model.clone(), spec)
                if result is not None and (count := _count_foreign(result.model)) < remaining:
                    model, remaining = result.model, count
                    applied.append(spec.name)
    return model, applied


def is_standard(node: ir.Node, opsets: Mapping[str, int]) -> bool:
    return onnx.defs.has(node.op_type, opsets.get(node.domain, 1), node.domain)


def _count_foreign(model: ir.Model) -> int:
    return sum(
        not is_standard(node, opsets) and node.op_identifier() not in model.functions
        for node, opsets in all_nodes(model)
    )


def _run_if_installed(model: ir.Model, spec: PassSpec) -> ir.passes.PassResult | None:
    is_built_in = discover().is_built_in(spec)
    try:
        with uninvited(spec):
            # A third party's may fail halfway through, so it gets a copy.
            return run_pass(model if is_built_in else model.clone(), Choice(spec))
    except (Unavailable, PassedOver):
        return None
    except ZooError as error:
        if is_built_in:
            raise
        tell_of_failure(title_of(spec), fault_of(error.__cause__ or error))
        return None
