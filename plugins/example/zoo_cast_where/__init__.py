from collections.abc import Iterator

from zoo.plugin import PassSpec, TaskSpec, hookimpl


@hookimpl
def zoo_register_passes() -> Iterator[PassSpec]:
    yield PassSpec(
        name="cast-where",
        target="zoo_cast_where.rewrite:CastWhere",
        description="give Where a type that onnxruntime has a kernel for",
        kind="lower",
    )


@hookimpl
def zoo_register_tasks() -> Iterator[TaskSpec]:
    yield TaskSpec(
        name="language-guessing",
        target="zoo_cast_where.language:GuessLanguage",
        files=("languages.json",),
    )
