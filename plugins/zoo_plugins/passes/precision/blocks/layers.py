"""Finding the weights that can be stored in blocks, and which of them belong together."""

from collections import defaultdict
from collections.abc import Set
from dataclasses import dataclass, field

import numpy as np
import onnx_ir as ir

from zoo.graph import constant_of, nodes_under
from zoo_plugins.passes.precision.editing import Array
from zoo_plugins.passes.precision.products import Product, product_at
from zoo_plugins.passes.precision.storage import is_table

_FEWEST_ROWS = 16


@dataclass(eq=False)
class Weight:
    """A matrix that is stored once, for all the products and lookups that read it."""

    value: ir.Value
    transposed: bool
    alpha: float = 1.0
    products: list[Product] = field(default_factory=list)
    lookups: list[ir.Node] = field(default_factory=list)

    @property
    def shape(self) -> tuple[int, int]:
        rows, columns = self._tensor.shape.numpy()
        return (columns, rows) if self.transposed else (rows, columns)

    @property
    def _tensor(self) -> ir.TensorProtocol:
        tensor = constant_of(self.value)
        assert tensor is not None
        return tensor

    def matrix(self) -> Array:
        """As [inputs, outputs]. A table has a column for each token."""
        return self.products[0].matrix() if self.products else self._tensor.numpy().T

    def as_stored(self, matrix: Array) -> Array:
        """What `value` would have to hold for `matrix()` to give this."""
        matrix = matrix if self.alpha == 1 else matrix / np.float32(self.alpha)
        return np.ascontiguousarray(matrix.T if self.transposed else matrix)


Layer = tuple[Weight, ...]
"""Those that multiply one activation, such as Q, K and V. With one form, they can be joined."""


def weights_in(layer: Layer) -> int:
    return sum(weight.shape[0] * weight.shape[1] for weight in layer)


def layers_of(model: ir.Model, kept: Set[ir.Node]) -> list[Layer]:
    """In the order of the graph."""
    weights: dict[tuple[ir.Value, bool, float], Weight] = {}
    nodes = [node for node in nodes_under(model.graph) if node not in kept]
    for node in nodes:
        if (product := product_at(node)) and product.alpha:
            key = (product.weight, product.transposed, product.alpha)
            weights.setdefault(key, Weight(*key)).products.append(product)
    for node in filter(is_table, nodes):
        assert node.inputs[0] is not None
        key = (node.inputs[0], True, 1.0)
        weights.setdefault(key, Weight(*key)).lookups.append(node)
    layers: dict[object, list[Weight]] = defaultdict(list)
    for weight in weights.values():
        if weight.shape[0] >= _FEWEST_ROWS and kept.isdisjoint(weight.value.consumers()):
            is_plain = weight.products and not weight.lookups
            layers[weight.products[0].x if is_plain else weight].append(weight)
    return [tuple(layer) for layer in layers.values()]
