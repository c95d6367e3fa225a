"""Recurrent layers take any length, packed or not."""

import numpy as np
import onnx_ir as ir
import onnxruntime
import pytest
import torch
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence

from zoo.plugin import DimRange
from zoo_importers.module.calling import by_name
from zoo_importers.module.conversion import ModuleProgram


class Tagger(nn.Module):
    def __init__(self, layer, packs):
        super().__init__()
        self.layer, self.packs = layer, packs

    def forward(self, x, lengths):
        if not self.packs:
            output, state = self.layer(x)
            return output, state * lengths[:, None]
        output, state = self.layer(
            pack_padded_sequence(x, lengths.cpu(), True, self.packs == "sorted")
        )
        output, _ = nn.utils.rnn.pad_packed_sequence(output, True, -1.0)
        return output, state[1] if isinstance(state, tuple) else state


@pytest.mark.parametrize(
    ("layer", "packs"),
    [
        (lambda: nn.LSTM(3, 4, 2, bidirectional=True), "unsorted"),
        (lambda: nn.GRU(3, 4, bias=False), "sorted"),
        (lambda: nn.RNN(3, 4, 2, "relu", batch_first=True, bidirectional=True), None),
        (lambda: nn.GRU(3, 4, batch_first=True), None),
    ],
    ids=["packed LSTM", "packed GRU", "RNN", "GRU"],
)
def test_a_recurrent_layer_takes_any_length(layer, packs):
    torch.manual_seed(0)
    module = Tagger(layer(), packs)
    arguments, by_place = by_name(module, (torch.randn(2, 7, 3), torch.tensor([7, 4])))
    graph = ModuleProgram(module, "net", (), arguments, by_place).convert().graphs["model"]
    assert list(graph.dims.values()) == [DimRange(), DimRange()]
    assert graph.model.graph.outputs[0].shape[1] != 7
    runtime = onnxruntime.InferenceSession(ir.to_proto(graph.model).SerializeToString())
    for size, lengths in ((1, [1]), (13, [11, 5, 1] if packs == "sorted" else [5, 11, 1])):
        x, lengths = torch.randn(len(lengths), size, 3), torch.tensor(lengths)
        found = runtime.run(None, {"x": x.numpy(), "lengths": lengths.numpy()})
        for ours, theirs in zip(found, module(x, lengths), strict=True):
            np.testing.assert_allclose(ours, theirs.detach().numpy(), 1e-4, 1e-5, strict=True)


def test_a_sequence_needs_no_batch():
    module = nn.LSTM(3, 4, batch_first=True)
    arguments, by_place = by_name(module, torch.randn(7, 3))
    graph = ModuleProgram(module, "net", (), arguments, by_place).convert().graphs["model"]
    runtime = onnxruntime.InferenceSession(ir.to_proto(graph.model).SerializeToString())
    output, states = module(x := torch.randn(9, 3))
    for ours, theirs in zip(
        runtime.run(None, {"input": x.numpy()}), (output, *states), strict=True
    ):
        np.testing.assert_allclose(ours, theirs.detach().numpy(), 1e-4, 1e-5, strict=True)
