"""Takes the names from sizes that only follow from the inputs' sizes."""

import onnx_ir as ir

from zoo.graph import dimension_names, replace_dimensions, shaped_values


class UnnameDerivedDims(ir.passes.InPlacePass):
    """tract works out `past + sequence` by itself, and refuses a graph that calls it `total`."""

    def call(self, model: ir.Model) -> ir.passes.PassResult:
        values = shaped_values(model)
        derived = dimension_names(*values) - dimension_names(*model.graph.inputs)
        for value in values:
            replace_dimensions(value, dict.fromkeys(derived))
        return ir.passes.PassResult(model, modified=bool(derived))
