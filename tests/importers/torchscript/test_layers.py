"""torch's own layers and idioms that its exporter does not take as they are."""

import pytest
import torch
from torch import nn

from support.torch_archives import import_file, noise, scripted, traced


class Cells(nn.Module):
    def __init__(self):
        super().__init__()
        self.gru, self.tanh = nn.GRUCell(4, 3), nn.RNNCell(3, 3)
        self.relu = nn.RNNCell(3, 3, bias=False, nonlinearity="relu")

    def forward(self, x):
        hidden = torch.zeros(x.size(0), 3)
        for step in range(x.size(1)):
            hidden = self.gru(x[:, step], hidden)
        return self.relu(self.tanh(hidden, hidden), hidden)


class EarlyReturn(nn.Module):
    def forward(self, x):
        with torch.no_grad():
            for row in range(x.size(0)):
                if x[row].sum() > 0:
                    return x[row].mean()
        return x.max()


class Resize(nn.Module):
    def forward(self, x):
        return nn.functional.interpolate(x, scale_factor=2.0, mode="linear")


class Reset(nn.Module):
    def forward(self, x):
        kept = torch.zeros(0) if x.size(0) == 1 else x
        return x + len(kept)


@pytest.mark.parametrize("make", [Cells, EarlyReturn, Resize, Reset])
def test_a_script_gives_what_the_module_gives(make):
    module = make()
    model = import_file(scripted(module), "x=float32[batch,length,4]")
    for x in (noise(3, 5, 4), -noise(1, 2, 4).abs()):
        model.check({"x": x}, {"output": module(x)})


class Encoder(nn.Module):
    def __init__(self, **options):
        super().__init__()
        self.layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True, **options)

    def forward(self, x, padding_mask):
        return self.layer(x, src_key_padding_mask=padding_mask)


@pytest.mark.parametrize(
    ("fast_path", "options"),
    [(False, {}), (True, {}), (True, {"norm_first": True, "activation": "gelu"})],
)
def test_a_traced_transformer_layer(fast_path, options):
    module = Encoder(**options).eval()
    with torch.set_grad_enabled(not fast_path):
        model = import_file(traced(module, noise(2, 5, 8), torch.zeros(2, 5).bool()))
    x, mask = noise(3, 7, 8), torch.arange(7) >= torch.tensor([[7], [2], [4]])
    model.check({"x": x, "padding_mask": mask}, {"output": module(x, mask)})


def test_the_sizes_of_a_traced_lstm_are_found_without_harm():
    module = nn.LSTM(5, 7, batch_first=True)
    model = import_file(traced(module, noise(1, 6, 5), (noise(1, 1, 7), noise(1, 1, 7))))
    hidden = [1, "batch", 7]
    assert list(model.inputs.values()) == [["batch", "sequence", 5], hidden, hidden]
    x, h, c = noise(3, 2, 5), noise(1, 3, 7), noise(1, 3, 7, seed=1)
    inputs = dict(zip(model.inputs, (x, h, c), strict=True))
    model.check(inputs, {"output.0": module(x, (h, c))[0]})
