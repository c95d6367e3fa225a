import io

import numpy as np
import pytest
import torch
from torch import Tensor, nn

from support.torch_archives import exported, import_file, noise, scripted, traced
from zoo.plugin import ZooError

X = "x=float32[batch,4]"


class Total(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.arange(4.0))

    def forward(self, x):
        self.total.add_(x.sum(0))
        return x + self.total


class Nested(nn.Module):
    def __init__(self):
        super().__init__()
        self.inner = nn.Sequential(Total())

    def forward(self, x):
        return self.inner(x) * 2


class Counter(nn.Module):
    def __init__(self):
        super().__init__()
        self.calls = 0
        self.level = torch.ones(4)

    def forward(self, x):
        self.calls += 1
        if self.calls % 2 == 0:
            for row in range(x.size(0)):
                self.level = self.level * 0.5 + x[row]
        return x * self.calls + self.level


class Ring(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("rows", torch.zeros(2, 4))

    def forward(self, x):
        self.rows[1] = self.rows[0]
        self.rows[0].add_(x.mean(0))
        self.rows.view(-1).mul_(0.5)
        return x + self.rows.sum(0)


class Lazy(nn.Module):
    hidden: tuple[Tensor, Tensor] | None

    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.cell, self.hidden = nn.LSTMCell(4, 3), None

    def forward(self, x):
        hidden = self.cell(x, self.hidden)
        self.hidden = hidden
        return hidden[0]


class Growing(nn.Module):
    def __init__(self):
        super().__init__()
        self.seen = torch.zeros(0, 4)

    def forward(self, x):
        self.seen = torch.cat([self.seen, x])
        return self.seen.mean(0)


@pytest.mark.parametrize(
    ("make", "save", "state"),
    [
        (Nested, scripted, {"state.inner.0.total": [4]}),
        (Nested, traced, {"state.inner.0.total": [4]}),
        (Nested, exported, {"state.inner.0.total": [4]}),
        (Counter, scripted, {"state.calls": [], "state.level": [4]}),
        (Ring, scripted, {"state.rows": [2, 4]}),
        (Lazy, scripted, {"state.hidden.0": ["batch", 3], "state.hidden.1": ["batch", 3]}),
        (Growing, scripted, {"state.seen": ["state_seen_dim0", 4]}),
    ],
)
def test_feeding_the_state_back_equals_calling_the_module_again(make, save, state):
    if save is scripted:
        model = import_file(scripted(make()), X)
    else:
        # Adding zeros leaves the state as it was before tracing.
        model = import_file(save(make(), torch.zeros(2, 4)))
    assert {name: shape for name, shape in model.inputs.items() if name != "x"} == state
    module = make()
    carried = dict(np.load(io.BytesIO(model.conversion.assets["initial_state.npz"])))
    for call in range(4):
        x = noise(2, 4, seed=call)
        outputs = model.check({"x": x, **carried}, {"output": module(x)})
        carried = {name: outputs[f"next_{name}"] for name in state}


class History(nn.Module):
    history: list[Tensor]

    def __init__(self):
        super().__init__()
        self.history = []

    def forward(self, x):
        self.history.append(x)
        return torch.stack(self.history).mean(0)


class FirstInput(nn.Module):
    first: Tensor | None

    def __init__(self):
        super().__init__()
        self.first = None

    def forward(self, x):
        first = self.first
        if first is None:
            first = x
        self.first = first
        return x - first


class TwoNames(nn.Module):
    def __init__(self):
        super().__init__()
        self.written = self.read = torch.zeros(4)

    def forward(self, x):
        self.written.add_(1)
        return x + self.read


@pytest.mark.parametrize(
    ("make", "name"), [(History, "history"), (FirstInput, "first"), (TwoNames, "written")]
)
def test_state_that_no_input_can_hold_is_refused_by_name(make, name):
    with pytest.raises(ZooError, match=f"keeps state in {name}, which"):
        import_file(scripted(make()), X)


class NoBuffer(nn.Module):
    def __init__(self):
        super().__init__()
        self.total = torch.zeros(4)

    def forward(self, x):
        return self.total.add_(x) * 2


@pytest.mark.parametrize("save", [traced, exported])
def test_state_that_was_saved_as_a_constant_is_refused(save):
    with pytest.raises(ZooError) as raised:
        import_file(save(NoBuffer(), noise(4)))
    assert "make that tensor a buffer" in raised.value.hint


class Namesake(nn.Module):
    """A loaded script has attributes of its own by these names."""

    def __init__(self):
        super().__init__()
        self._c, self.code = torch.zeros(4), 0

    def forward(self, x):
        self._c, self.code = self._c + x.sum(0), self.code + 1
        return x * self._c + self.code


@pytest.mark.parametrize("prefix", ["", "0."])
def test_state_may_be_called_like_an_attribute_of_torch(prefix):
    module, x = nn.Sequential(Namesake()) if prefix else Namesake(), noise(2, 4)
    name = "input" if prefix else "x"
    model = import_file(scripted(module), f"{name}=float32[batch,4]")
    state = {f"state.{prefix}_c": torch.zeros(4), f"state.{prefix}code": 0}
    for _ in range(2):
        outputs = model.check({name: x, **state}, {"output": module(x)})
        state = {key: outputs[f"next_{key}"] for key in state}
