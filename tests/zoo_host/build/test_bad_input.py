"""Each kind of bad input, through the command, with a good model of the same name in the store."""

import json
from pathlib import Path

import numpy as np
import onnx
import pytest
from safetensors.numpy import save_file

from support.command_line import zoo
from support.importing import scaling, serving, stored_files, write_scaling
from zoo import Zoo


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    home = tmp_path_factory.mktemp("store")
    source = write_scaling(tmp_path_factory.mktemp("good") / "net.onnx")
    Zoo(home=home).import_model(source, verify=False)
    return home


@pytest.fixture
def hub(tmp_path):
    with serving(tmp_path / "cache") as hub:
        hub.publish("acme/net", {"model.onnx": scaling()})
        yield hub


@pytest.fixture
def refused(home):
    def check(source, *flags, cause, hint):
        before = stored_files(home)
        arguments = (source, *flags, "--name", "net", "--force", "--json")
        done = zoo("import", *arguments, env={"ZOO_HOME": str(home)}, expect=3)
        assert cause in done.json["error"]["message"]
        assert hint in done.json["error"]["hint"]
        assert "error:" in done.err and "hint:" in done.err
        assert stored_files(home) == before

    return check


def with_sidecar(location):
    model = onnx.load_from_string(scaling())
    (weight,) = model.graph.initializer
    weight.ClearField("float_data")
    weight.data_location = onnx.TensorProto.EXTERNAL
    weight.external_data.add(key="location", value=location)
    Path("folder").mkdir()
    Path("folder/net.onnx").write_bytes(model.SerializeToString())
    return "folder/net.onnx"


def test_a_missing_repository(hub, refused):
    refused("acme/nothing", cause="acme/nothing", hint="HF_TOKEN")


def test_a_private_repository(hub, refused):
    hub.publish("acme/own", {"model.onnx": scaling()}, private=True)
    refused("acme/own", cause="private", hint="HF_TOKEN")


def test_a_gated_repository(hub, refused):
    hub.publish("acme/terms", {"model.onnx": scaling()}, gated=True)
    refused("acme/terms", cause="gated", hint="HF_TOKEN")


def test_no_network(hub, refused):
    hub.stop()
    refused("acme/net", cause="reach", hint="HF_ENDPOINT")


def test_a_wrong_revision(hub, refused):
    refused("acme/net", "--revision", "v9", cause="v9", hint="branch")


def test_a_git_lfs_pointer(refused):
    pointer = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'a' * 64}\nsize 9000\n"
    Path("net.onnx").write_text(pointer)
    refused("net.onnx", cause="Git LFS pointer", hint="git lfs pull")


def test_a_truncated_file(refused):
    Path("net.onnx").write_bytes(scaling()[:40])
    refused("net.onnx", cause="net.onnx", hint="again")


def test_a_missing_sidecar(refused):
    refused(with_sidecar("weights.bin"), cause="weights.bin, which is missing", hint="beside")


def test_a_path_that_leaves_the_folder(refused):
    Path("weights.bin").write_bytes(np.float32(2).tobytes())
    refused(with_sidecar("../weights.bin"), cause="outside the model's folder", hint="one folder")


def test_an_unsupported_architecture(refused):
    Path("folder").mkdir()
    Path("folder/config.json").write_text(json.dumps({"model_type": "acme_net"}))
    save_file({"w": np.ones(2, np.float32)}, "folder/model.safetensors")
    refused("./folder", cause="acme_net", hint="ONNX")


def test_a_bad_manifest(refused):
    Path("zoo.yaml").write_text("models:\n  net:\n    source: acme/net\n    revison: v1\n")
    refused("net", cause="revison", hint="revision")
