"""Rounding the layers one after another, each on what the rounded ones before it really give."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import onnx_ir as ir

from zoo.plugin import note
from zoo_plugins.passes.precision.base import in_steps
from zoo_plugins.passes.precision.blocks.layers import Layer, Weight
from zoo_plugins.passes.precision.blocks.rounding import Form, Moments, Rounded, round_blocks
from zoo_plugins.passes.precision.editing import Array
from zoo_plugins.passes.precision.products import residual_of
from zoo_plugins.passes.precision.stages import CannotRun, TwinRuns, Values


def fit(
    model: ir.Model, forms: Mapping[Layer, Form], feeds: Sequence[Mapping[str, Any]]
) -> dict[Weight, Rounded]:
    """What no real input reaches, such as a layer inside a branch, is rounded to the nearest."""
    places = {node: at for at, node in enumerate(model.graph)}
    reads = {layer: read for layer in forms if feeds and (read := _read_by(layer, places))}
    rounded = {
        weight: round_blocks(weight.matrix(), form)
        for layer, form in forms.items()
        if layer not in reads
        for weight in layer
    }
    runs = TwinRuns(model, feeds, [value for read in reads.values() for value in read])
    try:
        for layer, read in in_steps(reads.items(), "rounding the layers"):
            runs.replaced |= {w.value: partial(_as_stored, w, r) for w, r in rounded.items()}
            rounded |= _fitted(layer, forms[layer], read, runs.reach(read))
    except CannotRun as error:
        note(f"not all layers were calibrated, as the graph does not run in parts: {error}")
    for layer, form in forms.items():
        rounded |= {w: round_blocks(w.matrix(), form) for w in layer if w not in rounded}
    return rounded


def _as_stored(weight: Weight, rounded: Rounded) -> Array:
    return weight.as_stored(rounded.matrix())


def _read_by(layer: Layer, places: Mapping[ir.Node, int]) -> list[ir.Value]:
    """Its activation, and what its result is added to if that is known by then."""
    product = next(iter(layer[0].products), None)
    if product is None or product.node not in places or product.x.const_value is not None:
        return []
    residual = residual_of(product.node.outputs[0]) if len(layer) == 1 else None
    source = residual.producer() if residual else None
    is_earlier = source is not None and places.get(source, len(places)) < places[product.node]
    return [product.x, residual] if residual and is_earlier else [product.x]


def _fitted(
    layer: Layer, form: Form, read: Sequence[ir.Value], runs: Sequence[tuple[Values, Values]]
) -> dict[Weight, Rounded]:
    """The weights first move to where they undo the errors of earlier layers."""
    if read[0] not in runs[0][0]:
        return {}
    x, (width, columns) = read[0], layer[0].shape
    gram, drift = np.zeros((2, width, width), np.float32)
    carried, count = np.zeros((width, columns if read[1:] else 0), np.float32), 0
    for exact, ours in runs:
        rows = ours[x].reshape(-1, width)
        gram += rows.T @ rows
        drift += rows.T @ (exact[x].reshape(-1, width) - rows)
        count += len(rows)
        for residual in read[1:]:
            if np.shape(ours.get(residual, ())) == (*ours[x].shape[:-1], columns):
                carried += rows.T @ (exact[residual] - ours[residual]).reshape(-1, columns)
    if not (count and all(np.isfinite(each).all() for each in (gram, drift, carried))):
        return {}
    moments, rounded = Moments(gram, count), {}
    # Solving for whichever is narrower: a head has far more columns than rows.
    mixing = moments.fit(drift) if sum(weight.shape[1] for weight in layer) > width else None
    for weight in layer:
        matrix = weight.matrix()
        if len(weight.products) == 1 and not weight.lookups:  # Other uses need it as it is.
            if mixing is None:
                moved = moments.fit(drift @ matrix + (carried if read[1:] else 0))
            else:
                moved = mixing @ matrix
                moved += moments.fit(carried) if read[1:] else 0
            matrix = np.add(moved, matrix, out=moved)
        rounded[weight] = round_blocks(matrix, form, moments)
    return rounded
