"""Modules on their whole way into the store."""

import random
import threading
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import save_file
from torch import nn

import zoo
from support.torch_archives import noise
from zoo_importers.module.capture import capture, restored


def awkward_module():
    @dataclass
    class Result:
        scores: torch.Tensor
        extra: dict

    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.old = nn.utils.weight_norm(nn.Conv1d(2, 4, 1))
            self.new = nn.utils.parametrizations.weight_norm(nn.Conv1d(4, 4, 1))
            self.rest = torch.compile(
                nn.Sequential(nn.BatchNorm1d(4), nn.Dropout()), backend="eager"
            )
            self.register_buffer("calls", torch.zeros(()))
            self.lock, self.batches, self.seen = threading.Lock(), (n for n in "ab"), []

        def forward(self, x, mask, *, scale=1.0):
            with self.lock:
                self.calls += 1
                self.seen.append(
                    random.random() + torch.rand(()).item()
                    if not torch.compiler.is_exporting()
                    else 0
                )
            y = self.rest(self.new(self.old(x))) * mask[:, None] * scale
            return Result(y.unflatten(2, (-1, 4)).sum(3), {"pair": (y.mean(), None)})

    net = Net()
    net.new.register_forward_hook(lambda _, __, output: output + 1)
    net.old.eval()
    net.old.bias.grad = torch.ones(4)
    return nn.DataParallel(net)


def everything_in(module):
    tensors = [*module.parameters(), *module.buffers()]
    return (
        [
            (type(one), one.training, list(vars(one)), len(one._forward_hooks))
            for one in module.modules()
        ],
        [(id(one), one.tolist(), id(one.grad), one.requires_grad) for one in tensors],
        (torch.get_rng_state().tolist(), random.getstate(), list(module.module.seen)),
    )


@pytest.mark.filterwarnings("ignore")
def test_a_live_module_is_proved_and_left_as_found(tmp_path):
    module, store = awkward_module(), zoo.Zoo()
    before = everything_in(module)
    example = {"x": noise(1, 2, 8), "mask": torch.ones(1, 8), "scale": 3.0}
    model = store.import_model(module, name="net", example=example)
    assert everything_in(module) == before
    assert (model.name, model.verification.status) == ("net", "verified")
    assert [one.name for one in model.graphs[0].outputs] == ["scores", "extra.pair.0"]

    x, mask = noise(3, 2, 20), noise(3, 20, seed=1)
    with torch.compiler.set_stance("force_eager"):
        expected = module.eval()(x, mask, scale=3.0).scores.detach()
    with store.session("net") as session:
        found = session.run({"x": x.numpy(), "mask": mask.numpy()})
        np.testing.assert_allclose(found["scores"], expected, atol=1e-4)
        with pytest.raises(zoo.ZooError, match="is 7 in x, and the model takes a multiple of 4"):
            session.run({"x": x[..., :7].numpy(), "mask": mask[:, :7].numpy()})
    assert store.verify("net").verification.status == "verified"
    store.export("net", tmp_path / "out")
    assert (tmp_path / "out/model.onnx").is_file()


def test_sizes_that_are_tied_together_are_refused_by_name():
    class Tail(nn.Module):
        def forward(self, queries, keys):
            assert len(queries) <= len(keys)
            return queries + keys[-len(queries) :]

    store, inputs = zoo.Zoo(), ["queries=float32[q]", "keys=float32[k]"]
    model = store.import_model(Tail(), example=(noise(3), noise(5)), inputs=inputs)
    ones = np.ones(9, np.float32)
    with store.session(model) as session:
        assert session.run({"queries": ones[:8], "keys": ones})["output"].tolist() == [2] * 8
        with pytest.raises(zoo.ZooError, match="q is 9, k is 8, and the model needs q <= k"):
            session.run({"queries": ones, "keys": ones[:8]})


def test_a_copy_that_answers_otherwise_is_refused(tmp_path):
    with nn.modules.module.register_module_forward_hook(lambda _, __, output: output + 1):
        path = capture(nn.Linear(2, 2), noise(1, 2), tmp_path / "file")
    with pytest.raises(zoo.ZooError, match="a copy of Linear answers the example otherwise"):
        restored(path, ())


NETS = """
from pathlib import Path
from safetensors.torch import load_file
from torch import nn
from blocks import Scale

def build():
    net = nn.Sequential(nn.Linear(2, 1, bias=False), Scale())
    net.load_state_dict(load_file(Path(__file__).parent / "../weights.safetensors"))
    return net

def other():
    return build()[:1]
"""
BLOCKS = """
from torch import nn

class Scale(nn.Module):
    def forward(self, x):
        return x * 10
"""


def test_a_file_is_followed_with_all_that_it_reads(tmp_path):
    (code := tmp_path / "code").mkdir()
    (code / "nets.py").write_text(NETS)
    (code / "blocks.py").write_text(BLOCKS)
    save_file({"0.weight": torch.tensor([[1.0, 2.0]])}, weights := tmp_path / "weights.safetensors")
    (manifest := tmp_path / "zoo.yaml").write_text(
        "models:\n  net:\n    source: code/nets.py:build\n"
    )
    store = zoo.Zoo(manifest=manifest)

    def answer(model):
        with store.session(model) as session:
            return session.run({"input": [[1.0, 1.0]]})["output"].item()

    assert answer(store.import_model("net")) == 30
    store.lock()
    assert answer(store.import_model("net", locked=True)) == 30
    assert answer(store.import_model(f"{code}/nets.py:other")) == 3
    for path in (code / "nets.py", code / "blocks.py", weights):
        content = path.read_bytes()
        path.write_bytes(content + b" ")
        with pytest.raises(zoo.ZooError, match=f"out of date: .*{path.name} has changed"):
            store.model("net")
        path.write_bytes(content)
    assert store.model("net").verification.status == "verified"
    assert sorted(path.name for path in Path(code).iterdir()) == ["blocks.py", "nets.py"]


def test_an_example_may_have_a_mask_of_truth_values():
    class Masked(nn.Module):
        def forward(self, x, hidden):
            return x.masked_fill(hidden, -1)

    store = zoo.Zoo()
    store.import_model(Masked(), example=(noise(2), torch.tensor([True, False])))
    with store.session("masked") as session:
        found = session.run({"x": np.ones(2, np.float32), "hidden": np.array([False, True])})
    assert found["output"].tolist() == [1, -1]
