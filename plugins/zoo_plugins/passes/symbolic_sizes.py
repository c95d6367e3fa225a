"""Plainer forms of what a runtime that reasons about symbolic sizes, as tract does, fails on."""

import enum
from functools import reduce

import onnx_ir as ir

from zoo_plugins.passes.lowering.base import Lowering, Results
from zoo_plugins.passes.lowering.site import Site

_ALLOWS_ZERO_SINCE = 14


class _Origin(enum.IntEnum):
    """What a value follows from. A result has the highest of its operands'."""

    CONSTANTS = enum.auto()
    SIZES = enum.auto()
    VALUES = enum.auto()


class ReshapeFlatten(Lowering):
    """tract refuses a Flatten that multiplies two symbols, as in a traced `mask[rows, keys]`."""

    domain = ""
    op_types = ("Flatten",)
    oldest_opset = 9

    def expand(self, site: Site) -> Results | None:
        op, x, axis = site.op, site.required(0), site.attribute("axis", 1)
        axes = range(site.rank(x))
        halves = axes[:axis], axes[axis:]
        if all(sum(site.fixed_size(x, each) is None for each in half) < 2 for half in halves):
            return None
        sizes = [
            reduce(op.Mul, [op.size(x, each) for each in half] or [op.constant(1)])
            for half in halves
        ]
        shape = op.Concat(*(op.unsqueeze(size, 0) for size in sizes), axis=0)
        return [op.Reshape(x, shape, allowzero=1 if op.opset >= _ALLOWS_ZERO_SINCE else None)]


class CastSizes(Lowering):
    """Where a size meets a tensor's values, as in `positions + past`, it goes through a double.

    tract keeps a size as a symbol until a Cast asks for its number, and fails on a tensor of them.
    """

    domain = ""
    op_types = ("Add", "Div", "Max", "Min", "Mod", "Mul", "Sub")
    oldest_opset = 7

    def expand(self, site: Site) -> Results | None:
        op, node = site.op, site.node
        inputs = [site.required(index) for index in range(len(node.inputs))]
        origins = list(map(self._origin, inputs))
        if not {_Origin.SIZES, _Origin.VALUES} <= set(origins):
            return None
        if site.facts(inputs[origins.index(_Origin.SIZES)]).dtype != ir.DataType.INT64:
            return None
        numbers = [
            op.Cast(op.Cast(x, to=ir.DataType.DOUBLE), to=ir.DataType.INT64)
            if origin == _Origin.SIZES
            else x
            for x, origin in zip(inputs, origins, strict=True)
        ]
        return op.node(node.op_type, *numbers, fmod=site.attribute("fmod", 0) or None)

    def call(self, model: ir.Model) -> ir.passes.PassResult:
        self._origins: dict[ir.Value, _Origin] = {}
        for node in model.graph.all_nodes():
            self._origins.update(dict.fromkeys(node.outputs, self._origin_of_results(node)))
        return super().call(model)

    def _origin(self, value: ir.Value) -> _Origin:
        return self._origins.get(
            value, _Origin.CONSTANTS if value.is_initializer() else _Origin.VALUES
        )

    def _origin_of_results(self, node: ir.Node) -> _Origin:
        if node.op_type in ("Shape", "Size"):
            return _Origin.SIZES
        origin = max(map(self._origin, filter(None, node.inputs)), default=_Origin.CONSTANTS)
        to = node.attributes.get_int("to") if node.op_type == "Cast" else ir.DataType.INT64
        makes_numbers = node.op_type == "Range" or to != ir.DataType.INT64
        return _Origin.VALUES if origin == _Origin.SIZES and makes_numbers else origin
