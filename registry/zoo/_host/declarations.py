"""Importing one plugin's module and draining its hooks. A third party's, only in a worker."""

import difflib
import importlib.metadata
import inspect
import os
import re
import sys
import traceback
from collections.abc import Iterator
from dataclasses import asdict
from itertools import islice
from pathlib import Path
from typing import Any

import msgspec
import pluggy

from zoo._contract import hooks
from zoo._contract.specs import BackendSpec, ExporterSpec, ImporterSpec, PassSpec, SourceSpec, Spec
from zoo._host.entry_points import EntryPoint
from zoo._host.requirements import check_spelling

KINDS: dict[type[Spec], str] = {
    SourceSpec: "source",
    ImporterSpec: "importer",
    PassSpec: "pass",
    BackendSpec: "backend",
    ExporterSpec: "exporter",
}
_HOOKS: dict[str, type[Spec]] = {
    "zoo_register_sources": SourceSpec,
    "zoo_register_importers": ImporterSpec,
    "zoo_register_passes": PassSpec,
    "zoo_register_backends": BackendSpec,
    "zoo_register_exporters": ExporterSpec,
}
_MOST_SPECS = 200
_LONGEST_FAULT = 600
_CALLERS = {"zoo", "pluggy", "onnx_ir", *sys.stdlib_module_names}
"""The packages through which a plugin's code is reached."""


class _Misdeclared(Exception):
    """A fault that the host found, and has put into words."""


class Declaration(msgspec.Struct, frozen=True):
    """Plain data, so that a process can use it without importing the plugin."""

    fields: list[tuple[str, dict[str, Any]]] = []
    """Of each spec, after the name of its hook."""
    fault: str | None = None

    def specs(self) -> list[Spec]:
        return [msgspec.convert(fields, _HOOKS[hook]) for hook, fields in self.fields]


def declaration_of(point: EntryPoint) -> Declaration:
    try:
        module = importlib.metadata.EntryPoint(point.name, point.value, "zoo").load()
        declared = list(islice(_declared_specs(module), _MOST_SPECS + 1))
        if len(declared) > _MOST_SPECS:
            raise _Misdeclared(f"its hooks yield more than {_MOST_SPECS} specs")
        if not point.is_built_in:  # That takes a slow import.
            for _, spec in declared:
                check_spelling(spec)
    except BaseException as error:
        if point.is_built_in and not isinstance(error, Exception):  # The user's own Ctrl-C.
            raise
        return Declaration(fault=fault_of(error))
    return Declaration([(hook, vars(spec)) for hook, spec in declared])


def fault_of(error: BaseException) -> str:
    """One line for the plugin's author, who gets the traceback too with ZOO_DEBUG."""
    if isinstance(error, _Misdeclared):
        return str(error)[:_LONGEST_FAULT]
    if os.environ.get("ZOO_DEBUG"):
        traceback.print_exception(error)
    said = " ".join(f"{type(error).__name__}: {error}".split())[:_LONGEST_FAULT]
    return said if isinstance(error, SyntaxError) else said + _place_of(error)


def _place_of(error: BaseException) -> str:
    """The last line that ran in the plugin's own package."""
    own, place = None, ""
    for frame, line in traceback.walk_tb(error.__traceback__):
        package = str(frame.f_globals.get("__name__")).partition(".")[0]
        if package not in _CALLERS and package == (own := own or package):
            place = f" ({Path(frame.f_code.co_filename).name}, line {line})"
    return place


def _declared_specs(module: object) -> Iterator[tuple[str, Spec]]:
    if (needed := getattr(module, "ZOO_API", hooks.ZOO_API)) > hooks.ZOO_API:
        raise _Misdeclared(f"it needs ZOO_API {needed}, and this zoo offers {hooks.ZOO_API}")
    if inspect.isroutine(module):
        raise _Misdeclared("its entry point names a function; name only the module")
    manager = pluggy.PluginManager("zoo")
    manager.add_hookspecs(hooks)
    try:
        manager.register(module)
    except pluggy.PluginValidationError:
        raise _Misdeclared("a hook takes no arguments, and needs a plain @hookimpl") from None
    implemented = {caller.name for caller in manager.get_hookcallers(module) or ()}
    for name in sorted(implemented - _HOOKS.keys()):
        (nearest,) = difflib.get_close_matches(name, _HOOKS, n=1, cutoff=0)
        raise _Misdeclared(f"{name} is no hook; did you mean {nearest}?")
    for name in _HOOKS:
        if hasattr(module, name) and name not in implemented:
            raise _Misdeclared(f"{name} is not marked with @zoo.plugin.hookimpl")
    if not implemented:
        raise _Misdeclared("it has no function marked with @zoo.plugin.hookimpl")
    for name, kind in _HOOKS.items():
        for specs in getattr(manager.hook, name)():
            for spec in [specs] if isinstance(specs, Spec) else specs:
                if not isinstance(spec, kind):
                    given = type(spec).__name__
                    raise _Misdeclared(f"{name} gave a {given}, not a {kind.__name__}")
                yield name, _checked(kind, spec)


def _checked(kind: type[Spec], spec: Spec) -> Spec:
    """A priority that is no number, say, would break the sorting of every plugin's specs."""
    try:
        plain = msgspec.convert(asdict(spec), kind)
    except msgspec.ValidationError as error:
        raise _Misdeclared(f"the {KINDS[kind]} {spec.name} has a wrong field: {error}") from None
    if not re.fullmatch(r"[^\s:,=]+", spec.name):
        raise _Misdeclared(f"the name {spec.name!r} is empty, or has a space or one of : , =")
    return plain
