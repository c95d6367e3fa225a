"""What `forward` takes: as tracing recorded it, or as its types and `--input` say."""

import io
import re
import shlex
from collections import namedtuple
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import torch

from zoo.plugin import UsageError, ZooError, note
from zoo_importers._calls.examples import check_names, described
from zoo_importers._calls.trees import Shape, Slot, Tree, below, branches, rebuilt, slots
from zoo_importers._pretrained.weights.unpickler import AllowListUnpickler, PickledTensor
from zoo_importers._torch.editing import Graph, Value, nodes_under
from zoo_importers.torchscript.archive import Archive

_NUMBERS = {
    "IntType": torch.int64,
    "FloatType": torch.float32,
    "NumberType": torch.float32,
    "BoolType": torch.bool,
}
# By the first layer that reads a tensor: its type and shape, given the shape of the weight.
_LAYERS: dict[str, Callable[[tuple[int, ...]], tuple[Any, Shape]]] = {
    "aten::embedding": lambda weight: (torch.int64, ("batch", "sequence")),
    "aten::linear": lambda weight: (None, ("batch", weight[-1])),
    "aten::conv1d": lambda weight: (None, ("batch", weight[1], "length")),
    "aten::conv2d": lambda weight: (None, ("batch", weight[1], "height", "width")),
    "aten::conv3d": lambda weight: (None, ("batch", weight[1], "depth", "height", "width")),
}


class _TraceUnpickler(AllowListUnpickler):
    def find_class(self, module: str, name: str) -> Any:
        # These only say what a list or dict holds.
        if module == "torch.jit._pickle":
            return lambda container, *_: container
        return super().find_class(module, name)


def traced_arguments(archive: Archive, parameters: list[Any]) -> dict[str, Tree] | None:
    """None for a script, and for a trace from before torch 2.0."""
    if "traced_inputs.pkl" not in archive.sizes:
        return None
    try:
        stream = io.BytesIO(archive.read("traced_inputs.pkl"))
        recorded = _TraceUnpickler(stream, archive.file).load()["forward"]
        pairs = zip(parameters, recorded, strict=True)
        return {parameter.name: _recorded(tree, parameter.name) for parameter, tree in pairs}
    except Exception:  # `--input` can still say what the record does not.
        return None


def _recorded(tree: Tree, name: str) -> Tree:
    if isinstance(tree, PickledTensor):
        return Slot(name, getattr(torch, tree.storage.dtype.numpy().name), tree.shape)
    if (parts := branches(tree)) is None:
        return tree
    return rebuilt(tree, [_recorded(part, below(name, key)) for key, part in parts.items()])


def declared_arguments(
    parameters: list[Any], declared: Mapping[str, Slot], forward: Graph, file: str
) -> dict[str, Tree]:
    """An argument that may be left out is an input only if `--input` names it."""
    reader = _TypeReader(declared, forward, file)
    arguments, left_out = {}, []
    for parameter, value in zip(parameters, list(forward.inputs())[1:], strict=True):
        if parameter.has_default_value() and not reader.is_declared(parameter.name):
            arguments[parameter.name] = parameter.default_value
            left_out.append(f"{parameter.name}={parameter.default_value!r:.40}")
        else:
            arguments[parameter.name] = reader.template(parameter.type, parameter.name, value)
    check_names(declared, arguments, [parameter.name for parameter in parameters])
    if reader.guesses:
        flags = (f"{slot.name}={described(slot)}" for slot in reader.guesses)
        raise ZooError(
            f"{file} does not record the shapes of its inputs",
            f"add {' '.join(f'--input {shlex.quote(flag)}' for flag in flags)}, with the types and "
            "sizes that it takes. A name stands for a size that may vary",
        )
    if left_out := [*left_out, *reader.left_out]:
        note(f"the graph is for {', '.join(left_out)}; --input makes an argument an input")
    return arguments


