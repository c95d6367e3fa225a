"""Non-maximum suppression: the model that ends a detector's pipeline, the layer, the operation.

In all three a box is its centre and its size, and counts with the score of its best class.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from zoo.graph import Builder
from zoo.plugin import ZooError, note
from zoo_importers.coreml.features import Message, Values, kind_of
from zoo_importers.coreml.specs import stages_of, type_of

MODEL_TYPE = "nonMaximumSuppression"

_FLOAT, _INT64 = ir.DataType.FLOAT, ir.DataType.INT64
_NO_LIMIT = 2**31 - 1


@dataclass(frozen=True)
class Rule:
    """The values are vectors of one."""

    overlap: ir.Value
    least_score: ir.Value
    most_boxes: ir.Value
    per_class: bool


def padded_selection(
    op: Builder, boxes: ir.Value, scores: ir.Value, batch: int, rule: Rule
) -> list[ir.Value]:
    """The layer's boxes, scores, indices and counts, from [batch, N, 4] and [batch, N, C]."""
    rows = []
    for row in range(batch):
        tables = [op.Gather(each, op.constant(row)) for each in (boxes, scores)]
        # Where no box scores enough, Core ML gives the best one.
        indices = _kept(op, tables[0], tables[1], rule, keeps_best=True)
        padded = _padded(op, indices, rule.most_boxes)
        results = [*(_rows(op, table, padded) for table in tables), padded, op.Size(indices)]
        rows.append([op.Unsqueeze(each, op.constant([0])) for each in results])
    return [op.Concat(*parts, axis=0) for parts in zip(*rows, strict=True)]


def convert(op: Builder, spec: Message, inputs: Values) -> Values:
    params, (fewest, most) = spec.nonMaximumSuppression, _row_limits(spec)
    names = params.coordinatesInputFeatureName, params.confidenceInputFeatureName
    if missing := [repr(name) for name in names if name not in inputs]:
        raise ZooError(
            f"the {MODEL_TYPE} is malformed: it has no input {', '.join(missing)}",
            "write the model again from Create ML or coremltools",
        )

    def threshold(name: str, stored: float) -> ir.Value:
        if name not in inputs:
            return op.constant([stored])
        note(f"the graph always needs {name}; where it is left out, Core ML takes {stored:g}")
        return op.Reshape(op.Cast(inputs[name], to=_FLOAT), op.constant([1]))

    rule = Rule(
        threshold(params.iouThresholdInputFeatureName, params.iouThreshold),
        threshold(params.confidenceThresholdInputFeatureName, params.confidenceThreshold),
        op.constant([most]),
        params.pickTop.perClass,
    )
    boxes, scores = (op.Cast(inputs[name], to=_FLOAT) for name in names)
    boxes = op.Reshape(boxes, op.constant([-1, 4]))
    scores = op.Reshape(scores, op.Concat(op.Shape(boxes, end=1), op.constant([-1]), axis=0))
    indices = _kept(op, boxes, scores, rule, keeps_best=False)
    if fewest:
        indices = _padded(op, indices, op.Max(op.Shape(indices), op.constant([fewest])))
    outputs = {}
    for name, table, width in (
        (params.confidenceOutputFeatureName, scores, _classes(spec)),
        (params.coordinatesOutputFeatureName, boxes, 4),
    ):
        outputs[name] = value = _rows(op, table, indices)
        value.dtype, value.shape = _FLOAT, ir.Shape([most if most == fewest else "kept", width])
    return outputs


def unsupported(spec: Message) -> list[str]:
    arrays = (feature.type.multiArrayType for feature in spec.description.output)
    if any(len(array.enumeratedShapes.shapes) > 1 for array in arrays):
        return [f"{MODEL_TYPE} with a choice of output shapes"]
    return []


def threshold_names(spec: Message) -> list[str]:
    """The model's inputs that are thresholds of a suppression."""
    names = {
        name
        for params in (stage.nonMaximumSuppression for stage in stages_of(spec))
        for name in (
            params.iouThresholdInputFeatureName,
            params.confidenceThresholdInputFeatureName,
        )
    }
    return [feature.name for feature in spec.description.input if feature.name in names]


