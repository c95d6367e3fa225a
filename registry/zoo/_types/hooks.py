"""The hooks. Each takes no arguments, yields specs, and should import nothing heavy."""

from collections.abc import Iterable

import pluggy

from zoo._types.specs import BackendSpec, ExporterSpec, ImporterSpec, PassSpec, SourceSpec, TaskSpec

ZOO_API = 1
"""The version of the plugin interface. A plugin module may set its own `ZOO_API` to the lowest
version that it needs; an older host then reports it in place of loading it."""

hookimpl = pluggy.HookimplMarker("zoo")
hookspec = pluggy.HookspecMarker("zoo")


@hookspec
def zoo_register_sources() -> Iterable[SourceSpec]:
    """Places that models come from."""
    return ()


@hookspec
def zoo_register_importers() -> Iterable[ImporterSpec]:
    """Formats that become ONNX."""
    return ()


@hookspec
def zoo_register_passes() -> Iterable[PassSpec]:
    """Rewrites of a graph."""
    return ()


@hookspec
def zoo_register_backends() -> Iterable[BackendSpec]:
    """Runtimes, each on one device."""
    return ()


@hookspec
def zoo_register_exporters() -> Iterable[ExporterSpec]:
    """Formats that a stored model goes out in."""
    return ()


@hookspec
def zoo_register_tasks() -> Iterable[TaskSpec]:
    """Ways from a text, a picture or a sound to a model's answer."""
    return ()
