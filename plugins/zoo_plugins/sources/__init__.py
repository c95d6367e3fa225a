"""The built-in sources."""

from collections.abc import Iterator

from zoo.plugin import SourceSpec, hookimpl


@hookimpl
def zoo_register_sources() -> Iterator[SourceSpec]:
    yield SourceSpec(
        name="python",
        target="zoo_plugins.sources.python:PythonSource",
        description="FILE.py:NAME, or an object that is given to Zoo.import_model",
        priority=15,
    )
    yield SourceSpec(
        name="local",
        target="zoo_plugins.sources.local:LocalSource",
        description="A file, folder or archive on this machine",
        priority=10,
    )
    # These two claim any bare word and any web address, so other plugins are asked before them.
    yield SourceSpec(
        name="hub",
        target="zoo_plugins.sources.hub:HubSource",
        description="A model on the Hugging Face Hub, by its id or its page",
        priority=-10,
    )
    yield SourceSpec(
        name="url",
        target="zoo_plugins.sources.url:UrlSource",
        description="A file or archive on the web, pinned by its hash",
        priority=-20,
    )
