import pytest
import torch
import transformers
from torch import nn

from support.torch_archives import edit_members, import_file, noise, traced
from zoo.plugin import ValueRange, ZooError


class Call(nn.Module):
    def __init__(self, function, layer=None):
        super().__init__()
        self.function, self.layer = function, layer

    def forward(self, x):
        return self.function(x) if self.layer is None else self.function(self.layer, x)


def test_shapes_come_from_the_archive():
    module = nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.AdaptiveAvgPool2d(1)).eval()
    path, x = traced(module, noise(1, 3, 16, 16)), noise(2, 3, 9, 20)
    model = import_file(path)
    assert model.inputs == {"input": ["batch", 3, "height", "width"]}
    assert model.graph.traced_at == {"batch": 1, "height": 16, "width": 16}
    model.check({"input": x}, {"output": module(x)})
    assert import_file(path, "input=float32[n,3,8,8]").inputs == {"input": ["n", 3, 8, 8]}


@pytest.mark.parametrize(
    ("function", "shape"),
    [
        (lambda x: x.view(int(x.shape[0]), -1), [2, "sequence", "x_dim2"]),
        (lambda x: sum(x[:, at] for at in range(int(x.shape[1]))), ["batch", 6, "x_dim2"]),
        (lambda x: x.view(x.shape[0], x.shape[1] * x.shape[2]), ["batch", "sequence", "x_dim2"]),
    ],
)
def test_a_size_that_tracing_baked_in_is_fixed(function, shape):
    assert import_file(traced(Call(function), noise(2, 6, 4))).inputs == {"x": shape}


def test_containers_are_read_from_the_archive():
    module = Call(lambda x: {"sum": x[0]["a"] + x[1][0], "twice": x[1][1] * 2})
    model = import_file(traced(module, ({"a": noise(2, 3)}, [noise(2, 3), noise(7)])))
    a, b, c = (noise(5, 3), noise(5, 3, seed=1), noise(2))
    model.check({"x.0.a": a, "x.1.0": b, "x.1.1": c}, {"sum": a + b, "twice": c * 2})


class Bert(nn.Module):
    def __init__(self):
        super().__init__()
        sizes = {"hidden_size": 16, "intermediate_size": 32, "num_attention_heads": 2}
        config = transformers.BertConfig(vocab_size=50, num_hidden_layers=1, **sizes)
        self.bert = transformers.BertModel(config)

    def forward(self, input_ids, attention_mask):
        return dict(self.bert(input_ids, attention_mask))


def test_a_traced_bert_holds_at_other_shapes_and_with_padding():
    torch.manual_seed(0)
    module = Bert().eval()
    model = import_file(traced(module, torch.randint(50, (1, 8)), torch.ones(1, 8).long()))
    assert model.inputs == {name: ["batch", "sequence"] for name in ("input_ids", "attention_mask")}
    assert model.graph.values["input_ids"] == ValueRange(0, 49)
    mask = (torch.arange(13) < torch.tensor([[13], [4], [9]])).long()
    inputs = {"input_ids": torch.randint(50, (3, 13)), "attention_mask": mask}
    model.check(inputs, module(**inputs))


@pytest.mark.skipif(torch.cuda.is_available(), reason="it needs a machine without a GPU")
def test_an_archive_from_a_gpu_loads():
    module = Call(lambda layer, x: layer(x.to("cpu")) + torch.arange(3), nn.Linear(4, 3))
    path, x = traced(module, noise(2, 4)), noise(5, 4)

    def on_gpu(name, content):
        if name.endswith(".py"):
            return content.replace(b'torch.device("cpu")', b'torch.device("cuda:0")')
        return content.replace(b"X\x03\0\0\0cpu", b"X\x06\0\0\0cuda:0")

    edit_members(path, on_gpu)
    with pytest.raises(Exception, match=r"(?i)cuda|nvidia"):
        torch.jit.load(path, map_location="cpu")(x)
    import_file(path).check({"x": x}, {"output": module(x)})


def test_a_flipped_bit_in_a_weight_is_found():
    layer = nn.Linear(4, 2)
    path = traced(layer, noise(1, 4))
    content = bytearray(path.read_bytes())
    content[content.index(layer.weight.detach().numpy().tobytes())] ^= 1
    path.write_bytes(content)
    with pytest.raises(ZooError, match="truncated or damaged"):
        import_file(path)


@pytest.mark.parametrize("layer", [nn.Dropout(0.5), nn.BatchNorm1d(4)])
def test_a_trace_of_training_is_refused(layer):
    with pytest.raises(ZooError, match="recorded in training mode"):
        import_file(traced(layer, noise(3, 4)))
