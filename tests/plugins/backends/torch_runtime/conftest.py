from itertools import count

import pytest

from support.graphs import save


@pytest.fixture
def load(tmp_path):
    """A session of a model, on the CPU or on a staged device."""
    from zoo_plugins.backends.torch_runtime.devices import Cpu
    from zoo_plugins.backends.torch_runtime.session import TorchSession

    numbers = count()
    return lambda model, device=None, **options: TorchSession(
        save(model, tmp_path / f"{next(numbers)}.onnx"), device or Cpu(), **options
    )
