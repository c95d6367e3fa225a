"""Walks the operations of an ML Program, and hands each to its converter."""

from collections import ChainMap
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import onnx_ir as ir

from zoo.graph import Builder
from zoo.plugin import ZooError
from zoo_importers.coreml.features import Message
from zoo_importers.coreml.program import (
    compression,
    control,
    elementwise,
    indexing,
    layers,
    recurrent,
    reductions,
    resizing,
    shaping,
    windows,
)
from zoo_importers.coreml.program.calls import Call, Converter, Operand, Refusal, element_type
from zoo_importers.coreml.program.constants import (
    WeightFiles,
    operations_under,
    read_constant,
    shape_of,
    stored_dtype,
)

_CONVERTERS: dict[str, Converter] = {
    **control.CONVERTERS,
    **elementwise.CONVERTERS,
    **indexing.CONVERTERS,
    **layers.CONVERTERS,
    **recurrent.CONVERTERS,
    **reductions.CONVERTERS,
    **resizing.CONVERTERS,
    **shaping.CONVERTERS,
    **windows.CONVERTERS,
}
OPERATIONS = {**_CONVERTERS, **compression.CONSTANTS}
# The first is iOS 15's, and the last iOS 26's.
_OPSETS = ("CoreML5", "CoreML6", "CoreML7", "CoreML8", "CoreML9")
_AGAIN = "copy or convert the model again"


def main_function(spec: Message) -> Message:
    name = spec.description.defaultFunctionName or "main"
    if name not in spec.mlProgram.functions:
        raise ZooError(f"the ML Program has no function {name}", _AGAIN)
    return spec.mlProgram.functions[name]


def main_block(spec: Message) -> Message:
    function = main_function(spec)
    return function.block_specializations[function.opset]


def unsupported(spec: Message) -> list[str]:
    opset = main_function(spec).opset
    names = [] if opset in _OPSETS else [f"the opset {opset}"]
    for operation in operations_under(main_block(spec)):
        if operation.type == "custom_layer":
            names.append(f"the custom layer {_text(operation, 'class_name')}")
        elif operation.type not in OPERATIONS:
            names.append(operation.type)
    return list(dict.fromkeys(names))


def class_labels(spec: Message) -> list[str]:
    operations = main_block(spec).operations
    for classify in (each for each in operations if each.type == "classify"):
        given = classify.inputs["classes"].arguments[0]
        constants = (each for each in operations for it in each.outputs if it.name == given.name)
        value = next(constants).attributes["val"] if given.name else given.value
        return [str(label) for label in read_constant(value, {})]
    return []


def convert(
    op: Builder, spec: Message, inputs: dict[str, ir.Value], weights: WeightFiles
) -> dict[str, ir.Value]:
    walk = _Walk(op, weights, main_function(spec).opset >= "CoreML7", [])
    scope: ChainMap[str, Operand] = ChainMap()
    for declared in main_function(spec).inputs:
        if declared.name not in inputs:
            raise ZooError(f"the program's input {declared.name} is no feature", _AGAIN)
        scope[declared.name] = _received(op, inputs[declared.name], _stated(declared.type))
    block = main_block(spec)
    outputs = walk.block(block, scope, op, ())
    if walk.refusals:
        raise ZooError(
            f"the model has operations in forms that are not supported: "
            f"{', '.join(dict.fromkeys(walk.refusals))}",
            "import the model that this one was converted from",
        )
    states = [state.name for state in spec.description.state if state.name in scope]
    names = [*block.outputs, *states]
    outputs += [scope[name].in_graph(op) for name in states]
    for name, value in zip(names, outputs, strict=True):
        if value.shape is None:
            value.dtype, value.shape = scope[name].dtype, ir.Shape(scope[name].shape)
    return dict(zip(names, outputs, strict=True))


