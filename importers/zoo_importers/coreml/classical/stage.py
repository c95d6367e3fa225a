"""One model of a pipeline, with its features as rows of doubles.

Core ML specifies these models in double precision, and a rounded value may take another branch
of a tree. Every value has a batch axis first. A dictionary `d` is its values [batch, entries] and
their keys `d.keys` [entries]. Without `d.keys`, the key of a value is its column.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import numpy.typing as npt
import onnx_ir as ir

from zoo.graph import Builder
from zoo.plugin import ZooError
from zoo_importers.coreml.features import Message, Values, kind_of
from zoo_importers.coreml.specs import body_of

Array: TypeAlias = npt.NDArray[Any]

DOUBLE, INT64, STRING = ir.DataType.DOUBLE, ir.DataType.INT64, ir.DataType.STRING
ML_DOMAIN = "ai.onnx.ml"
MAX_COLUMNS = 2**26


def keys_name(name: str) -> str:
    return f"{name}.keys"


def malformed(spec: Message, problem: str) -> ZooError:
    return ZooError(
        f"the {spec.WhichOneof('Type')} is malformed: {problem}",
        "write the model again from Create ML or coremltools",
    )


def array_shape(feature: Message) -> list[int]:
    """The default shape of a multi-array, or nothing for any other feature."""
    return list(feature.type.multiArrayType.shape)


def size_of(feature: Message) -> int | None:
    """How many numbers the feature has in a row, if it says."""
    if kind_of(feature) in ("doubleType", "int64Type"):
        return 1
    return math.prod(shape) if (shape := array_shape(feature)) and min(shape) > 0 else None


@dataclass(frozen=True)
class Stage:
    op: Builder
    spec: Message
    inputs: Values

    @property
    def parameters(self) -> Message:
        return body_of(self.spec)

    @property
    def input(self) -> Message:
        return self._only(self.spec.description.input, "input")

    @property
    def output(self) -> Message:
        return self._only(self.spec.description.output, "output")

    def require(self, condition: object, problem: str) -> None:
        if not condition:
            raise malformed(self.spec, problem)

    def chosen(self, message: Message, oneof: str) -> Any:
        """The value of whichever field of a `oneof` is set."""
        field = message.WhichOneof(oneof)
        self.require(field, f"its {oneof} is missing")
        return getattr(message, field)

    def rows(self, feature: Message, size: int | None = None) -> tuple[ir.Value, int]:
        """A numeric feature as doubles [batch, size]. `size` serves where it declares none."""
        numeric = kind_of(feature) in ("doubleType", "int64Type", "multiArrayType")
        self.require(numeric, f"{feature.name} is no number and no multi-array")
        size = size_of(feature) or size or 0
        self.require(0 < size <= MAX_COLUMNS, f"{feature.name} has no usable size")
        doubles = self.op.Cast(self.inputs[feature.name], to=DOUBLE)
        return self.op.Reshape(doubles, self.op.constant([-1, size])), size

    def all_rows(self, size: int | None = None) -> tuple[ir.Value, int]:
        """Every input side by side, which is how a predictor counts its features."""
        features = self.spec.description.input
        self.require(features, "it has no input")
        parts, sizes = zip(*(self.rows(feature, size) for feature in features), strict=True)
        return self.side_by_side(parts), sum(sizes)

    def side_by_side(self, parts: Sequence[ir.Value]) -> ir.Value:
        return parts[0] if len(parts) == 1 else self.op.Concat(*parts, axis=1)

    def result(self, rows: ir.Value, size: int, feature: Message | None = None) -> Values:
        """Rows [batch, size] as an output feature, by default the only one."""
        feature = self.output if feature is None else feature
        kind = kind_of(feature)
        declared = size_of(feature) or size
        self.require(
            declared == size, f"it gives {size} values for the {declared} of {feature.name}"
        )
        shape = array_shape(feature) if size_of(feature) else [size]
        value = self.op.Reshape(rows, self.op.constant([-1, *shape]))
        if kind == "int64Type":
            return {feature.name: typed(self.op.Cast(value, to=INT64), INT64)}
        return {feature.name: typed(value, DOUBLE, *shape)}

    def matrix(self, rows: Sequence[Sequence[float]], width: int, what: str) -> Array:
        self.require(rows, f"it has no {what}")
        self.require(
            all(len(row) == width for row in rows), f"its {what} do not fit its {width} features"
        )
        return np.array([list(row) for row in rows], np.float64)

    def number(self, value: float) -> ir.Value:
        return self.op.constant(value, DOUBLE)

    def weight(self, values: npt.ArrayLike, stem: str) -> ir.Value:
        name = self.op.unique_name(stem)
        return self.op.initializer(ir.tensor(np.array(values, np.float64), name=name), name)

    def lookup(
        self,
        value: ir.Value,
        keys: Sequence[int] | Sequence[str],
        targets: Sequence[int] | Sequence[str],
        default: int | str,
    ) -> ir.Value:
        """Each element's target, or `default` where it is none of the keys."""
        self.require(keys, "its table of categories is empty")
        source, target = ("string" if isinstance(x, str) else "int64" for x in (keys[0], default))
        table = {
            f"keys_{source}s": list(keys),
            f"values_{target}s": list(targets),
            f"default_{target}": default,
        }
        return self.ml("LabelEncoder", value, **table)

    def ml(self, op_type: str, value: ir.Value, **attributes: Any) -> ir.Value:
        return self.op.node(f"{ML_DOMAIN}.{op_type}", value, **attributes)[0]

    def _only(self, features: Sequence[Message], side: str) -> Message:
        # Turi Create, the library under Create ML, may list a feature twice.
        count = len({feature.name for feature in features})
        self.require(count == 1, f"it has {count} {side}s, not one")
        return features[0]


def typed(value: ir.Value, dtype: ir.DataType, *sizes: int) -> ir.Value:
    value.dtype, value.shape = dtype, ir.Shape(["batch", *sizes])
    return value
