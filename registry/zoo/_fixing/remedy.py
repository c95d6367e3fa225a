"""What a fix is made of."""

import re
import shlex
from pathlib import Path

from msgspec import Struct


class Remedy(Struct, frozen=True):
    """Pins, then passes in order."""

    passes: tuple[str, ...] = ()
    dims: dict[str, int] = {}

    def __len__(self) -> int:
        return len(self.passes) + bool(self.dims)

    def command(self, name: str, backend: str) -> str:
        """The export that applies it."""
        path = Path(name)
        stem = path.absolute().parent.name if path.name == "model.onnx" else path.name
        folder = re.sub(r"[^\w.]+", "-", f"{stem.removesuffix('.onnx')}-{backend}").strip("-.")
        pins = [word for dim, size in self.dims.items() for word in ("--dim", f"{dim}={size}")]
        return shlex.join(["zoo", "export", name, "--for", backend, *pins, "-o", folder])


class Step(Struct, frozen=True):
    """A remedy that changes the graph, with the blockers that it takes away, by their numbers."""

    remedy: Remedy
    removes: frozenset[int]


class Prospects(Struct, frozen=True):
    """What the installed passes can do for one model."""

    steps: tuple[Step, ...]
    """In the order in which they run."""
    stubborn: frozenset[int]
    """The blockers that are still there after every lowering."""
    notes: tuple[str, ...]
    """The forms that the passes left alone."""
