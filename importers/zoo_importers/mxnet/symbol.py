"""Reading a symbol file of any version into the nodes that inference needs."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from zoo.plugin import ZooError
from zoo_importers._json_files import load_json

_HIDDEN = re.compile(
    r"__.*__|(.*_)?(ctx_group|lr_mult|wd_mult|force_mirroring|mirror_stage|profiler_scope)"
)
_WITH_LABEL = re.compile(r"Softmax(Output)?|SVMOutput|(Linear|Logistic|MAE)RegressionOutput")
_NUMBERED_OUTPUTS = ("SliceChannel", "split", "sort")
_LOSSES_AND_METRICS = ("MakeLoss", "make_loss", "BlockGrad", "stop_gradient")


@dataclass(eq=False)
class Node:
    op: str
    name: str
    attributes: dict[str, str] = field(default_factory=dict)
    inputs: list["Output"] = field(default_factory=list, repr=False)

    @property
    def is_variable(self) -> bool:
        return self.op == "null"


class Output(NamedTuple):
    node: Node
    position: int = 0

    def name(self, count: int) -> str:
        """What MXNet calls it, where its node has `count` outputs."""
        node = self.node
        if node.is_variable:
            return node.name
        if node.op == "RNN":
            return f"{node.name}_{('output', 'state_output', 'statecell_output')[self.position]}"
        numbered = count > 1 or node.op in _NUMBERED_OUTPUTS
        return f"{node.name}_output{self.position if numbered else ''}"


@dataclass(frozen=True)
class Symbol:
    file: str
    nodes: list[Node]
    """What the heads depend on, each after its inputs."""
    heads: list[Output]
    variables: frozenset[str]
    """Every variable of the file, those that only training uses too."""


class _SavedNode(msgspec.Struct):
    op: str
    name: str
    inputs: list[list[int]] = []
    param: dict[str, Any] | None = None
    attr: dict[str, Any] = {}
    attrs: dict[str, Any] = {}


class _Saved(msgspec.Struct):
    nodes: list[_SavedNode]
    heads: list[list[int]]
    attrs: dict[str, Any] = {}


def read_symbol(path: Path, file: str) -> Symbol:
    try:
        saved = msgspec.convert(load_json(path), _Saved)
        nodes: list[Node] = []
        for each in saved.nodes:
            inputs = [_output(entry, nodes) for entry in each.inputs]
            nodes.append(Node(each.op, each.name, _attributes(each), inputs))
        heads = [_output(entry, nodes) for entry in saved.heads]
        if not heads:
            raise ValueError("it has no outputs")
        version = msgspec.convert(saved.attrs.get("mxnet_version", ["int", 800]), tuple[str, int])
    except ValueError as error:
        raise ZooError(
            f"{file} is truncated, damaged or no MXNet symbol: {error}", "download or copy it again"
        ) from None
    for node in nodes:
        _upgrade(node, version[1])
    variables = frozenset(node.name for node in _ancestors(nodes) if node.is_variable)
    for node in nodes:
        if _WITH_LABEL.fullmatch(node.op):
            del node.inputs[1:]
    heads = _inference_heads(heads)
    return Symbol(file, _ancestors(head.node for head in heads), heads, variables)


def _output(entry: list[int], earlier: list[Node]) -> Output:
    if len(entry) < 2 or not 0 <= entry[0] < len(earlier) or entry[1] < 0:
        raise ValueError(f"{entry} is the output of no earlier node")
    return Output(earlier[entry[0]], entry[1])


def _attributes(node: _SavedNode) -> dict[str, str]:
    # Beside `param`, `attr` holds the user's own annotations.
    given = node.attr | node.attrs if node.param is None else node.param | node.attrs
    return {k: str(v) for k, v in given.items() if node.op == "null" or not _HIDDEN.fullmatch(k)}


def _upgrade(node: Node, version: int) -> None:
    if node.op in ("BatchNorm", "BatchNorm_v1", "CuDNNBatchNorm") and len(node.inputs) == 3:
        # Before 0.9 the running statistics were no nodes.
        node.inputs += [Output(Node("null", f"{node.name}_moving_{s}")) for s in ("mean", "var")]
    if node.op in ("argmax", "argmin") and version < 905 and node.attributes.get("axis") == "-1":
        del node.attributes["axis"]
    if node.op in ("elemwise_add", "_plus", "_Plus") and len(node.inputs) == 2:
        # MXNet infers the length of such a range backwards, from what it is added to.
        for at, (steps, _) in enumerate(list(node.inputs)):
            if steps.op == "_arange" and steps.attributes.get("infer_range") in ("True", "1"):
                like = [node.inputs[1 - at]]
                node.inputs[at] = Output(Node(steps.op, steps.name, steps.attributes, like))


def _inference_heads(heads: list[Output]) -> list[Output]:
    """Without the losses and metrics, which need a label, if anything else is left."""
    labelled: set[Node] = set()
    for node in _ancestors(head.node for head in heads):
        is_label = node.is_variable and re.search(r"(^|_)labels?\d*$", node.name)
        if is_label or any(source.node in labelled for source in node.inputs):
            labelled.add(node)
    losses = {node for node in labelled if node.op in _LOSSES_AND_METRICS}
    return [head for head in heads if head.node not in losses] or heads


def _ancestors(ends: Iterable[Node]) -> list[Node]:
    """Depth first, which is the order of MXNet's own list of inputs."""
    done: dict[Node, None] = {}
    waiting = [(node, False) for node in reversed(list(ends))]
    while waiting:
        node, is_ready = waiting.pop()
        if is_ready:
            done[node] = None
        elif node not in done:
            waiting += [(node, True), *((each.node, False) for each in reversed(node.inputs))]
    return list(done)