@dataclass(frozen=True)
class _Walk:
    root: Builder
    weights: WeightFiles
    from_ios17: bool
    refusals: list[str]

    def block(
        self, block: Message, scope: ChainMap[str, Operand], op: Builder, inputs: Sequence[ir.Value]
    ) -> list[ir.Value]:
        for declared, value in zip(block.inputs, inputs, strict=True):
            scope[declared.name] = _stated(declared.type)
            scope[declared.name].value = value
        for operation in block.operations:
            names = [output.name for output in operation.outputs]
            name = next(iter(names), "")
            try:
                with op.scope(name):
                    scope.update(zip(names, self._operation(operation, scope, op), strict=True))
            except (LookupError, ValueError, ArithmeticError) as error:
                what = f"{error} is missing" if isinstance(error, KeyError) else error
                raise ZooError(
                    f"the operation {name} ({operation.type}) is damaged: {what}",
                    _AGAIN,
                ) from error
        if missing := [name for name in block.outputs if name not in scope]:
            raise ZooError(f"no operation gives {', '.join(missing)}", _AGAIN)
        return [scope[name].in_graph(self.root) for name in block.outputs]

    def _operation(
        self, operation: Message, scope: ChainMap[str, Operand], op: Builder
    ) -> Sequence[Operand]:
        arguments = {
            name: [
                scope[each.name] if each.name else self._constant(each.value)
                for each in given.arguments
            ]
            for name, given in operation.inputs.items()
        }
        if operation.type in compression.CONSTANTS:
            # Up to iOS 17 these have their arguments as attributes.
            for name in operation.attributes.keys() - {"name"}:
                arguments[name] = [self._constant(operation.attributes[name])]
        results = [_stated(output.type) for output in operation.outputs]
        blocks = [partial(self.block, block, scope.new_child()) for block in operation.blocks]
        call = Call(operation.type, op, self.root, arguments, results, blocks, set(arguments))
        try:
            results = self._converted(call)
            if call.unread:
                raise Refusal(f"with {' and '.join(sorted(call.unread))}")
        except Refusal as refusal:
            # The walk goes on with empty values, to name every refusal at once.
            self.refusals.append(f"{operation.type} {refusal}")
            for result in results:
                result.value = ir.Value()
        return results

    def _converted(self, call: Call) -> list[Operand]:
        if call.type in compression.CONSTANTS:
            return [Operand.of(array) for array in compression.CONSTANTS[call.type](call)]
        if call.type == "reshape" and self.from_ios17:
            made: ir.Value | Sequence[ir.Value] = shaping.reshape_from_the_right(call)
        else:
            made = _CONVERTERS[call.type](call)
        values = [made] if isinstance(made, ir.Value) else made
        for result, value in zip(call.results, values, strict=True):
            result.value, result.producer = value, call
        return list(call.results)

    def _constant(self, value: Message) -> Operand:
        return Operand.of(read_constant(value, self.weights))


def _stated(value_type: Message) -> Operand:
    if value_type.HasField("stateType"):
        return _stated(value_type.stateType.wrappedType)
    if value_type.HasField("dictionaryType"):
        return Operand(ir.DataType.FLOAT, (None, None))
    if value_type.HasField("listType"):
        element = _stated(value_type.listType.type)
        return Operand(element.dtype, (None, *element.shape))
    tensor_type = value_type.tensorType
    return Operand(element_type(stored_dtype(tensor_type)), shape_of(tensor_type))


def _received(op: Builder, value: ir.Value, operand: Operand) -> Operand:
    """A feature, or what an earlier stage gave, in the type and rank that the program states."""
    rank = None if value.shape is None else len(value.shape)
    if value.dtype != operand.dtype:
        value = op.Cast(value, to=operand.dtype)
    if rank != len(operand.shape) and operand.shape.count(None) <= 1:
        sizes = [-1 if size is None else size for size in operand.shape]
        value = op.Reshape(value, op.constant(sizes, ir.DataType.INT64))
    operand.value = value
    return operand


def _text(operation: Message, name: str) -> str:
    given = [each.value for each in operation.inputs[name].arguments] or [
        operation.attributes[name]
    ]
    return "".join(given[0].immediateValue.tensor.strings.values) or operation.outputs[0].name
