"""Casting around the types for which onnxruntime has no kernel, without changing any result."""

import numpy as np
import onnx_ir as ir

from zoo_plugins.passes.lowering.base import Lowering, Results
from zoo_plugins.passes.lowering.site import NotUnderstood, Site

_Type = ir.DataType
_FLOAT, _INT32, _INT64, _STRING = _Type.FLOAT, _Type.INT32, _Type.INT64, _Type.STRING

# onnxruntime's CPU kernels. OneHot's are by the types of its indices, depth and values.
_ONE_HOT_KERNELS = frozenset(
    {
        (_INT64, _INT64, _INT64),
        (_INT64, _INT64, _FLOAT),
        (_INT64, _INT64, _STRING),
        (_INT64, _INT32, _FLOAT),
        (_INT64, _FLOAT, _FLOAT),
        (_INT64, _FLOAT, _INT32),
        (_INT32, _INT32, _FLOAT),
        (_INT32, _FLOAT, _FLOAT),
        (_FLOAT, _INT64, _INT64),
        (_FLOAT, _INT64, _STRING),
        (_FLOAT, _FLOAT, _FLOAT),
    }
)
_NON_ZERO_KERNELS = frozenset({_Type.BOOL, _Type.UINT8, _INT32, _INT64, _FLOAT})
_EQUAL_SINCE = {_Type.DOUBLE: 11, _STRING: 19}


class CastOneHot(Lowering):
    domain = ""
    op_types = ("OneHot",)
    oldest_opset = 9

    def expand(self, site: Site) -> Results | None:
        site.limit_inputs(3)
        op, (indices, depth, values) = site.op, map(site.required, range(3))
        if tuple(map(site.dtype, (indices, depth, values))) in _ONE_HOT_KERNELS:
            return None
        positions, axis = _as_int64(site, indices), site.attribute("axis", -1)
        if site.dtype(indices) == _Type.UINT64:
            # The largest wrap around to negative ones, which would count from the end.
            beyond = op.constant(np.iinfo(np.int32).max)
            positions = op.Where(op.Less(positions, op.constant(0)), beyond, positions)
        depth = _as_int64(site, depth)
        if (_INT64, _INT64, site.dtype(values)) in _ONE_HOT_KERNELS:
            return [op.OneHot(positions, depth, values, axis=axis)]
        # No one type holds all the others, so the values are looked up and never cast.
        return [op.Gather(values, op.OneHot(positions, depth, op.constant([0, 1]), axis=axis))]


class CastNonZero(Lowering):
    domain = ""
    op_types = ("NonZero",)
    oldest_opset = 9

    def expand(self, site: Site) -> Results | None:
        site.limit_inputs(1)
        x = site.required(0)
        if (dtype := site.dtype(x)) in _NON_ZERO_KERNELS:
            return None
        return [site.op.NonZero(_with_the_same_zeros(site, x, dtype))]


def _with_the_same_zeros(site: Site, x: ir.Value, dtype: ir.DataType) -> ir.Value:
    op = site.op
    if dtype.is_integer():
        return _as_int64(site, x)
    if dtype in (_Type.FLOAT16, _Type.BFLOAT16):
        return op.Cast(x, to=_FLOAT)
    if dtype in _EQUAL_SINCE and op.opset >= _EQUAL_SINCE[dtype]:
        zero = (
            ir.StringTensor([b""], shape=ir.Shape([]))
            if dtype == _STRING
            else ir.tensor(np.zeros(()))
        )
        return op.Not(op.Equal(x, op.Constant(value=zero)))
    if dtype == _Type.DOUBLE:
        return op.Cast(x, to=_Type.BOOL)
    raise NotUnderstood(f"opset {op.opset} cannot compare {dtype.name.lower()} with zero")


def _as_int64(site: Site, x: ir.Value) -> ir.Value:
    return x if site.dtype(x) == _INT64 else site.op.Cast(x, to=_INT64)
