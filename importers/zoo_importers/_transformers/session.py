"""A torch function behind the session protocol."""

from collections.abc import Callable, Mapping
from importlib.metadata import version
from typing import Any

import torch

from zoo_importers._transformers.loading import reference_name, running_transformers


class TransformersSession:
    """`forward` takes tensors as keyword arguments, and gives the outputs by name."""

    def __init__(self, forward: Callable[..., Mapping[str, Any]], model: Any) -> None:
        self.name, self.model = reference_name(), model
        if hasattr(model, "peft_config"):
            self.name += f" with peft {version('peft')}"
        self._forward = forward

    def run(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        with running_transformers(), torch.inference_mode():
            tensors = {name: torch.tensor(value.copy()) for name, value in inputs.items()}
            return {name: value.numpy() for name, value in self._forward(**tensors).items()}