def declared_inputs(spec: Message) -> Iterator[ir.Value]:
    """A threshold is one number and no column, and a lone suppression need not state shapes."""
    thresholds, params = threshold_names(spec), spec.nonMaximumSuppression
    for feature in spec.description.input:
        array = feature.type.multiArrayType
        if feature.name in thresholds and kind_of(feature) == "doubleType":
            yield ir.val(feature.name, _FLOAT, ir.Shape([]))
        elif type_of(spec) == MODEL_TYPE and not (array.shape or array.shapeRange.sizeRanges):
            width = 4 if feature.name == params.coordinatesInputFeatureName else _classes(spec)
            yield ir.val(feature.name, _FLOAT, ir.Shape(["boxes", width]))


def _classes(spec: Message) -> int | str:
    params = spec.nonMaximumSuppression
    for feature in spec.description.input:
        shape = feature.type.multiArrayType.shape
        if feature.name == params.confidenceInputFeatureName and len(shape) == 2 and shape[1] > 0:
            return int(shape[1])
    return len(params.stringClassLabels.vector or params.int64ClassLabels.vector) or "classes"


def _row_limits(spec: Message) -> tuple[int, int]:
    """Either output may fix the number of boxes, or give it a range."""
    limits: list[Sequence[int]] = [(0, _NO_LIMIT)]
    for array in (feature.type.multiArrayType for feature in spec.description.output):
        shape = array.shape or next((each.shape for each in array.enumeratedShapes.shapes), ())
        if ranges := array.shapeRange.sizeRanges:
            low, high = ranges[0].lowerBound, ranges[0].upperBound
            limits.append((low, high if high > 0 else _NO_LIMIT))
        elif shape and shape[0] > 0:
            limits.append((shape[0], shape[0]))
    return max(low for low, _ in limits), min(high for _, high in limits)


def _kept(
    op: Builder, boxes: ir.Value, scores: ir.Value, rule: Rule, *, keeps_best: bool
) -> ir.Value:
    """The indices of the boxes that stay, the best first."""
    zero, one = op.constant(0), op.constant(1)
    best = op.ReduceMax(scores, axes=[1], keepdims=0)
    best, order = op.node("TopK", best, op.Shape(best), outputs=2)
    eligible = op.GreaterOrEqual(best, rule.least_score)
    if keeps_best:
        eligible = op.Or(eligible, op.Equal(op.Range(zero, op.Size(best), one), zero))
    eligible = op.Unsqueeze(eligible, op.constant([0]))
    if rule.per_class:
        classes = op.Range(zero, op.Gather(op.Shape(scores), one), one)
        labels = op.Gather(op.ArgMax(scores, axis=1, keepdims=0), order)
        eligible = op.And(eligible, op.Equal(op.Unsqueeze(classes, op.constant([1])), labels))
    chosen = op.NonMaxSuppression(
        op.Unsqueeze(op.Gather(boxes, order), op.constant([0])),
        op.Unsqueeze(op.Where(eligible, best, op.constant(-np.inf)), op.constant([0])),
        rule.most_boxes,
        op.Clip(rule.overlap, op.constant(0.0), op.constant(1.0)),
        op.constant([np.finfo(np.float32).min]),
        center_point_box=1,
    )
    # They come class by class.
    ranks = op.Gather(chosen, op.constant(2), axis=1)
    count = op.Min(op.Shape(ranks), rule.most_boxes)
    return op.Gather(order, op.node("TopK", ranks, count, outputs=2, largest=0)[0])


def _padded(op: Builder, indices: ir.Value, length: ir.Value) -> ir.Value:
    missing = op.Expand(op.constant([-1], _INT64), op.Sub(length, op.Shape(indices)))
    return op.Reshape(op.Concat(indices, missing, axis=0), length)


def _rows(op: Builder, table: ir.Value, indices: ir.Value) -> ir.Value:
    """With zeros for the index -1."""
    return op.Gather(op.Pad(table, op.constant([0, 0, 1, 0])), indices)
