"""The archive's own module behind the session protocol: the reference for its graph."""

from collections.abc import Mapping
from typing import Any

import ml_dtypes
import numpy as np
import torch

from zoo.plugin import ZooError
from zoo_importers._calls.failures import cause_of
from zoo_importers._calls.runner import Runner
from zoo_importers._calls.signature import Signature
from zoo_importers._calls.trees import filled, picked


class OriginalSession:
    """Only the state that the graph declares is set before a call. Any other lives on in the
    module, and so shows as a difference on the next."""

    def __init__(self, runner: Runner, signature: Signature) -> None:
        self.name = f"torch {torch.__version__.partition('+')[0]}"
        self._runner, self._signature = runner, signature

    def run(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        signature = self._signature
        tensors = {name: _to_torch(np.asarray(value)) for name, value in inputs.items()}
        try:
            result = self._runner.run(
                filled(signature.example.arguments, tensors),
                filled(signature.state.inputs, tensors),
            )
            outputs = picked((signature.result, signature.state.outputs), result)
        except Exception as error:
            raise ZooError(cause_of(error)) from error
        return {name: to_numpy(value) for name, value in outputs.items()}


def to_numpy(value: Any) -> Any:
    if isinstance(value, list):
        return [to_numpy(item) for item in value]
    if value.dtype == torch.bfloat16:
        return value.float().numpy().astype(ml_dtypes.bfloat16)
    return value.numpy(force=True)


def _to_torch(array: Any) -> Any:
    if array.dtype == ml_dtypes.bfloat16:
        return torch.from_numpy(array.astype(np.float32)).bfloat16()
    return torch.from_numpy(array.copy())
