"""What the torch backends need of a GPU, staged on the CPU."""

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from zoo_plugins.backends.torch_runtime.devices import Cpu
from zoo_plugins.backends.torch_runtime.tensors import to_tensor


class Recorder(Cpu):
    """Like a CUDA graph, a replay runs the recorded calls on the recorded memory, and no Python."""

    records = True

    def __init__(self):
        self.recordings = 0

    def record(self, work):
        self.recordings += 1
        with _Tape() as tape:
            results = work()
        return tape.replay, results


class _Tape(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self._calls = []

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **(kwargs or {}))
        self._calls.append((function, args, kwargs or {}, result))
        return result

    def replay(self):
        for function, args, kwargs, recorded in self._calls:
            pairs = zip(tree_leaves(recorded), tree_leaves(function(*args, **kwargs)), strict=True)
            for old, new in pairs:
                if torch.is_tensor(old) and old.data_ptr() != new.data_ptr():
                    old.copy_(new)


class Dataless(Cpu):
    """torch's meta device. Its tensors have no values, so waiting for one is an error."""

    name = "a device without data"
    target = torch.device("meta")

    def upload(self, source, into=None):
        return source.to(self.target)

    def download(self, tensors):
        return list(tensors)


class HostWatch(TorchDispatchMode):
    """Lists the calls that touch a tensor on the host, which a CUDA graph could not record."""

    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **(kwargs or {}))
        leaves = tree_leaves((args, kwargs, result))
        if any(torch.is_tensor(leaf) and leaf.device.type == "cpu" for leaf in leaves):
            self.calls.append(str(function))
        return result


def host_calls(session, feed):
    """Of a session on `Dataless`: what a recording would hold that is no work on the device."""
    with torch.inference_mode():
        inputs = [to_tensor(array).to("meta") for array in feed.values()]
        _, run = session.module.specialize(inputs)
        with HostWatch() as watch:
            run(inputs)
    return watch.calls
