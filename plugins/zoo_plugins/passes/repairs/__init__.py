"""Passes that mend harmless defects. Every import runs them, in this order."""

from zoo.plugin import PassSpec

SPECS = (
    PassSpec(
        name="default-domain",
        target="zoo_plugins.passes.repairs.default_domain:DefaultDomain",
        description="the default domain spelled ai.onnx",
        kind="repair",
    ),
    PassSpec(
        name="opset-imports",
        target="zoo_plugins.passes.repairs.opset_imports:OpsetImports",
        description="operator domains used without being declared",
        kind="repair",
    ),
    PassSpec(
        name="sort-nodes",
        target="zoo_plugins.passes.repairs.sort_nodes:SortNodes",
        description="nodes out of order",
        kind="repair",
    ),
    PassSpec(
        name="node-names",
        target="zoo_plugins.passes.repairs.node_names:NodeNames",
        description="nodes that share a name",
        kind="repair",
    ),
    PassSpec(
        name="initializer-inputs",
        target="zoo_plugins.passes.repairs.initializer_inputs:InitializerInputs",
        description="initializers listed as inputs",
        kind="repair",
    ),
    PassSpec(
        name="ir-version",
        target="zoo_plugins.passes.repairs.ir_version:IrVersion",
        description="a needlessly new IR version",
        kind="repair",
    ),
)
