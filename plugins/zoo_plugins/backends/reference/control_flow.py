"""If, Loop and Scan, with their optional inputs, axes and directions, and optional values."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx

from zoo_plugins.backends.reference.kernel import Node, operator


def branch(
    node: Node,
    condition: np.ndarray,
    *,
    then_branch: Any,
    else_branch: Any,
    context: Mapping[str, Any],
    attributes: dict[str, Any] | None = None,
) -> tuple[Any, ...]:
    return tuple(_call(then_branch if condition.item() else else_branch, [], context, attributes))


def optional(node: Node, value: Any = None, **declaration: Any) -> Any:
    """An optional is its value or None, as it is among a graph's inputs."""
    return value


def loop(
    node: Node,
    limit: np.ndarray | None = None,
    condition: np.ndarray | None = None,
    *initial: Any,
    body: Any,
    context: Mapping[str, Any],
    attributes: dict[str, Any] | None = None,
) -> tuple[Any, ...]:
    if limit is None and condition is None:
        raise ValueError("it has neither a trip count nor a condition, so it never ends")
    going = np.array(True) if condition is None else condition
    state = list(initial)
    rounds: list[list[Any]] = []
    while going.item() and (limit is None or len(rounds) < limit.item()):
        arguments = [np.array(len(rounds), np.int64), going, *state]
        going, *results = _call(body, arguments, context, attributes)
        state = results[: len(state)]
        rounds.append(results[len(state) :])
    return *state, *_stacked(rounds, body.output_types[1 + len(state) :])


def scan(
    node: Node,
    *inputs: np.ndarray,
    body: Any,
    context: Mapping[str, Any],
    num_scan_inputs: int,
    attributes: dict[str, Any] | None = None,
    scan_input_axes: Sequence[int] = (),
    scan_input_directions: Sequence[int] = (),
    scan_output_axes: Sequence[int] = (),
    scan_output_directions: Sequence[int] = (),
) -> tuple[Any, ...]:
    if node.opset < 9:
        raise ValueError("the batched Scan of opset 8 is not implemented")
    state, scanned = list(inputs[:-num_scan_inputs]), list(inputs[-num_scan_inputs:])
    for index, axis in enumerate(scan_input_axes):
        scanned[index] = np.moveaxis(scanned[index], axis, 0)
    rounds = []
    for items in zip(*_directed(scanned, scan_input_directions), strict=True):
        results = _call(body, [*state, *map(np.asarray, items)], context, attributes)
        state = results[: len(state)]
        rounds.append(results[len(state) :])
    outputs = _directed(_stacked(rounds, body.output_types[len(state) :]), scan_output_directions)
    for index, axis in enumerate(scan_output_axes):
        outputs[index] = np.moveaxis(outputs[index], 0, axis)
    return *state, *outputs


def _call(
    body: Any, arguments: list[Any], context: Mapping[str, Any], attributes: dict[str, Any] | None
) -> list[Any]:
    own = dict(zip(body.input_names, arguments, strict=True))
    return list(body.run(None, {**context, **own}, attributes))


def _directed(arrays: list[np.ndarray], directions: Sequence[int]) -> list[np.ndarray]:
    backwards = {index for index, direction in enumerate(directions) if direction}
    return [array[::-1] if index in backwards else array for index, array in enumerate(arrays)]


def _stacked(rounds: list[list[Any]], types: Sequence[onnx.TypeProto]) -> list[np.ndarray]:
    """Each scan output over all rounds. With no round, only the body's declaration tells."""
    if rounds:
        return [np.stack(values) for values in zip(*rounds, strict=True)]
    return [
        np.empty(
            [0, *(dim.dim_value for dim in declared.tensor_type.shape.dim)],
            onnx.helper.tensor_dtype_to_np_dtype(declared.tensor_type.elem_type),
        )
        for declared in types
    ]


OPERATORS = (
    operator("If", branch),
    operator("Loop", loop),
    operator("Scan", scan),
    operator("Optional", optional),
)
