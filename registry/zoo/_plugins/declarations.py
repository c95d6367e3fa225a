"""What the installed distributions declare: their entry points, specs and requirements."""

import difflib
import importlib.metadata
import inspect
import os
import re
import shlex
import sys
import traceback
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict
from importlib.metadata import Distribution, distributions
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import pluggy

from zoo._base.errors import Unavailable
from zoo._types import hooks
from zoo._types.specs import (
    BackendSpec,
    ExporterSpec,
    ImporterSpec,
    PassSpec,
    SourceSpec,
    Spec,
    TaskSpec,
)

DISTRIBUTION = "zoo-registry"

# Builds that are installed in a distribution's place, under the same import name.
_OTHER_BUILDS = {
    "onnxruntime": [f"onnxruntime-{b}" for b in ("gpu", "directml", "openvino", "qnn", "migraphx")],
    "opencv-python-headless": [
        "opencv-python",
        "opencv-contrib-python",
        "opencv-contrib-python-headless",
    ],
}

KINDS: dict[type[Spec], str] = {
    SourceSpec: "source",
    ImporterSpec: "importer",
    PassSpec: "pass",
    BackendSpec: "backend",
    ExporterSpec: "exporter",
    TaskSpec: "task",
}
_HOOKS: dict[str, type[Spec]] = {
    "zoo_register_sources": SourceSpec,
    "zoo_register_importers": ImporterSpec,
    "zoo_register_passes": PassSpec,
    "zoo_register_backends": BackendSpec,
    "zoo_register_exporters": ExporterSpec,
    "zoo_register_tasks": TaskSpec,
}
_MOST_SPECS = 200
_LONGEST_FAULT = 600
_CALLERS = {"zoo", "pluggy", "onnx_ir", *sys.stdlib_module_names}
"""The packages through which a plugin's code is reached."""


class EntryPoint(NamedTuple):
    distribution: str
    name: str
    version: str
    value: str = ""
    fault: str | None = None
    """What is wrong with the metadata, in which case there is nothing to load."""

    @property
    def is_built_in(self) -> bool:
        return self.distribution == DISTRIBUTION

    @property
    def is_guarded(self) -> bool:
        """Its faults are kept from commands, at the price of workers and of copies of graphs.

        Any plugin can waive that: `acme = "acme_zoo [unguarded]"`.
        """
        return re.search(r"\[.*\bunguarded\b.*\]", self.value) is None

    @property
    def names(self) -> set[str]:
        """What ZOO_DISABLE_PLUGINS may call it."""
        return {normalised(self.name), normalised(self.distribution)}


def normalised(name: str) -> str:
    """As pip compares names."""
    return re.sub(r"[-_.]+", "-", name).lower()


def entry_points() -> list[EntryPoint]:
    """Built-ins come first, which is how they win a contested name.

    importlib's own function parses every distribution's file, and raises for any broken one.
    """
    found: dict[str, list[EntryPoint]] = {}
    for distribution in distributions():
        if own := list(_entry_points_of(distribution)):
            found.setdefault(normalised(own[0].distribution), own)  # The first on the path wins.
    every = [point for own in found.values() for point in own]
    return sorted(every, key=lambda p: (not p.is_built_in, p.distribution, p.name))


def _entry_points_of(distribution: Distribution) -> Iterator[EntryPoint]:
    try:
        text = distribution.read_text("entry_points.txt") or ""
    except UnicodeDecodeError as error:
        text = error.object.decode(errors="replace")
    except OSError:
        return
    if "[zoo]" not in text:
        return
    name, version = _name_and_version(distribution)
    try:
        points = distribution.entry_points.select(group="zoo")
    except Exception as error:
        fault = f"its entry_points.txt cannot be read ({type(error).__name__}): reinstall it"
        yield EntryPoint(name, name, version, fault=fault)
    else:
        yield from (EntryPoint(name, point.name, version, point.value) for point in points)


def _name_and_version(distribution: Distribution) -> tuple[str, str]:
    with suppress(OSError, ValueError, TypeError, AttributeError):
        metadata = distribution.metadata
        if "Name" in metadata:
            return metadata["Name"], metadata["Version"] or ""
    name, _, version = Path(str(getattr(distribution, "_path", "unknown"))).stem.partition("-")
    return name, version


def installed_as(name: str) -> Iterator[Distribution]:
    """The distribution of that name, then the other builds of it."""
    for one in (name, *_OTHER_BUILDS.get(name, ())):
        yield from islice(distributions(name=one), 1)


def missing_requirements(spec: Spec) -> Unavailable | None:
    """The error to give, with the line that installs them, if distributions are missing."""
    missing = [text for text in spec.requires if not _is_met(text)]
    if not missing:
        return None
    return Unavailable(
        f"{spec.name} needs {' and '.join(missing)}", f"pip install {shlex.join(missing)}"
    )


def check_spelling(spec: Spec) -> None:
    """Raises for a requirement that pip would not take."""
    from packaging.requirements import Requirement

    for text in spec.requires:
        try:
            if (marker := Requirement(text).marker) is not None:
                marker.evaluate()
        except (ValueError, KeyError):
            raise ValueError(f"{spec.name} requires {text!r}, which pip cannot read") from None


def _is_met(text: str) -> bool:
    from packaging.requirements import Requirement

    try:
        requirement = Requirement(text)
        if requirement.marker is not None and not requirement.marker.evaluate():
            return True
        return any(
            requirement.specifier.contains(found.version, prereleases=True)
            for found in installed_as(requirement.name)
        )
    except (ValueError, TypeError, KeyError):  # An installed distribution has no sound version.
        return False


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
        if point.is_guarded:  # That takes a slow import.
            for _, spec in declared:
                check_spelling(spec)
    except BaseException as error:
        if not point.is_guarded and not isinstance(error, Exception):  # The user's own Ctrl-C.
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
    for file in plain.files if isinstance(plain, TaskSpec) else ():
        if not re.fullmatch(r"[^/\\:]*[^/\\:.]", file):
            raise _Misdeclared(f"the task {spec.name} asks for {file!r}, which is no file's name")
    return plain
