"""From the test cases in the onnx package to `NodeTest`s. Runs in a worker."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx.backend.test.case.test_case import TestCase
from onnx.backend.test.loader import load_model_tests

from zoo._coverage.node_suite_cases import NodeTest, Operator, Packed
from zoo._graphs.signature import type_name
from zoo._report import OperatorTypes

_EXPANSION = re.compile(r"_expanded(_ver\d+)?$")
_RANDOM = re.compile(r"Random.*|Bernoulli|Multinomial")
# Before it, every initializer has to be a graph input as well.
_OLDEST_IR_VERSION = 4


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
