import pickle
from pathlib import Path

import pytest
import torch
from torch import nn

from support.command_line import hide_modules, zoo
from support.onnx_import import request_for
from support.torch_archives import edit_members, exported, noise, traced
from zoo.plugin import Plan, ZooError
from zoo_importers.torchscript.importer import TorchScriptImporter


def inspect(trusted=True, **choices):
    return TorchScriptImporter().inspect(request_for(Path.cwd(), trusted=trusted, **choices))


def save_trace(path):
    return traced(nn.Linear(4, 2), noise(1, 4), path=path)


def test_a_program_is_found_whatever_it_is_called():
    save_trace("weights.dat")
    torch.save(nn.Linear(4, 2).state_dict(), "model.pt")
    assert inspect() == Plan(files=("weights.dat",))


def test_several_programs_need_a_choice():
    save_trace("a.pt")
    save_trace("b.pt")
    assert inspect().hint == "choose one, as in `--file a.pt`"
    assert "a.pt, b.pt" in inspect(download=pytest.fail).reason
    assert inspect(file="b.pt").files == ("b.pt",)


def test_the_weights_of_a_checkpoint_are_left_alone():
    Path("config.json").write_text("{}")
    for name in ("pytorch_model.bin", "optimizer.pt"):
        torch.save(nn.Linear(4, 2).state_dict(), name)
    assert not inspect().recognised
    assert not inspect(download=pytest.fail).recognised


@pytest.mark.parametrize("is_zip", [True, False])
@pytest.mark.parametrize(
    ("saved", "message"),
    [
        (nn.Linear(4, 2).state_dict(), "is a state dict"),
        ({"epoch": 3, "model": nn.Linear(4, 2).state_dict()}, "is a state dict"),
        (nn.Linear(4, 2), "is a whole pickled module"),
        ({"epoch": 3, "model": nn.Linear(4, 2)}, "is a whole pickled module"),
    ],
)
def test_what_torch_save_wrote_is_explained(saved, message, is_zip):
    torch.save(saved, "model.pt", _use_new_zipfile_serialization=is_zip)
    for declined in (inspect(file="model.pt"), inspect()):
        assert declined.recognised and message in declined.reason
        assert "torch.jit.trace" in declined.hint


class Toucher:
    def __reduce__(self):
        return Path("touched").touch, ()


def test_no_pickle_is_run():
    torch.save({"a": Toucher(), "b": nn.Linear(4, 2)}, "a.pt")
    Path("b.pt").write_bytes(pickle.dumps([Toucher(), nn.Linear(4, 2)]))
    assert all("pickled module" in inspect(file=name).reason for name in ("a.pt", "b.pt"))
    assert not Path("touched").exists()


@torch.library.custom_op("acme::double", mutates_args=())
def double(x: torch.Tensor) -> torch.Tensor:
    return x * 2


double.register_fake(torch.empty_like)


class Custom(nn.Module):
    def forward(self, x):
        return torch.ops.acme.double(x)


@pytest.mark.parametrize("save", [traced, exported])
def test_a_custom_operator_is_named(save):
    save(Custom(), noise(2))
    with pytest.raises(ZooError, match="uses the custom operator acme::double"):
        inspect()


def test_a_remote_program_needs_trust():
    save_trace("model.pt")
    with pytest.raises(ZooError, match="runs its code") as raised:
        inspect(trusted=False)
    assert "--trust" in raised.value.hint


def test_a_truncated_archive_is_called_that():
    path = save_trace("model.pt")
    path.write_bytes(path.read_bytes()[:900])
    with pytest.raises(ZooError, match="truncated or damaged"):
        inspect(file="model.pt")


def test_too_much_code_is_refused(monkeypatch):
    monkeypatch.setattr("zoo_importers.torchscript.archive.MAX_TEXT_BYTES", 1 << 20)
    edit_members(save_trace("model.pt"), lambda name, text: text + b" " * (1 << 20))
    with pytest.raises(ZooError, match="over 1 MB of code"):
        inspect()


def test_without_torch_the_error_says_how_to_install_it(tmp_path):
    failed = zoo("import", save_trace("model.pt"), env=hide_modules(tmp_path, "torch"), expect=3)
    assert "pip install torch" in failed.err


def test_an_archive_called_zip_imports_verified():
    (model,) = zoo("import", save_trace("linear.zip"), "--json").json["models"]
    assert (model["importer"], model["verification"]["status"]) == ("torchscript", "verified")
    assert model["verification"]["reference"].startswith("torch ")
    assert model["graphs"][0]["inputs"][0]["shape"] == ["batch", 4]
