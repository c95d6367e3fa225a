"""What is refused before any conversion: operators, attributes, and another model's weights."""

import re
from collections.abc import Collection, Iterable
from typing import Any

from zoo.plugin import ZooError, note
from zoo_importers._wording import some_of
from zoo_importers.mxnet.operators import OPERATORS
from zoo_importers.mxnet.symbol import Node, Symbol

PAIR_HINT = "give the symbol file and the .params that were saved together"
UNSUPPORTED_HINT = (
    "cut the symbol before that with `get_internals()`; see docs/reference/importers/mxnet.md"
)

_WEIGHT_NAME = re.compile(r".*(weight|bias|gamma|beta|(moving|running)_(mean|var)|parameters)")
_WEIGHT_SLOTS = {"weight", "bias", "gamma", "beta", "moving_mean", "moving_var", "parameters"}
_REMOVED_HEAD = re.compile(r"fc\d+_(weight|bias)")
_MOST_LISTED = 5


def parse_attributes(symbol: Symbol) -> dict[Node, dict[str, Any]]:
    """The attributes of every operator. Everything that is not supported is named at once."""
    parsed, obstacles = {}, []
    for node in symbol.nodes:
        if node.op in OPERATORS:
            parsed[node], problems = OPERATORS[node.op].attributes(node.attributes)
            obstacles += [f"{node.op} with {problem}" for problem in problems]
        elif node.op == "Custom":
            obstacles.append(f"the custom operator {node.attributes.get('op_type', node.name)}")
        elif not node.is_variable:
            obstacles.append(f"the operator {node.op}")
    if obstacles:
        raise ZooError(
            f"{symbol.file} uses what is not supported: {', '.join(dict.fromkeys(obstacles))}",
            UNSUPPORTED_HINT,
        )
    return parsed


def input_nodes(symbol: Symbol, weights: Collection[str], file: str) -> dict[str, Node]:
    """The variables that `file` has no value for, which must not be weights."""
    free = {n.name: n for n in symbol.nodes if n.is_variable and n.name not in weights}
    learnt = {source.name for node in symbol.nodes for source in _weights_of(node)}
    missing = [
        name
        for name, node in free.items()
        if name in learnt or "__lr_mult__" in node.attributes or _WEIGHT_NAME.fullmatch(name)
    ]
    if missing:
        by_structure = any(re.search(r"\.(weight|gamma)$", name) for name in weights)
        raise ZooError(
            f"{file} does not match {symbol.file}: it lacks {some_of(missing, _MOST_LISTED)}",
            "`save_parameters` wrote it under other names: use `export`"
            if by_structure
            else PAIR_HINT,
        )
    if unused := [name for name in weights if name not in symbol.variables]:
        listed = some_of(unused, _MOST_LISTED)
        # Face models are published without their last layer, but often with its weights.
        if not all(map(_REMOVED_HEAD.fullmatch, unused)):
            raise ZooError(
                f"{file} does not match {symbol.file}, which has no place for {listed}",
                PAIR_HINT,
            )
        note(f"left out {listed} of {file}: the symbol ends before that layer")
    return free


def _weights_of(node: Node) -> Iterable[Node]:
    slots = [] if node.is_variable else list(OPERATORS[node.op].signature.parameters)[1:]
    return (
        each.node for each, slot in zip(node.inputs, slots, strict=False) if slot in _WEIGHT_SLOTS
    )
