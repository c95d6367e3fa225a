"""The values that a network has computed so far."""

from dataclasses import dataclass, field

from onnx_ir import Value

from zoo.plugin import ZooError
from zoo_importers.coreml.networks.network import Network


@dataclass
class Blobs:
    """Values by name. A blob [1, batch, C, H, W] is held without its first axis while it can be,
    so that an image network does not reshape around every convolution."""

    net: Network
    values: dict[str, Value] = field(default_factory=dict)
    short: set[str] = field(default_factory=set)

    def put(self, name: str, value: Value, short: bool) -> None:
        self.values[name] = value
        (self.short.add if short else self.short.discard)(name)

    def get(self, name: str, short: bool = False) -> Value:
        if name not in self.values:
            raise ZooError(f"nothing computes {name}")
        value = self.values[name]
        return self.net.unsqueeze(value, 0) if name in self.short and not short else value

    def inner(self, name: str) -> "Blobs":
        """For a branch or a loop's body, which starts with these values."""
        return Blobs(self.net.inner(name), dict(self.values), set(self.short))
