"""The built-in passes."""

from collections.abc import Iterator

from zoo.plugin import PassSpec, hookimpl
from zoo_plugins.passes import fusion, lowering, precision, repairs


@hookimpl
def zoo_register_passes() -> Iterator[PassSpec]:
    yield from repairs.SPECS
    yield PassSpec(
        name="inline-functions",
        target="zoo_plugins.passes.inline_functions:InlineFunctions",
        description="write out local functions where they are called",
        kind="lower",
    )
    yield from lowering.SPECS
    yield PassSpec(
        name="decompose",
        target="zoo_plugins.passes.decompose:Decompose",
        description="write newer standard operators in simpler ones",
        kind="lower",
        revision=2,
    )
    yield PassSpec(
        name="cast-one-hot",
        target="zoo_plugins.passes.casts:CastOneHot",
        description="give OneHot the types that runtimes have kernels for",
        kind="lower",
    )
    yield PassSpec(
        name="cast-non-zero",
        target="zoo_plugins.passes.casts:CastNonZero",
        description="give NonZero a type that runtimes have kernels for",
        kind="lower",
    )
    yield PassSpec(
        name="reshape-flatten",
        target="zoo_plugins.passes.symbolic_sizes:ReshapeFlatten",
        description="write a Flatten of several symbolic sizes as a Reshape",
        kind="lower",
    )
    yield PassSpec(
        name="cast-sizes",
        target="zoo_plugins.passes.symbolic_sizes:CastSizes",
        description="make a number of a symbolic size where it meets a tensor's values",
        kind="lower",
    )
    yield PassSpec(
        name="regroup-gelu",
        target="zoo_plugins.passes.plain_forms:RegroupGelu",
        description="multiply the factors of a written-out GELU in another order",
        kind="lower",
    )
    yield PassSpec(
        name="wrap-indices",
        target="zoo_plugins.passes.plain_forms:WrapIndices",
        description="give GatherND no negative indices",
        kind="lower",
    )
    yield PassSpec(
        name="unname-derived-dims",
        target="zoo_plugins.passes.derived_dims:UnnameDerivedDims",
        description="take the names from sizes that follow from the inputs' sizes",
        kind="lower",
    )
    yield PassSpec(
        name="fold-constants",
        target="zoo_plugins.passes.fold_constants:FoldConstants",
        description="compute ahead of time what no input changes",
        kind="lower",
    )
    yield PassSpec(
        name="pin-dims",
        target="zoo_plugins.passes.pin_dims:PinDims",
        description="give symbolic dimensions a size, as in pin-dims:batch=1",
    )
    yield PassSpec(
        name="opset",
        target="zoo_plugins.passes.opset.model:Opset",
        description="convert to an older or newer opset, as in opset:version=17",
    )
    yield from fusion.SPECS
    yield from precision.SPECS
