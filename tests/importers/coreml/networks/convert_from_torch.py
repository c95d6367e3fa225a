"""Writes torch modules to a folder as neural networks, each with inputs and torch's answer."""

import sys
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn

# coremltools would import it, slowly, and needs nothing from it.
sys.modules["transformers"] = None
import coremltools as ct  # noqa: E402
from coremltools.converters.mil.frontend.torch import ops  # noqa: E402

WIDTH, HEADS = 8, 2


class Bert(nn.Module):
    def __init__(self):
        super().__init__()
        self.words, self.places, self.kinds = (nn.Embedding(n, WIDTH) for n in (20, 16, 2))
        self.norms = nn.ModuleList(nn.LayerNorm(WIDTH, 1e-12) for _ in range(3))
        self.dense = nn.ModuleList(nn.Linear(WIDTH, WIDTH) for _ in range(7))
        self.register_buffer("positions", torch.arange(16)[None])

    def forward(self, ids, mask):
        x = self.words(ids) + self.places(self.positions[:, : ids.size(1)])
        x = self.norms[0](x + self.kinds(torch.zeros_like(ids)))
        shape = (x.size(0), x.size(1), HEADS, WIDTH // HEADS)
        q, k, v = (dense(x).view(shape).transpose(1, 2) for dense in self.dense[:3])
        hidden = 1.0 - mask[:, None, None, :].expand(-1, 1, ids.size(1), -1).float()
        hidden = hidden.masked_fill(hidden.bool(), torch.finfo(torch.float32).min)
        attended = F.scaled_dot_product_attention(q, k, v, hidden)
        x = self.norms[1](x + self.dense[3](attended.transpose(1, 2).reshape(x.shape)))
        x = self.norms[2](x + self.dense[5](F.gelu(self.dense[4](x))))
        return x + self.dense[6](x[:, 0]).tanh()[:, None]


class Reader(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm = nn.LSTM(3, 4, bidirectional=True, batch_first=True)

    def forward(self, x):
        return self.lstm(x)[0]


class OnlyElement(int):
    def __new__(cls, array):
        return int(np.asarray(array).item())


# coremltools 9.0 calls int() on arrays of one element, which numpy 2.4 refuses.
cast = ops._cast
ops._cast = lambda context, node, to, name: cast(
    context, node, OnlyElement if to is int else to, name
)


def save(name, module, inputs, shape=None, others=None):
    traced = torch.jit.trace(module.eval(), tuple(inputs.values()))
    types = [
        ct.TensorType(key, shape or x.shape, dtype=x.numpy().dtype.type)
        for key, x in inputs.items()
    ]
    model = ct.convert(traced, inputs=types, convert_to="neuralnetwork", skip_model_load=True)
    path, inputs = Path(sys.argv[1], name), others or inputs
    model.save(f"{path}.mlmodel")
    np.savez(path, expected=module(*inputs.values()).detach(), **inputs)


def text(rows, length):
    mask = torch.arange(length) < torch.randint(2, length, (rows, 1))
    return {"ids": torch.randint(20, (rows, length)).int(), "mask": mask.int()}


torch.manual_seed(0)
save("bert", Bert(), text(1, 6))
save("flexible_bert", Bert(), text(1, 6), (ct.RangeDim(1, 4), ct.RangeDim(1, 16)), text(3, 9))
save("reader", Reader(), {"x": torch.randn(2, 5, 3)})
pictures = nn.Sequential(
    *(nn.Conv2d(3, 8, 3, 2, 1), nn.ReLU6(), nn.MaxPool2d(3, 2, ceil_mode=True), nn.GroupNorm(2, 8)),
    *(nn.ConvTranspose2d(8, 4, 3, 2, 1, 1), nn.Hardswish(), nn.ReflectionPad2d(1)),
    *(nn.Upsample(scale_factor=2, mode="bilinear"), nn.AdaptiveAvgPool2d(1), nn.Flatten()),
    nn.Linear(4, 3),
)
save("pictures", pictures, {"x": torch.randn(1, 3, 16, 16)})
