import pytest
import torch
from torch import nn
from torch.export import Dim

from support.torch_archives import edit_members, exported, import_file, noise
from zoo.plugin import DimRange, UsageError, ValueRange, ZooError


class Tagger(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(11, 4)

    def forward(self, ids, extra, *, scale, flag):
        x = self.embedding(ids) + extra["bias"] + torch.arange(4, device=ids.device)
        x = torch.cond(x.sum() > 0, torch.sin, torch.cos, (x,))
        return {"logits": x * scale if flag else x, "ids": ids}


@pytest.fixture(scope="module")
def tagger(tmp_path_factory):
    module = Tagger()
    ids = {0: Dim("batch"), 1: Dim("length", min=3, max=20)}
    path = exported(
        module,
        torch.ones(2, 5).long(),
        {"bias": noise(4)},
        kwargs={"scale": noise(1), "flag": True},
        dynamic_shapes={"ids": ids, "extra": {"bias": None}, "scale": None, "flag": None},
        path=tmp_path_factory.mktemp("tagger") / "model.pt2",
    )

    def on_gpu(name, content):
        if name.endswith(".json"):
            return content.replace(b'"type": "cpu", "index": null', b'"type": "cuda", "index": 0')
        return content

    before = path.read_bytes()
    edit_members(path, on_gpu)
    assert b'"cuda"' in path.read_bytes() and b'"cuda"' not in before
    return module, path


def test_a_program_from_a_gpu_keeps_its_ranges_names_and_branches(tagger):
    module, path = tagger
    model = import_file(path)
    assert model.inputs == {"ids": ["batch", "sequence"], "extra.bias": [4], "scale": [1]}
    assert model.graph.dims == {"batch": DimRange(1), "sequence": DimRange(3, 20)}
    assert model.graph.values == {"ids": ValueRange(0, 10)}
    ids, scale = torch.arange(7)[None], noise(1)
    for bias in (torch.full([4], -9.0), torch.full([4], 9.0)):
        logits = module(ids, {"bias": bias}, scale=scale, flag=True)["logits"]
        inputs = {"ids": ids, "extra.bias": bias, "scale": scale}
        model.check(inputs, {"output.logits": logits, "output.ids": ids})


def test_a_fixed_size_cannot_be_declared_free(tagger):
    with pytest.raises(UsageError, match=r"scale is float32\[1\]"):
        import_file(tagger[1], "scale=float32[n]")


def test_a_program_of_training_is_refused():
    with pytest.raises(ZooError, match="recorded in training mode"):
        import_file(exported(nn.Dropout(0.5), noise(2, 4)))
