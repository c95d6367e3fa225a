"""Finding attention masks: huge values for which any large one does as well."""

from collections.abc import Mapping, Sequence, Set

import onnx_ir as ir

from zoo_plugins.passes.precision import families

_SMALLEST_MASK = 1e4


def find_masks(
    nodes: Sequence[ir.Node],
    floats: Set[ir.Value],
    constant_peaks: Mapping[ir.Value, float],
    carrying_data: Set[ir.Node],
) -> set[ir.Value]:
    """What comes from a huge constant, or from the caller, and only ever reaches a softmax."""
    huge = {value for value, peak in constant_peaks.items() if peak >= _SMALLEST_MASK}
    sources = huge | {value for value in floats if value.is_graph_input()}
    masks = set(sources)
    for node in nodes:
        # A huge factor on real values is a temperature, and the order of the results matters.
        scales = node.op_type in ("Div", "Mul") and node in carrying_data
        if node.op_type in families.CARRYING and not scales and not masks.isdisjoint(node.inputs):
            masks.update(value for value in node.outputs if value in floats)

    def takes_a_mask(node: ir.Node, index: int) -> bool:
        if node.op_type in families.ATTENTIONS:
            return index > 2
        if node.op_type in ("Equal", "Greater", "Less"):
            return node not in carrying_data
        if node.op_type in families.CARRYING:
            return node.outputs[0] in masks and (node.op_type, index) != ("Div", 1)
        return node.op_type in ("BiasSoftmax", "Shape", "Softmax")

    results = [value for node in reversed(nodes) for value in node.outputs]
    for value in (*results, *sources):
        if value in masks and (
            value.is_graph_output() or not all(takes_a_mask(*use) for use in value.uses())
        ):
            masks.remove(value)
    return masks
