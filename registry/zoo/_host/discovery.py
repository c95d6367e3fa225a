"""Loading the `zoo` entry points, each by itself, so that a broken one harms nothing else."""

import difflib
import importlib.metadata
import os
import re
import sys
from collections.abc import Iterator
from contextlib import redirect_stdout
from dataclasses import asdict, dataclass, field
from typing import TypeVar

import msgspec
import pluggy

from zoo._contract import hooks
from zoo._contract.specs import BackendSpec, ExporterSpec, ImporterSpec, PassSpec, SourceSpec, Spec
from zoo._errors import UsageError
from zoo._host.requirements import missing_requirements
from zoo._results import PluginInfo

DISTRIBUTION = "zoo-registry"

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

S = TypeVar("S", bound=Spec)


@dataclass(frozen=True)
class Plugins:
    _found: list[PluginInfo] = field(default_factory=list)
    _specs: dict[tuple[type[Spec], str], Spec] = field(default_factory=dict)

    @property
    def loaded(self) -> list[PluginInfo]:
        """Every entry point with its faults. Requirements are slow to check, so that waits."""
        return [self._with_missing_requirements(plugin) for plugin in self._found]

    def specs(self, kind: type[S]) -> list[S]:
        """By falling priority and then name where the kind has one, else as registered."""
        specs = [spec for spec in self._specs.values() if isinstance(spec, kind)]
        if kind in (SourceSpec, ImporterSpec):
            specs.sort(key=lambda spec: (-getattr(spec, "priority", 0), spec.name))
        return specs

    def get(self, kind: type[S], name: str) -> S | None:
        spec = self._specs.get((kind, name))
        return spec if isinstance(spec, kind) else None

    def require(self, kind: type[S], name: str) -> S:
        if spec := self.get(kind, name):
            return spec
        names = [spec.name for spec in self.specs(kind)]
        nearest = difflib.get_close_matches(name, names, n=1)
        hint = f"did you mean {nearest[0]}?" if nearest else f"choose from {', '.join(names)}"
        if any(plugin.error for plugin in self._found):
            hint += " (a plugin failed to load: see `zoo plugins`)"
        raise UsageError(f"there is no {KINDS[kind]} called {name}", hint)

    def _with_missing_requirements(self, plugin: PluginInfo) -> PluginInfo:
        if plugin.distribution == DISTRIBUTION:  # What a built-in needs is an optional extra.
            return plugin
        problems = [plugin.error] if plugin.error else []
        for (kind, name), spec in self._specs.items():
            if name in plugin.provides.get(KINDS[kind], ()) and (
                missing := missing_requirements(spec)
            ):
                problems.append(f"{missing.message} ({missing.hint})")
        return msgspec.structs.replace(plugin, error="; ".join(problems) or None)


_discovered: dict[tuple[str, ...], Plugins] = {}


def discover() -> Plugins:
    """The installed plugins. They are loaded once for each import path."""
    disabled = os.environ.get("ZOO_DISABLE_PLUGINS", "").replace(",", " ").split()
    key = (*sys.path, *disabled)
    if key not in _discovered:
        plugins = Plugins()
        # Whatever a plugin prints must not end up in a command's JSON.
        with redirect_stdout(sys.stderr):
            for distribution, version, entry_point in _entry_points():
                if entry_point.name not in disabled and distribution not in disabled:
                    plugins._found.append(_load(entry_point, distribution, version, plugins))
        _discovered[key] = plugins
    return _discovered[key]


def _entry_points() -> list[tuple[str, str, importlib.metadata.EntryPoint]]:
    """Built-ins come first, which is how they win a contested name."""
    owners: dict[object, tuple[str, str]] = {None: ("", "")}
    found = []
    for entry_point in importlib.metadata.entry_points(group="zoo"):
        if entry_point.dist not in owners and entry_point.dist is not None:
            metadata = entry_point.dist.metadata
            owners[entry_point.dist] = (metadata["Name"] or "", metadata["Version"] or "")
        found.append((*owners[entry_point.dist], entry_point))
    return sorted(found, key=lambda item: (item[0] != DISTRIBUTION, item[0], item[2].name))


def _load(
    entry_point: importlib.metadata.EntryPoint, distribution: str, version: str, plugins: Plugins
) -> PluginInfo:
    provides: dict[str, list[str]] = {}
    problems = []
    try:
        declared = list(_declared_specs(entry_point.load()))
    except (Exception, SystemExit) as error:
        declared = []
        problems.append(f"{type(error).__name__}: {error}")
    for kind, spec in declared:
        if plugins._specs.setdefault((kind, spec.name), spec) is spec:
            provides.setdefault(KINDS[kind], []).append(spec.name)
        else:
            problems.append(f"the {KINDS[kind]} name {spec.name} is already taken")
    return PluginInfo(
        name=entry_point.name,
        distribution=distribution,
        version=version,
        provides=provides,
        error="; ".join(problems) or None,
    )


def _declared_specs(module: object) -> Iterator[tuple[type[Spec], Spec]]:
    if (needed := getattr(module, "ZOO_API", hooks.ZOO_API)) > hooks.ZOO_API:
        raise RuntimeError(f"it needs ZOO_API {needed}, and this zoo offers {hooks.ZOO_API}")
    manager = pluggy.PluginManager("zoo")
    manager.add_hookspecs(hooks)
    manager.register(module)
    implemented = {caller.name for caller in manager.get_hookcallers(module) or ()}
    for name in sorted(implemented - _HOOKS.keys()):
        (nearest,) = difflib.get_close_matches(name, _HOOKS, n=1, cutoff=0)
        raise NameError(f"{name} is no hook; did you mean {nearest}?")
    for name in _HOOKS:
        if hasattr(module, name) and name not in implemented:
            raise NameError(f"{name} is not marked with @zoo.plugin.hookimpl")
    if not implemented:
        raise NameError("it has no function marked with @zoo.plugin.hookimpl")
    for name, kind in _HOOKS.items():
        for specs in getattr(manager.hook, name)():
            for spec in [specs] if isinstance(specs, Spec) else specs:
                if not isinstance(spec, kind):
                    raise TypeError(f"{name} gave a {type(spec).__name__}, not a {kind.__name__}")
                _check_fields(kind, spec)
                yield kind, spec


def _check_fields(kind: type[Spec], spec: Spec) -> None:
    """A priority that is no number, say, would break the sorting of every plugin's specs."""
    try:
        msgspec.convert(asdict(spec), kind)
    except msgspec.ValidationError as error:
        raise TypeError(f"the {KINDS[kind]} {spec.name} has a wrong field: {error}") from None
    if not re.fullmatch(r"[^\s:,=]+", spec.name):
        raise ValueError(f"the name {spec.name!r} is empty, or has a space or one of : , =")
