"""Whether a backend works on this machine: it has to run a graph of one node."""

import pkgutil
import platform
import re

from zoo._base.errors import Broken, Unavailable, UsageError, ZooError
from zoo._base.scratch import scratch_folder
from zoo._plugins.choice import Choice, check_requirements, choose
from zoo._plugins.declarations import fault_of
from zoo._plugins.discovery import discover
from zoo._store.workspace import Workspace
from zoo._types.model import DEFAULT_BACKEND, REFERENCE_BACKEND, Model
from zoo._types.results import BackendInfo
from zoo._types.specs import BackendSpec
from zoo._worker.worker import Worker, WorkerDied

_CANNOT_RUN = "it cannot run a graph of one node"


def all_backends() -> list[Choice[BackendSpec]]:
    """The default, the reference, then the others by name."""
    first = {DEFAULT_BACKEND: 0, REFERENCE_BACKEND: 1}
    specs = sorted(discover().specs(BackendSpec), key=lambda s: (first.get(s.name, 2), s.name))
    return [Choice(spec) for spec in specs]


def describe_backends(workspace: Workspace) -> list[BackendInfo]:
    with workspace.worker() as worker:
        return [describe_backend(worker, choice) for choice in all_backends()]


def describe_backend(worker: Worker, choice: Choice[BackendSpec]) -> BackendInfo:
    return start_backend(worker, choice)[0]


def start_backend(
    worker: Worker, choice: Choice[BackendSpec]
) -> tuple[BackendInfo, ZooError | None]:
    """Its description, and the error if it is unavailable."""
    if (system := choice.spec.system) not in (None, here := platform.system()):
        needed = "macOS" if system == "Darwin" else system
        return _unavailable(choice, ZooError(f"it runs only on {needed}, and this is {here}"))
    try:
        check_requirements(choice.spec)
        found_for(choice.spec)
    except Unavailable as error:
        # The reason is always shown after the backend's name.
        reason = re.sub(f"^{re.escape(choice.spec.name)} ", "it ", error.message)
        return _unavailable(choice, Unavailable(reason, error.hint))
    try:
        return worker.call(f"starting {choice}", try_backend, choice), None
    except UsageError as error:
        if choice.options:
            raise
        return _unavailable(choice, error)  # It needs an option, which stops no other backend.
    except WorkerDied as death:
        return _unavailable(choice, Broken(f"{_CANNOT_RUN}: {death.cause}"))
    except ZooError as error:
        return _unavailable(choice, error)


def found_for(spec: BackendSpec) -> str | None:
    """What its finder says of this machine. That spares a worker where the runtime is missing."""
    try:
        return spec.finder and str(pkgutil.resolve_name(spec.finder)())
    except Unavailable:
        raise
    except (Exception, SystemExit) as error:
        raise Unavailable(f"its finder fails: {fault_of(error)}") from error


def try_backend(choice: Choice[BackendSpec]) -> BackendInfo:
    """Runs in a worker."""
    import numpy as np
    import onnx.parser

    from zoo._runtime.backend import Runtime, cause_of

    graph = onnx.parser.parse_model(
        '<ir_version: 7, opset_import: ["": 13]> g (float[2] x) => (float[2] y) { y = Relu (x) }'
    )
    try:
        runtime = Runtime(choice)
        with scratch_folder() as folder:
            onnx.save(graph, path := folder / "model.onnx")
            with runtime.load(path) as loaded:
                loaded.run({"x": np.array([-1, 1], np.float32)})
    except (Unavailable, UsageError):
        raise
    except Exception as error:
        raise Broken(f"{_CANNOT_RUN}: {cause_of(error)}") from error
    return BackendInfo(
        id=str(choice),
        name=choice.spec.name,
        version=runtime.version,
        device=runtime.device,
        available=True,
    )


def _unavailable(choice: Choice[BackendSpec], error: ZooError) -> tuple[BackendInfo, ZooError]:
    info = BackendInfo(
        id=str(choice),
        name=choice.spec.name,
        version=None,
        device=choice.spec.device,
        available=False,
        detail=error.message,
        hint=error.hint,
    )
    return info, error


def backend_for(model: Model, named: str | None = None) -> Choice[BackendSpec]:
    """The named backend, else the one that the model was tuned for, else the default."""
    if named or model.backend is None:
        return choose(BackendSpec, named or DEFAULT_BACKEND)
    try:
        choice = choose(BackendSpec, model.backend)
        check_requirements(choice.spec)
        found_for(choice.spec)
    except UsageError:
        cause = Unavailable("no plugin provides it", "install its plugin")
        raise missing_backend(model, cause) from None
    except Unavailable as error:
        raise missing_backend(model, error) from None
    return choice


def unavailable_error(backend: object, detail: str | None, hint: str | None) -> Unavailable:
    """For a backend that the user asked for."""
    hint = hint or "`zoo backends` shows what works on this machine"
    return Unavailable(f"{backend} is unavailable: {detail}", hint)


def missing_backend(model: Model, cause: Unavailable) -> Unavailable:
    """A store can be moved to a machine that lacks what a model was tuned for."""
    ways = [cause.hint, f"`zoo tune {model.parent or model.name}` tunes it for this machine"]
    return Unavailable(
        f"{model.name} was tuned for {model.backend}, which is unavailable here: {cause.message}",
        "; or ".join(filter(None, [*ways, "name another with --backend"])),
    )


def backends_on(workspace: Workspace, device: str) -> tuple[Choice[BackendSpec], ...]:
    """Those that work on this machine. Without any, it is an error."""

    known = all_backends()
    if not (there := [choice for choice in known if choice.spec.device == device]):
        devices = dict.fromkeys(choice.spec.device for choice in known)
        raise UsageError(f"no backend runs on {device}", f"choose from {', '.join(devices)}")
    with workspace.worker() as worker:
        infos = [describe_backend(worker, choice) for choice in there]
    if working := tuple(c for c, info in zip(there, infos, strict=True) if info.available):
        return working
    hints = dict.fromkeys(info.hint for info in infos if info.hint)
    raise Unavailable(
        f"there is no {device} device to verify on ("
        + "; ".join(f"{info.id}: {info.detail}" for info in infos)
        + ")",
        "; or ".join([*hints, "leave out --device, which verifies it on the CPU"]),
    )
