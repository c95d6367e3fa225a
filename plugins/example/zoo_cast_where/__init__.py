from collections.abc import Iterator

from zoo.plugin import PassSpec, hookimpl


@hookimpl
def zoo_register_passes() -> Iterator[PassSpec]:
    yield PassSpec(
        name="cast-where",
        target="zoo_cast_where.rewrite:CastWhere",
        description="give Where a type that onnxruntime has a kernel for",
        kind="lower",
    )
