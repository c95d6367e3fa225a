"""torch's own layers and idioms that its exporter does not take as they are."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from support.torch_archives import exported, import_file, noise, scripted, traced
from zoo.plugin import ZooError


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


class Packed(nn.Module):
    def __init__(self, layer):
        super().__init__()
        self.layer = layer

    def forward(self, x, lengths):
        rows = nn.utils.rnn.pack_padded_sequence(x, lengths, batch_first=True, enforce_sorted=False)
        outputs, state = self.layer(rows)
        padded, _ = nn.utils.rnn.pad_packed_sequence(outputs, batch_first=True, padding_value=-2.0)
        return padded, state[0]


@pytest.mark.parametrize("script", [False, True])
@pytest.mark.parametrize("layer", [nn.LSTM, nn.GRU])
def test_packed_rows_end_at_their_lengths(layer, script):
    torch.manual_seed(0)
    module = Packed(layer(3, 4, 2, bidirectional=True)).eval()
    if script:
        model = import_file(scripted(module), "x=float32[b,t,3]", "lengths=int64[b]")
    else:
        model = import_file(traced(module, noise(3, 5, 3), torch.tensor([5, 3, 1])))
    assert model.inputs["x"][2] == 3
    x, lengths = noise(3, 8, 3), torch.tensor([2, 6, 4])
    padded, state = module(x, lengths)
    model.check({"x": x, "lengths": lengths}, {"output.0": padded, "output.1": state})


class Sized(nn.Module):
    """Operators that are given sizes, or need one."""

    def forward(self, x):
        rows, (batch, _, height, width) = x.flatten(1), x.shape
        spectrum = torch.stft(rows, 8, 2, 6, x.new_ones(6).cumsum(0), return_complex=True)
        return (
            F.affine_grid(rows[:, :6].view(-1, 2, 3), x.shape, align_corners=False),
            F.adaptive_avg_pool2d(x, (height // 2, 3)),
            F.batch_norm(x, None, None, training=True),
            x * ((width - 20) // 3 + (width - 20) % 3),
            spectrum.reshape(batch, -1, spectrum.size(-1)).abs(),
        )


def test_traced_operators_follow_the_sizes_of_their_input():
    module, x = Sized(), noise(3, 2, 7, 13)
    model = import_file(traced(module, noise(2, 2, 8, 10)))
    model.check({"x": x}, {f"output.{at}": y for at, y in enumerate(module(x))})


class Pooled(nn.Module):
    def forward(self, x):
        return F.adaptive_avg_pool2d(x, (3, 3)) * ((x.shape[3] - 20) // 3)


def test_exported_operators_follow_the_sizes_of_their_input():
    free, x = [dict.fromkeys((0, 2, 3), torch.export.Dim.AUTO)], noise(3, 2, 7, 13)
    model = import_file(exported(Pooled(), noise(2, 2, 10, 10), dynamic_shapes=free))
    model.check({"x": x}, {"output": Pooled()(x)})


class Complex(nn.Module):
    def forward(self, x):
        return torch.fft.rfft(x).abs()


def test_a_refusal_points_to_the_format_that_converts():
    x = noise(2, 8)
    with pytest.raises(ZooError, match="aten::fft_rfft") as refusal:
        import_file(traced(Complex(), x))
    assert ".pt2" in refusal.value.hint
    import_file(exported(Complex(), x)).check({"x": x}, {"output": Complex()(x)})
