"""The graph of a module is the module's own at every size that it records."""

from itertools import product

import numpy as np
import onnx_ir as ir
import onnxruntime
import pytest
import torch
from torch import nn
from torch.nn import functional as F

from support.torch_archives import noise
from zoo.plugin import DimRange, ValueRange, ZooError
from zoo_importers.module.calling import by_name
from zoo_importers.module.conversion import ModuleProgram


class Function(nn.Module):
    def __init__(self, function, *layers):
        super().__init__()
        self.function, self.layers = function, nn.ModuleList(layers)

    def forward(self, x):
        return self.function(x, *self.layers)


class Converted:
    def __init__(self, module, *example, **keywords):
        self.module = module
        arguments, by_place = by_name(module, keywords or example)
        self.graph = ModuleProgram(module, "net", (), arguments, by_place).convert().graphs["model"]
        self.runtime = onnxruntime.InferenceSession(
            ir.to_proto(self.graph.model).SerializeToString()
        )
        self.inputs = {value.name: value.shape for value in self.runtime.get_inputs()}
        self.operators = {node.op_type for node in self.graph.model.graph.all_nodes()}

    def run(self, *tensors):
        return self.runtime.run(
            None, {n: t.numpy() for n, t in zip(self.inputs, tensors, strict=True)}
        )

    def agrees(self, *tensors):
        with torch.no_grad():
            expected = self.module(*tensors).numpy()
        np.testing.assert_allclose(self.run(*tensors)[0], expected, 1e-4, 1e-5, strict=True)


def unet(resizes):
    def forward(x, first, *ups):
        skips = [x := first(x)]
        for _ in ups:
            skips.append(x := F.max_pool2d(x, 2))
        for layer, skip in zip(ups, skips[-2::-1], strict=True):
            up = layer(x)
            if resizes and up.shape != skip.shape:
                up = F.interpolate(up, size=skip.shape[2:], mode="bilinear")
            x = torch.cat([up[:, :1], skip[:, 1:]], 1)
        return x

    return Function(forward, nn.Conv2d(3, 2, 1), *(nn.ConvTranspose2d(2, 2, 2, 2) for _ in "12"))


def test_a_unet_that_resizes_where_it_must_is_right_at_every_size():
    net = Converted(unet(resizes=True), noise(1, 3, 16, 16))
    assert net.graph.dims == {"batch": DimRange(1), "height": DimRange(4), "width": DimRange(4)}
    assert "If" not in net.operators
    for batch, height, width in product((1, 2), range(4, 14), range(4, 14)):
        net.agrees(noise(batch, 3, height, width))


def test_a_unet_that_does_not_resize_takes_multiples():
    net = Converted(unet(resizes=False), noise(1, 3, 8, 8))
    assert net.graph.dims["height"] == net.graph.dims["width"] == DimRange(4, step=4)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x.sin() if x.shape[1] > 20 else x.cos(),
        lambda x: x + 1 if x.shape[0] == 1 and x.shape[1] == 13 else x * 2,
        lambda x: x.sum(0) if x.shape[0] * x.shape[1] % 3 else x.sum(1),
        # Where the sizes are odd it does the same, until far beyond the example.
        lambda x: x if x.shape[1] % 2 == 0 else (x if x.shape[1] < 3000 else -x),
        lambda x: x[:, : int(x.shape[1] * 0.5) + 1] / float(x.shape[0]),
        lambda x: x + torch.ones(1, dtype=int) if type(x.ndim) is int else x,
        lambda x: x.view(len(x), -1).squeeze(),
    ],
)
def test_a_branch_on_sizes_is_in_the_graph(function):
    net = Converted(Function(function), noise(2, 8))
    assert list(net.graph.dims.values()) == [DimRange(1)] * 2
    for shape in product((1, 2, 3), (*range(1, 24), 2999, 3000, 3001)):
        net.agrees(noise(*shape))


def test_a_branch_that_changes_nothing_in_the_example_is_kept():
    net = Converted(Function(lambda x: x.clamp(max=50) if len(x) > 4 else x + 0), torch.zeros(2))
    net.agrees(torch.full((4,), 99.0))
    net.agrees(torch.full((5,), 99.0))


def test_the_branches_share_their_weights():
    def function(x, layer):
        return layer(x).sin() if len(x) > 4 else layer(x.cos())

    net = Converted(Function(function, nn.Linear(40, 50)), noise(2, 40))
    assert (
        sum(value.const_value.size == 2000 for value in net.graph.model.graph.initializers.values())
        == 1
    )
    net.agrees(noise(4, 40))
    net.agrees(noise(5, 40))


