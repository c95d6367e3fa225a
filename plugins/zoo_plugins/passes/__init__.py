"""The built-in passes."""

from collections.abc import Iterator

from zoo.plugin import PassSpec, hookimpl
from zoo_plugins.passes import repairs


@hookimpl
def zoo_register_passes() -> Iterator[PassSpec]:
    yield from repairs.SPECS
