"""Making ONNX's node tests, and running one. Runs in a worker."""

import re
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import onnx
from onnx.backend.test.case.test_case import TestCase
from onnx.backend.test.loader import load_model_tests

from zoo._base.errors import Unavailable, trouble_in
from zoo._base.scratch import scratch_folder
from zoo._commands.coverage.operators import Answer, NodeTest, Operator, Packed
from zoo._graph.signature import type_name
from zoo._plugins.choice import Choice
from zoo._report.report import OperatorResult, OperatorTypes
from zoo._runtime.backend import Runtime, cause_of
from zoo._types.specs import BackendSpec
from zoo._verify.judge import Case, Refusal, run_cases
from zoo._verify.tolerance import Array, Comparison, compare

_EXPANSION = re.compile(r"_expanded(_ver\d+)?$")
_RANDOM = re.compile(r"Random.*|Bernoulli|Multinomial")
# Before it, every initializer has to be a graph input as well.
_OLDEST_IR_VERSION = 4

# ONNX's own runner allows bfloat16 two units in the last place, whatever the test says.
_BFLOAT16_RTOL = 2**-6


def generate() -> list[NodeTest]:
    cases = {case.name: case for case in load_model_tests(kind="node")}
    return [
        _node_test(case, cases.get(_EXPANSION.sub("", name), case)) for name, case in cases.items()
    ]


def stamp_oldest(model: onnx.ModelProto) -> None:
    """Lower each opset as far as no operator changes its version, and the IR version with them."""
    nodes = list(_every_node(model.graph))
    for opset in model.opset_import:
        names = {node.op_type for node in nodes if node.domain == opset.domain}
        keys = [(name, opset.version, opset.domain) for name in names]
        # Under an operator of another domain, the standard opset also serves its function body.
        is_tested = any(node.domain == opset.domain for node in model.graph.node)
        if is_tested and all(onnx.defs.has(*key) for key in keys):
            opset.version = max(onnx.defs.get_schema(*key).since_version for key in keys)
    # An operator takes a type only from an opset on whose IR version has that type.
    needed = onnx.helper.find_min_ir_version_for(model.opset_import, ignore_unknown=True)
    model.ir_version = min(model.ir_version, max(needed, _OLDEST_IR_VERSION))


def _node_test(case: TestCase, original: TestCase) -> NodeTest:
    """`original` is the test of one node that `case` is the function body of, or else itself."""
    assert case.model is not None
    assert case.data_sets is not None
    assert original.model is not None
    model, node = case.model, original.model.graph.node[0]
    stamp_oldest(model)
    opsets = {opset.domain: opset.version for opset in model.opset_import}
    types = {v.name: type_name(v.type) for v in (*model.graph.input, *model.graph.output)}
    given, expected = case.data_sets[0]
    inputs = dict(zip((value.name for value in model.graph.input), given, strict=True))
    outputs = dict(zip((value.name for value in model.graph.output), expected, strict=True))
    return NodeTest(
        name=case.name,
        operator=Operator(
            domain=node.domain or "ai.onnx",
            # A body fails for the operators in it, which says nothing of the one that it defines.
            op_type=node.op_type if case is original else f"{node.op_type}_expanded",
            opset=opsets[node.domain],
            dtypes=OperatorTypes(_types(node.input, types), _types(node.output, types)),
        ),
        model=model.SerializeToString(),
        inputs={name: _packed(value) for name, value in inputs.items()},
        outputs={name: _packed(value) for name, value in outputs.items()},
        rtol=float(case.rtol),
        atol=float(case.atol),
        random=_is_random(node, inputs),
    )


def _every_node(graph: onnx.GraphProto) -> Iterator[onnx.NodeProto]:
    for node in graph.node:
        yield node
        for attribute in node.attribute:
            for inner in (attribute.g, *attribute.graphs):
                yield from _every_node(inner)


def _types(names: Sequence[str], types: Mapping[str, str]) -> tuple[str, ...]:
    """An absent optional value is "", and those at the end do not count."""
    count = max((number for number, name in enumerate(names, 1) if name), default=0)
    return tuple(types.get(name, "") for name in names[:count])


def _is_random(node: onnx.NodeProto, inputs: Mapping[str, Any]) -> bool:
    if node.op_type == "Dropout":
        _, ratio, training = (*node.input, "", "")[:3]
        return bool(inputs.get(training, False) and inputs.get(ratio, 0.5))
    return bool(_RANDOM.fullmatch(node.op_type))