def test_tables_bound_the_length_and_the_ids():
    def function(x, words, places):
        return words(x) + places(torch.arange(x.shape[1]))

    module = Function(function, nn.Embedding(11, 4), nn.Embedding(50, 4))
    net = Converted(module, torch.tensor([[1, 2, 3]]))
    assert net.graph.dims["sequence"] == DimRange(1, 50)
    assert net.graph.values["x"] == ValueRange(0, 10)


def test_a_size_that_is_looped_over_is_fixed():
    net = Converted(Function(lambda x: sum(x[:, t] * t for t in range(x.shape[1]))), noise(1, 5, 2))
    assert net.graph.dims["sequence"] == DimRange(5, 5)
    net.agrees(noise(3, 5, 2))


@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU])
def test_recurrent_layers_take_any_length(kind):
    layer = kind(3, 4, num_layers=2, batch_first=True, bidirectional=True)
    net = Converted(Function(lambda x, layer: layer(x)[0][:, -1], layer), noise(1, 5, 3))
    assert list(net.graph.dims.values()) == [DimRange(1)] * 2
    net.agrees(noise(3, 17, 3))


def test_torchs_transformer_shares_sizes_between_its_inputs():
    class Encoder(nn.Module):
        def __init__(self):
            super().__init__()
            self.layer = nn.TransformerEncoderLayer(8, 2, 8, batch_first=True)

        def forward(self, x, padding):
            return self.layer(x, src_key_padding_mask=padding)

    net = Converted(Encoder(), noise(1, 5, 8), torch.arange(5)[None] > 3)
    assert net.inputs == {"x": ["batch", "sequence", 8], "padding": ["batch", "sequence"]}
    net.agrees(noise(3, 9, 8), torch.zeros(3, 9).bool())
    net.agrees(noise(1, 1, 8), torch.zeros(1, 1).bool())


def test_sizes_that_are_equal_in_the_example_part_unless_one_is_a_masks():
    class Lenient(nn.Module):
        def forward(self, source, target, mask):
            mask = F.pad(mask, (0, source.shape[1]))[:, : source.shape[1]]
            return target + (source * mask).sum(1, keepdim=True)

    net = Converted(Lenient(), noise(1, 4), noise(1, 4), torch.ones(1, 4))
    assert net.inputs["source"] == net.inputs["mask"] != net.inputs["target"]
    net.agrees(noise(2, 3), noise(2, 7), torch.ones(2, 3))


def test_a_branch_on_values_is_refused_with_its_line():
    with pytest.raises(ZooError, match=r"depends on the values in a tensor \(test_sizes.py, line"):
        Converted(Function(lambda x: x if x.sum() > 0 else -x), noise(2, 3))


def test_torch_cond_is_kept():
    net = Converted(
        Function(lambda x: torch.cond(x.sum() > 0, torch.sin, torch.cos, (x,))), noise(2, 3)
    )
    net.agrees(torch.ones(3, 3))
    net.agrees(-torch.ones(3, 3))


class Remembering(nn.Module):
    def __init__(self, uses):
        super().__init__()
        self.register_buffer("total", torch.zeros(()))
        self.uses, self.calls = uses, 0

    def forward(self, x):
        self.total += x.sum()
        self.calls += 1
        return x + (getattr(self, self.uses) if self.uses else 1)


def test_a_buffer_that_bears_on_the_result_becomes_state():
    net = Converted(Remembering("total"), noise(3))
    result, state = net.run(torch.ones(2), torch.tensor(5.0))
    assert (result.tolist(), state.tolist()) == ([8, 8], 7)


def test_a_buffer_that_is_only_written_is_left_out():
    net = Converted(Remembering(None), noise(3))
    assert list(net.inputs) == ["x"]
    assert [one.tolist() for one in net.run(torch.ones(2))] == [[2, 2]]


def test_memory_outside_buffers_is_refused():
    with pytest.raises(ZooError, match="another result each time"):
        Converted(Remembering("calls"), noise(3))


def test_a_transformer_takes_a_causal_mask_without_its_hint():
    def forward(x, layers):
        return layers(x, x, tgt_mask=nn.Transformer.generate_square_subsequent_mask(x.size(1)))

    layers = nn.Transformer(4, 2, 1, 1, 4, batch_first=True)
    Converted(Function(forward, layers), noise(2, 5, 4)).agrees(noise(3, 9, 4))
