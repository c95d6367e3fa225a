"""The installed plugins. A guarded one's module is read in a worker, where it harms nothing."""

import difflib
import os
import re
import sys
import threading
from dataclasses import dataclass, field
from typing import TypeVar

import msgspec

from zoo._base.errors import UsageError, ZooError
from zoo._base.events import warn
from zoo._plugins.declarations import (
    KINDS,
    Declaration,
    EntryPoint,
    declaration_of,
    entry_points,
    missing_requirements,
    normalised,
)
from zoo._types.results import PluginInfo
from zoo._types.specs import ImporterSpec, SourceSpec, Spec

PATIENCE = 15.0
"""The seconds that a plugin gets for what has to be quick: its module, its hooks, `locate`."""
HANDED_DOWN = "_ZOO_DECLARATIONS"
"""The variable in which a worker finds what its caller has read, so that a hang is paid once."""
_MOST_TO_HAND_DOWN = 100_000  # Linux starts no process with a variable over 128 KiB.

S = TypeVar("S", bound=Spec)


@dataclass(frozen=True)
class Plugins:
    _found: list[PluginInfo] = field(default_factory=list)
    _specs: dict[tuple[type[Spec], str], Spec] = field(default_factory=dict)
    _guarded: dict[Spec, int] = field(default_factory=dict)
    """The specs of guarded plugins, each with its plugin's place in `_found`."""
    _declarations: dict[str, Declaration] = field(default_factory=dict)

    @property
    def loaded(self) -> list[PluginInfo]:
        """Every entry point with its faults. Requirements are slow to check, so that waits."""
        # What an unguarded plugin lacks is left to the command that needs it.
        missing = {spec: missing_requirements(spec) for spec in self._guarded}
        return self.with_faults({s: f"{m.message} ({m.hint})" for s, m in missing.items() if m})

    @property
    def guarded(self) -> list[Spec]:
        return list(self._guarded)

    def is_guarded(self, spec: Spec) -> bool:
        return spec in self._guarded

    def with_faults(self, faults: dict[Spec, str]) -> list[PluginInfo]:
        plugins = list(self._found)
        for spec, fault in faults.items():
            plugin = plugins[place := self._guarded[spec]]
            error = f"{plugin.error}; {fault}" if plugin.error else fault
            plugins[place] = msgspec.structs.replace(plugin, error=error)
        return plugins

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
        if disabled := [plugin.name for plugin in self._found if plugin.disabled]:
            hint += f" (ZOO_DISABLE_PLUGINS turns off {', '.join(disabled)})"
        raise UsageError(f"there is no {KINDS[kind]} called {name}", hint)

    def _add(self, point: EntryPoint, declaration: Declaration | None) -> None:
        """Without a declaration, the plugin is disabled."""
        provides: dict[str, list[str]] = {}
        faults = [declaration.fault] if declaration and declaration.fault else []
        for spec in declaration.specs() if declaration else ():
            kind = KINDS[type(spec)]
            if self._specs.setdefault((type(spec), spec.name), spec) is not spec:
                faults.append(f"the {kind} name {spec.name} is already taken")
                continue
            provides.setdefault(kind, []).append(spec.name)
            if point.is_guarded:
                self._guarded[spec] = len(self._found)
        self._found.append(
            PluginInfo(
                name=point.name,
                distribution=point.distribution,
                version=point.version,
                provides=provides,
                error="; ".join(faults) or None,
                disabled=declaration is None,
            )
        )


_discovered: dict[tuple[str, ...], Plugins] = {}
_discovering = threading.RLock()


def discover() -> Plugins:
    """The installed plugins. They are loaded once for each import path."""
    with _discovering:
        if (key := _setting()) not in _discovered:
            _discovered[key] = _load_all()
        return _discovered[key]


def to_hand_down() -> str:
    """The value of `HANDED_DOWN`. It starts no discovery of its own."""
    known = _discovered.get(_setting(), Plugins())
    text = msgspec.json.encode(known._declarations)
    return text.decode() if len(text) < _MOST_TO_HAND_DOWN else "{}"


def unguarded_packages() -> frozenset[str]:
    """Those that the targets of unguarded plugins lie in. It starts no discovery of its own."""
    known = _discovered.get(_setting(), Plugins())
    targets = (spec.target for spec in known._specs.values() if spec not in known._guarded)
    return frozenset(re.split("[.:]", target)[0] for target in targets)


def _disabled() -> list[str]:
    return os.environ.get("ZOO_DISABLE_PLUGINS", "").replace(",", " ").split()


def _setting() -> tuple[str, ...]:
    return (*sys.path, *_disabled())


def _load_all() -> Plugins:
    points, disabled = entry_points(), {normalised(name) for name in _disabled()}
    if HANDED_DOWN not in os.environ:  # Or else the caller has said so.
        for name in sorted(disabled.difference(*(point.names for point in points))):
            warn(f"ZOO_DISABLE_PLUGINS names {name}, which is no plugin; `zoo plugins` lists them")
    wanted = [point for point in points if not point.names & disabled]
    plugins = Plugins(_declarations=_read_apart([p for p in wanted if p.is_guarded]))
    for point in points:
        if point not in wanted:
            plugins._add(point, None)
        elif point.is_guarded:
            plugins._add(point, plugins._declarations[repr(point)])
        else:
            plugins._add(point, declaration_of(point))
    return plugins


def _read_apart(points: list[EntryPoint]) -> dict[str, Declaration]:
    if not points:
        return {}
    from zoo._worker.worker import Worker, WorkerTimedOut

    known = msgspec.json.decode(os.environ.get(HANDED_DOWN, "{}"), type=dict[str, Declaration])
    known |= {repr(point): Declaration(fault=point.fault) for point in points if point.fault}
    with Worker(PATIENCE, start="fresh") as worker:
        for point in (point for point in points if repr(point) not in known):
            try:
                found = worker.call("loading it", declaration_of, point)
            except ZooError as error:
                found = Declaration(fault=error.message)
                if isinstance(error, WorkerTimedOut):
                    skip = f"ZOO_DISABLE_PLUGINS={point.name} saves the wait"
                    warn(f"the plugin {point.name} hangs as it loads, and is left out; {skip}")
            known[repr(point)] = found
    return known
