import shlex
from typing import NamedTuple

import numpy as np
import pytest
import torch
from torch import Tensor, nn

from support.torch_archives import import_file, noise, scripted
from zoo.plugin import UsageError, ValueRange, ZooError

X = "x=float32[batch,4]"


class Branching(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(4, 4)

    def forward(self, x, steps: int):
        x = self.layer(x) if x.sum() > 0 else -x
        for _ in range(steps):
            x = torch.tanh(x) + 1
        return x


def test_if_and_loop_survive():
    module = Branching()
    model = import_file(scripted(module), X)
    assert {"If", "Loop"} <= model.operators
    assert model.inputs == {"x": ["batch", 4], "steps": []}
    for x, steps in [(noise(3, 4).abs(), 0), (-noise(1, 4).abs(), 5)]:
        model.check({"x": x, "steps": steps}, {"output": module(x, steps)})


def test_the_suggested_input_is_the_one_that_works():
    path = scripted(nn.Sequential(nn.Conv2d(5, 2, 3), nn.ReLU()))
    with pytest.raises(ZooError, match="does not record the shapes") as raised:
        import_file(path)
    flag = shlex.split(raised.value.hint.partition(", with")[0])[2]
    assert import_file(path, flag).inputs == {"input": ["batch", 5, "height", "width"]}


def test_wrong_declarations_are_explained():
    path = scripted(Branching())
    with pytest.raises(UsageError, match="no input called y") as raised:
        import_file(path, "y=float32[1,4]")
    assert raised.value.hint == "its inputs are x, steps"
    with pytest.raises(UsageError, match="steps is a plain number"):
        import_file(path, X, "steps=int64[3]")
    with pytest.raises(ZooError, match=r"does not run on x=float32\[1,5\].*cannot be multiplied"):
        import_file(path, "x=float32[1,5]")
    with pytest.raises(ZooError, match=r"has over [\d,]+ values"):
        import_file(path, "x=float32[100000000000,4]")


class Options(nn.Module):
    def forward(self, x, bias: Tensor | None = None, scale: float = 2.0, mode: str = "plain"):
        if bias is not None:
            x = x + bias
        return x * scale if mode == "plain" else x


def test_optional_arguments_are_inputs_only_when_declared():
    path, x, bias = scripted(Options()), noise(2, 4), noise(4)
    import_file(path, X).check({"x": x}, {"output": x * 2})
    model = import_file(path, X, "bias=float32[4]", "scale=float32[]")
    model.check({"x": x, "bias": bias, "scale": np.float32(3)}, {"output": (x + bias) * 3})


class Pair(NamedTuple):
    left: Tensor
    right: Tensor


class Containers(nn.Module):
    def forward(self, pair: Pair, extra: dict[str, Tensor], rest: list[Tensor]):
        total = pair.left + extra["shift"]
        for item in rest:
            total = total * item
        found: dict[str, Tensor] = {}
        for key, value in extra.items():
            found[key] = value * 2
        return Pair(total, pair.right), found, [total + 1, total], total.size(0)


def test_containers_become_named_inputs_and_outputs():
    names = ["pair.left", "pair.right", "extra.shift", "rest.0", "rest.1", "rest.2"]
    model = import_file(scripted(Containers()), *(f"{name}=float32[n]" for name in names))
    left, right, shift, *rest = tensors = [noise(5, seed=seed) for seed in range(6)]
    total = (left + shift) * rest[0] * rest[1] * rest[2]
    expected = {
        "output.0.left": total,
        "output.0.right": right,
        "output.1.shift": shift * 2,
        "output.2.0": total + 1,
        "output.2.1": total,
        "output.3": 5,
    }
    assert (list(model.inputs), model.outputs) == (names, list(expected))
    model.check(dict(zip(names, tensors, strict=True)), expected)


class Rows(nn.Module):
    def forward(self, x):
        return [x[row] * 2 for row in range(x.size(0))]


def test_a_list_of_varying_length_is_a_sequence():
    x = noise(5, 4)
    import_file(scripted(Rows()), X).check({"x": x}, {"output": x * 2})


class Conversions(nn.Module):
    def forward(self, x):
        half = int(x.size(0) / 2)
        return x * half + (0.0 if not bool(x.size(0) - 1) else float(int(x.max() * 3)))


def test_conversions_between_numbers_keep_their_meaning():
    model = import_file(scripted(Conversions()), X)
    for x in (noise(1, 4), noise(5, 4)):
        model.check({"x": x}, {"output": Conversions()(x)})


class Picky(nn.Module):
    def forward(self, x, rate: int):
        if rate not in [8000, 16000]:
            raise ValueError("unknown rate")
        return x if rate == 16000 else -x


def test_the_graph_fails_where_the_module_raises():
    model, x = import_file(scripted(Picky()), X), noise(2, 4)
    assert model.graph.values["rate"] == ValueRange(16000, 16000)
    model.check({"x": x, "rate": 8000}, {"output": -x})
    with pytest.raises(Exception, match="forward raises an exception"):
        model.run({"x": x, "rate": 44100})


def test_a_module_in_training_mode_is_imported_for_inference():
    module = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4), nn.Dropout(0.5))
    module(noise(8, 4))
    model, x = import_file(scripted(module), "input=float32[batch,4]"), noise(3, 4)
    model.check({"input": x}, {"output": module.eval()(x)})


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding, self.lstm = nn.Embedding(17, 4), nn.LSTM(4, 3, batch_first=True)
        self.first = nn.Parameter(noise(1, 1, 4))

    def forward(self, ids):
        parts = [self.first.expand(ids.size(0), 1, 4), self.embedding(ids)]
        return self.lstm(torch.cat(parts, 1))[0].relu_()


def test_indices_stay_inside_their_table_and_weights_are_no_state():
    module, ids = Recurrent(), torch.tensor([[0, 16, 3, 4, 5]] * 3)
    model = import_file(scripted(module), "ids=int64[batch,sequence]")
    assert model.graph.values == {"ids": ValueRange(0, 16)}
    model.check({"ids": ids}, {"output": module(ids)})


class Noisy(nn.Module):
    def forward(self, x):
        return x + torch.randn_like(x)


def test_a_random_module_is_no_reference():
    with pytest.raises(ZooError, match="draws random numbers"):
        import_file(scripted(Noisy()), X)


class Unexportable(nn.Module):
    def forward(self, x):
        return torch.special.bessel_j0(x)


def test_an_operator_that_onnx_lacks_is_named():
    with pytest.raises(ZooError, match="aten::special_bessel_j0"):
        import_file(scripted(Unexportable()), X)