def _packed(value: Any) -> Packed:
    if isinstance(value, list):
        return [_serialised(item) for item in value]
    return None if value is None else _serialised(value)


def _serialised(tensor: Any) -> bytes:
    if not isinstance(tensor, onnx.TensorProto):
        tensor = onnx.numpy_helper.from_array(np.asarray(tensor))
    return bytes(tensor.SerializeToString())


class NodeTester:
    """A backend that stays started from one test to the next."""

    def __init__(self, choice: Choice[BackendSpec]) -> None:
        self._runtime = Runtime(choice)

    def run(self, test: NodeTest) -> Answer:
        inputs, expected = (
            {name: _unpacked(value) for name, value in values.items()}
            for values in (test.inputs, test.outputs)
        )
        with scratch_folder() as folder:
            (path := folder / "model.onnx").write_bytes(test.model)
            try:
                with self._runtime.load(path) as loaded:
                    (result,) = run_cases(loaded, [Case(inputs, expected)], partial(_rule, test))
                    devices = set(loaded.strays().values())
            except Exception as error:
                cause = error.__cause__ if isinstance(error, Refusal) else error
                if isinstance(cause, Unavailable):
                    return OperatorResult("unavailable", cause.message), None
                detail = cause_of(error).replace(str(path), path.name)
                return OperatorResult("unsupported", detail), trouble_in(detail)
        return _status(test, result.comparison.difference, devices), None


def _status(test: NodeTest, difference: str | None, devices: set[str]) -> OperatorResult:
    if difference is not None:
        return OperatorResult("mismatch", difference)
    if test.random:
        return OperatorResult("unknown", "it runs, but its values are random")
    if devices:
        return OperatorResult("fallback", f"it ran on {', '.join(sorted(devices))}")
    return OperatorResult("ok")


def _rule(test: NodeTest, case: Case, outputs: Mapping[str, Any]) -> Comparison:
    """ONNX's own: the very type, and the test's tolerances."""
    for name, expected in case.expected.items():
        if name not in outputs:
            return Comparison(difference=f"the output {name} is missing")
        if found := _difference(test, name, expected, outputs[name]):
            return Comparison(difference=found)
    return Comparison()


def _difference(test: NodeTest, name: str, expected: Any, actual: Any) -> str | None:
    is_sequence = isinstance(actual, list | tuple)
    if isinstance(expected, list) and is_sequence and len(actual) == len(expected):
        pairs = enumerate(zip(expected, actual, strict=True))
        found = (_difference(test, f"{name}[{index}]", *pair) for index, pair in pairs)
        return next(filter(None, found), None)
    if isinstance(expected, np.ndarray) and expected.dtype.kind != "O" and actual is not None:
        if is_sequence or isinstance(actual, Mapping):
            return f"{name} is not a tensor"
        actual = np.asarray(actual)
        if actual.dtype != expected.dtype:
            return f"{name} is {actual.dtype}, not {expected.dtype}"
        if actual.shape == expected.shape and test.random:
            return None
        is_inexact = "float" in expected.dtype.name or expected.dtype.kind == "c"
        if actual.shape == expected.shape and is_inexact:
            return _outside_tolerance(test, name, expected, actual)
    return compare(name, expected, actual).difference


def _outside_tolerance(test: NodeTest, name: str, expected: Array, actual: Array) -> str | None:
    rtol = max(test.rtol, _BFLOAT16_RTOL) if expected.dtype.name == "bfloat16" else test.rtol
    wide = np.complex128 if expected.dtype.kind == "c" else np.float64
    wanted, got = expected.astype(wide), actual.astype(wide)
    outside = np.argwhere(~np.isclose(got, wanted, rtol, test.atol, equal_nan=True))
    if len(outside) == 0:
        return None
    at = tuple(outside[0].tolist())
    return (
        f"{name}{list(at) or ''} is {got[at]:.6g}, not {wanted[at]:.6g} ({len(outside):,} of "
        f"{wanted.size:,} values are outside rtol {rtol:g}, atol {test.atol:g})"
    )


def _unpacked(value: Packed) -> Any:
    if isinstance(value, list):
        return [_unpacked(item) for item in value]
    if value is None:
        return None
    # A copy, since some runtimes refuse an array that is read-only.
    return onnx.numpy_helper.to_array(onnx.TensorProto.FromString(value)).copy()
