"""A kit for building and editing ONNX graphs, on top of onnx-ir.

It imports onnx-ir, which is slow: use it in a target's module, not in the one with the hooks.
"""

from zoo._graph.builder import Builder, Names, build_model, isolate
from zoo._graph.cuts import cut, free_values
from zoo._graph.queries import (
    all_graphs,
    constant_of,
    graphs_under,
    nodes_under,
    operands,
    opset_of,
    root_graphs,
    subgraphs_of,
    tensors_of,
    values_of,
)
from zoo._graph.shapes import (
    dimension_names,
    infer_node,
    infer_shapes,
    replace_dimensions,
    shaped_values,
)

__all__ = [
    "Builder",
    "Names",
    "all_graphs",
    "build_model",
    "constant_of",
    "cut",
    "dimension_names",
    "free_values",
    "graphs_under",
    "infer_node",
    "infer_shapes",
    "isolate",
    "nodes_under",
    "operands",
    "opset_of",
    "replace_dimensions",
    "root_graphs",
    "shaped_values",
    "subgraphs_of",
    "tensors_of",
    "values_of",
]
