"""`--device`: the backends that verify an import there."""

from zoo._types.specs import BackendSpec
from zoo._types.model import proving_backend
from zoo._base.errors import Unavailable
from zoo._base.errors import UsageError
from zoo._plugins.discovery import discover
from zoo._plugins.choice import Choice
from zoo._plugins.choice import name_of
from zoo._types.model import Model
from zoo._store.workspace import Workspace





def backends_on(workspace: Workspace, device: str) -> tuple[Choice[BackendSpec], ...]:
    """Those that work on this machine. Without any, it is an error."""
    from zoo._runtime.availability import all_backends
    from zoo._runtime.availability import describe_backend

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


def is_verified_on(model: Model, device: str) -> bool:
    spec = discover().get(BackendSpec, name_of(proving_backend(model)))
    return spec is not None and spec.device == device
