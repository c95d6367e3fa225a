"""A traced or scripted archive."""

import warnings
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import onnx_ir as ir
import torch

from zoo.plugin import DimRange, ValueRange, ZooError, note
from zoo_importers._calls.examples import (
    check_names,
    with_declared,
    with_free_dimensions,
    working_example,
)
from zoo_importers._calls.finishing import infer_shapes_again
from zoo_importers._calls.modes import check_mode, is_always_random
from zoo_importers._calls.runner import Example, Runner
from zoo_importers._calls.signature import Signature
from zoo_importers._calls.state import unsupported_state
from zoo_importers._calls.trees import Slot, slots
from zoo_importers._torch.editing import Node, is_constant, named_inputs, nodes_under
from zoo_importers._torch.routes import ExportError
from zoo_importers._torch.tracer import export
from zoo_importers.torchscript.archive import Archive
from zoo_importers.torchscript.scripts.arguments import (
    declared_arguments,
    number_choices,
    traced_arguments,
)
from zoo_importers.torchscript.scripts.attributes import (
    changed_attributes,
    inline_unchanged,
    written_under_two_names,
)
from zoo_importers.torchscript.scripts.branches import remove_markers
from zoo_importers.torchscript.scripts.exceptions import name_the_failing_node
from zoo_importers.torchscript.scripts.flattening import flat_function
from zoo_importers.torchscript.scripts.recurrent import RECURRENT_LAYERS, check_recurrent_shapes

_OTHER_FORMAT = (
    "write that part with other operators, or save the model as a .pt2 with `torch.export`, whose "
    "exporter has more of them, such as those of complex numbers"
)


class ScriptSource:
    is_exact = False

    def __init__(self, path: Path, archive: Archive, scratch: Path) -> None:
        self._archive, self._file, self._scratch = archive, archive.file, scratch
        with warnings.catch_warnings(action="ignore"):
            module = torch.jit.load(path, map_location="cpu")
        if not module._c._has_method("forward"):
            raise ZooError(
                f"{self._file} has no `forward`; its methods are "
                f"{', '.join(module._c._method_names()) or 'none'}",
                "wrap it in a module whose `forward` calls the one you need, and script that",
            )
        module._c.apply(_leave_training)
        self._parameters = list(module.forward.schema.arguments[1:])
        # Freezing inlines calls and weights in a copy. The module itself stays the reference.
        self._frozen = torch._C._freeze_module(module._c)
        self._forward = self._frozen._get_method("forward").graph
        if shared := written_under_two_names(self._forward, module._c):
            raise unsupported_state(self._file, shared[0], f"shares its memory with {shared[1]}")
        state = changed_attributes(self._forward)
        inline_unchanged(self._forward, module._c, state)
        nodes = list(nodes_under(self._forward))
        for node in nodes:
            check_mode(node.kind(), _arguments_of(node), self._file)
            if node.kind().startswith(("quantized::", "prepacked::", "mkldnn_prepacked::")):
                raise ZooError(
                    f"{self._file} is quantised or optimised for one device ({node.kind()})",
                    "import the model as it was before that step",
                )
        if any(node.kind() in RECURRENT_LAYERS for node in nodes):
            check_recurrent_shapes(module)
        self.runner = Runner(module._c, lambda arguments: module(*arguments.values()), state)
        self.random_operator = next((node.kind() for node in nodes if _is_random(node)), None)
        self.dims: dict[str, DimRange] = {}
        self.values: dict[str, ValueRange] = {}

    def example(self, declared: dict[str, Slot]) -> Example:
        traced = traced_arguments(self._archive, self._parameters)
        if traced is not None:
            check_names(declared, traced, [])
            example = working_example(self.runner, Example(traced), {}, self._file)
            example = with_declared(with_free_dimensions(self.runner, example), declared)
            return working_example(self.runner, example, {}, self._file)
        arguments = declared_arguments(self._parameters, declared, self._forward, self._file)
        numbers = number_choices(arguments, self._parameters, self._forward)
        example = working_example(self.runner, Example(arguments), numbers, self._file)
        for slot in slots(arguments):
            if slot.is_number and slot.dtype != torch.bool:
                self.values[slot.name] = self._range_around(example, slot)
        return example

    def export(self, signature: Signature) -> ir.Model:
        try:
            model = self._export(signature, keep_value_checks=True)
        except ExportError:
            try:
                model = self._export(signature, keep_value_checks=False)
            except ExportError as error:
                raise ZooError(error.message, _OTHER_FORMAT) from error
            note("the checks that `forward` makes of its inputs' values are not in the graph")
        remove_markers(model)
        name_the_failing_node(model)
        infer_shapes_again(model)
        return model

    def _export(self, signature: Signature, *, keep_value_checks: bool) -> ir.Model:
        tensors, inputs = signature.tensors(), signature.inputs
        self._scratch.mkdir(parents=True, exist_ok=True)
        return export(
            flat_function(self._forward, signature, keep_value_checks=keep_value_checks),
            [tensors[slot.name].clone() for slot in inputs],
            self._scratch,
            input_names=[slot.name for slot in inputs],
            output_names=[],
            dynamic_axes={
                slot.name: {at: dim for at, dim in enumerate(slot.shape) if isinstance(dim, str)}
                for slot in inputs
            },
        )

    def _range_around(self, example: Example, slot: Slot) -> ValueRange:
        """A number that may vary does so in verification, so that a loop runs to other counts."""
        value = example.fills[slot.name]
        taken = [value]
        others = (value / 2, value * 2) if slot.dtype.is_floating_point else (value - 1, value + 1)
        for other in others:
            with suppress(Exception):
                if other > 0:
                    self.runner.run(
                        replace(example, fills={**example.fills, slot.name: other}).values()
                    )
                    taken.append(other)
        return ValueRange(min(taken), max(taken))


def _leave_training(module: torch.ScriptModule) -> None:
    if module.hasattr("training"):
        module.setattr("training", False)


def _arguments_of(node: Node) -> dict[str, object]:
    given = {name: value for name, (_, value) in named_inputs(node).items()}
    return {name: one.toIValue() if is_constant(one) else one for name, one in given.items()}


def _is_random(node: Node) -> bool:
    return is_always_random(node.isNondeterministic(), named_inputs(node))
