"""Trying out guarded plugins' targets, for `zoo plugins`. Others load one only to use it."""

import inspect
import pkgutil
import platform
import tempfile
from pathlib import Path
from typing import Any

from zoo._base.errors import Unavailable, UsageError, ZooError
from zoo._plugins.choice import Choice
from zoo._plugins.declarations import fault_of, missing_requirements
from zoo._plugins.discovery import HANDED_DOWN, PATIENCE, discover, to_hand_down
from zoo._plugins.guard import title_of
from zoo._plugins.sources import location_by
from zoo._types.importers import Decline, ImportRequest, Plan
from zoo._types.results import PluginInfo
from zoo._types.sources import FileInfo, Snapshot
from zoo._types.specs import (
    BackendSpec,
    ExporterSpec,
    ImporterSpec,
    PassSpec,
    SourceSpec,
    Spec,
    TaskSpec,
)
from zoo._worker.worker import Worker

_METHODS: dict[type[Spec], tuple[str, ...]] = {
    SourceSpec: ("locate", "snapshot"),
    ImporterSpec: ("inspect", "convert"),
    PassSpec: ("call",),
    BackendSpec: ("load",),
    ExporterSpec: ("export",),
    TaskSpec: ("answer", "samples", "distance"),
}


def examined_plugins(timeout: float) -> list[PluginInfo]:
    plugins, faults = discover(), {}
    # A target may import a whole framework, and so gets longer than a plugin's module.
    with Worker(min(timeout, 2 * PATIENCE), {HANDED_DOWN: to_hand_down()}, start="fresh") as worker:
        for spec in plugins.guarded:
            if missing := missing_requirements(spec):
                faults[spec] = f"{missing.message} ({missing.hint})"
                continue
            try:
                if fault := worker.call(title_of(spec), fault_in, spec):
                    faults[spec] = f"{title_of(spec)} {fault}"
            except ZooError as error:
                faults[spec] = error.message
    return plugins.with_faults(faults)


def fault_in(spec: Spec) -> str | None:
    """Runs in a worker. A missing device is no fault, and nor is a backend's need for an option."""
    if isinstance(spec, BackendSpec):
        if spec.system not in (None, platform.system()):
            return None
        if spec.exporter and not discover().get(ExporterSpec, spec.exporter.partition(":")[0]):
            return f"names the exporter {spec.exporter}, which is not installed"
    doing = f"cannot load its target {spec.target}"
    try:
        made = pkgutil.resolve_name(spec.target)
        if not callable(made):
            return f"has the target {spec.target}, which is no class or function"
        doing = "cannot be made"
        try:
            made = Choice(spec).create()
        except UsageError:
            if _is_asked_about_everything(spec):
                raise
            if not inspect.isclass(made):
                return None
        if lacking := [m for m in _METHODS[type(spec)] if not callable(getattr(made, m, None))]:
            return f"has no method {' or '.join(lacking)}"
        doing = "fails on what is not its own"
        if _is_asked_about_everything(spec):
            _ask_about_something_else(spec, made)
    except Unavailable:
        pass
    except BaseException as error:
        return f"{doing}: {fault_of(error)}"
    return None


def _is_asked_about_everything(spec: Spec) -> bool:
    return isinstance(spec, SourceSpec | ImporterSpec) or getattr(spec, "kind", "") == "repair"


def _ask_about_something_else(spec: Spec, made: Any) -> None:
    folder = Path(tempfile.mkdtemp())  # It goes with the worker.
    if isinstance(spec, SourceSpec):
        location_by(made, "no-such-scheme://model", folder)
    elif isinstance(spec, ImporterSpec):
        size = (folder / "notes.txt").write_bytes(b"no model")
        snapshot = Snapshot(root=folder, files={"notes.txt": FileInfo(size=size)})
        answer = made.inspect(ImportRequest(snapshot=snapshot, scratch=Path(tempfile.mkdtemp())))
        if not isinstance(answer, Plan | Decline):
            raise TypeError(f"inspect() gave {answer!r}, not a Plan or a Decline")
    else:
        import onnx_ir as ir

        header = '<ir_version: 8, opset_import: ["": 13]>'
        made(ir.from_onnx_text(f"{header} g (float[2] x) => (float[2] y) {{ y = Relu (x) }}"))
