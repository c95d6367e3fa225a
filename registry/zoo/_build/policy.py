"""What an import has to prove, and where."""

from dataclasses import dataclass, replace
from zoo._types.specs import BackendSpec
from zoo._plugins.choice import Choice
from zoo._build.devices import backends_on
from zoo._store.workspace import Workspace





@dataclass(frozen=True, kw_only=True)
class Policy:
    verify: bool = True
    force: bool = False
    locked: bool = False
    floor: float | None = None
    """The cosine to hold against the parent, in place of its precision's own floor."""
    backend: str | None = None
    """With its options: the model is measured there, and keeps it as `Model.backend`."""
    device: str | None = None
    """Where the model is verified, if not on the CPU."""
    device_backends: tuple[Choice[BackendSpec], ...] = ()
    """Those that work there, which `on_its_device` finds."""


def on_its_device(workspace: Workspace, policy: Policy) -> Policy:
    """Raises, before any work is done, if the device is not on this machine."""
    if policy.device in (None, "cpu"):
        return replace(policy, device=None)
    return replace(policy, device_backends=backends_on(workspace, str(policy.device)))
