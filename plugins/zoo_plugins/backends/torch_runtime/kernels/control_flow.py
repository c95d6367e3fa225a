"""If, Loop and Scan. The values that a body takes from outside follow the node's own inputs."""

from collections.abc import Sequence
from typing import Any, Protocol

import torch

from zoo_plugins.backends.torch_runtime.kernels.table import Number, kernel
from zoo_plugins.backends.torch_runtime.tensors import Tensor


class Body(Protocol):
    outer_count: int
    """How many of its last inputs come from the enclosing graphs."""

    def __call__(self, inputs: Sequence[Any]) -> list[Any]: ...

    def no_rows(self, output: int) -> Tensor:
        """What stacking this output gives when the body never ran."""


def _parted(operands: Sequence[Any], body: Body) -> tuple[list[Any], list[Any]]:
    own = len(operands) - body.outer_count
    return list(operands[:own]), list(operands[own:])


@kernel("If", outputs=None, dynamic=True)
def branch(condition: Number, *outer: Any, then_branch: Body, else_branch: Body) -> tuple[Any, ...]:
    return tuple((then_branch if condition else else_branch)(outer))


@kernel("Loop", outputs=None, dynamic=True)
def loop(
    trips: Number, condition: Tensor, *operands: Any, body: Body, output_count: int, device: Any
) -> tuple[Any, ...]:
    carried, outer = _parted(operands, body)
    if condition is None:
        condition = torch.ones((), dtype=torch.bool, device=device)
    rows: list[list[Tensor]] = []
    while (trips is None or len(rows) < trips) and condition.item():
        trip = torch.full((), len(rows), dtype=torch.int64, device=device)
        condition, *results = body([trip, condition, *carried, *outer])
        carried = results[: len(carried)]
        rows.append(results)
    stacked = [
        torch.stack([row[index] for row in rows]) if rows else body.no_rows(1 + index)
        for index in range(len(carried), output_count)
    ]
    return (*carried, *stacked)


@kernel("Scan", outputs=None, dynamic=True)
def scan(
    *operands: Any,
    body: Body,
    num_scan_inputs: int,
    scan_input_axes: Sequence[int] = (),
    scan_input_directions: Sequence[int] = (),
    scan_output_axes: Sequence[int] = (),
    scan_output_directions: Sequence[int] = (),
    output_count: int,
    opset: int,
) -> tuple[Any, ...]:
    if opset < 9:
        raise ValueError("its form of opset 8, with a batch axis, is not supported")
    own, outer = _parted(operands, body)
    state, scanned = own[:-num_scan_inputs], own[-num_scan_inputs:]
    columns = [
        x.unbind(_at(scan_input_axes, index))[:: -1 if _at(scan_input_directions, index) else 1]
        for index, x in enumerate(scanned)
    ]
    rows = []
    for items in zip(*columns, strict=True):
        results = body([*state, *items, *outer])
        state = results[: len(state)]
        rows.append(results[len(state) :])
    stacked = []
    for index in range(output_count - len(state)):
        parts = [row[index] for row in rows][:: -1 if _at(scan_output_directions, index) else 1]
        whole = torch.stack(parts) if parts else body.no_rows(len(state) + index)
        stacked.append(whole.movedim(0, _at(scan_output_axes, index)))
    return (*state, *stacked)


def _at(choices: Sequence[int], index: int) -> int:
    return choices[index] if choices else 0