class _TypeReader:
    def __init__(self, declared: Mapping[str, Slot], forward: Graph, file: str) -> None:
        self._declared, self._forward, self._file = declared, forward, file
        self.guesses: list[Slot] = []
        self.left_out: list[str] = []

    def is_declared(self, name: str) -> bool:
        return name in self._declared or bool(self._keys_below(name))

    def template(self, type_: Any, name: str, value: Value = None) -> Tree:
        kind, inner = type_.kind(), type_.containedTypes()
        if kind == "TensorType":
            if name in self._declared:
                return self._declared[name]
            self.guesses.append(_guess(name, value))
            return self.guesses[-1]
        if kind in _NUMBERS:
            return self._number(name, _NUMBERS[kind])
        if kind == "OptionalType":
            if self.is_declared(name):
                return self.template(inner[0], name)
            self.left_out.append(f"{name}=None")
            return None
        if kind == "TupleType":
            fields = _fields(type_)
            pairs = zip(fields or range(len(inner)), inner, strict=True)
            items = [self.template(one, below(name, key)) for key, one in pairs]
            return namedtuple("Arguments", fields)(*items) if fields else tuple(items)
        if kind == "ListType":
            length = len(self._keys_below(name)) or 2
            return [self.template(inner[0], below(name, at)) for at in range(length)]
        if kind == "DictType":
            keys = self._keys_below(name) or _keys_read(value) or ["KEY"]
            as_key = int if inner[0].kind() == "IntType" else str
            return {as_key(key): self.template(inner[1], below(name, key)) for key in keys}
        raise ZooError(
            f"`forward` of {self._file} takes {name} as {type_}, which a graph cannot take",
            "give that argument a default, or wrap the model in one that takes tensors",
        )

    def _number(self, name: str, dtype: Any) -> Slot:
        slot = self._declared.get(name, Slot(name, dtype))
        kinds = [(one.is_floating_point, one == torch.bool) for one in (slot.dtype, dtype)]
        if slot.shape or kinds[0] != kinds[1]:
            raise UsageError(
                f"{name} is a plain number in {self._file}, not {described(slot)}",
                f"write --input '{name}={described(Slot(name, dtype))}'",
            )
        return replace(slot, is_number=True)

    def _keys_below(self, name: str) -> list[str]:
        inside = (one[len(name) + 1 :] for one in self._declared if one.startswith(f"{name}."))
        return list(dict.fromkeys(one.partition(".")[0] for one in inside))


def _fields(type_: Any) -> list[str]:
    """Python sees the fields of a named tuple only in a printed graph."""
    graph = torch.Graph()
    graph.addInput().setType(type_)
    if (named := re.match(r"graph\(%\S+ : NamedTuple\((.*)\)\):", str(graph))) is None:
        return []
    text = named[1]
    while (outer := re.sub(r"\([^()]*\)", "", text)) != text:
        text = outer
    return re.findall(r"(\w+) : ", text)


def _keys_read(dictionary: Value) -> list[Any]:
    reads = (use.user for use in (dictionary.uses() if dictionary else ()))
    keys = (node.inputsAt(1).toIValue() for node in reads if node.kind() == "aten::__getitem__")
    return [key for key in dict.fromkeys(keys) if key is not None]


def _guess(name: str, value: Value) -> Slot:
    """The declaration to suggest, from the first layer that takes the tensor."""
    for use in value.uses() if value else ():
        if layer := _LAYERS.get(use.user.kind()):
            weight = use.user.inputsAt(int(use.offset == 0)).toIValue()
            if weight is not None:
                dtype, shape = layer(tuple(weight.shape))
                return Slot(name, dtype or weight.dtype, shape)
    is_tokens = name.endswith(("ids", "attention_mask", "tokens"))
    if is_tokens:
        return Slot(name, torch.int64, ("batch", "sequence"))
    return Slot(name, torch.float32, ("batch", "size"))


def number_choices(
    arguments: Tree, parameters: list[Any], forward: Graph
) -> dict[str, list[float]]:
    """For each number input, values to try: its default, small ones, and what it is compared to."""
    defaults = {one.name: one.default_value for one in parameters if one.has_default_value()}
    tests = (node for node in nodes_under(forward) if node.kind() in ("aten::eq", "aten::ne"))
    compared = [value.toIValue() for node in tests for value in node.inputs()]
    whole = [one for one in compared if type(one) is int and one > 3]
    choices: dict[str, list[float]] = {}
    for slot in slots(arguments):
        if slot.is_number:
            usual = [0.5, 1.0] if slot.dtype.is_floating_point else [2, 1, 0, *whole]
            values = [defaults.get(slot.name), *([1, 0] if slot.dtype == torch.bool else usual)]
            choices[slot.name] = [one for one in dict.fromkeys(values) if one is not None]
    return choices
