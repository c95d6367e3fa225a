"""Each extra by itself, at its minimum versions. `make test` has them all, at the newest."""

from pathlib import Path

import pytest

from support.checkpoints import save_checkpoint
from support.decoders import save_decoder
from support.graphs import parse, save
from support.installing import EXTRAS, ROOT, call, floors
from support.tokenizers import write_roberta_tokenizer
from support.webgpu import lavapipe

GRAPH = """
    g (float[2, 3] x) => (float[2, 2] y) <float[3, 2] w = {1, -2, 3, 0.5, -1, 2}> {
        product = MatMul (x, w)
        y = Tanh (product)
    }"""
ON_A_CLUSTER = """
import subprocess, sys
from distributed import LocalCluster

options = {"n_workers": 1, "processes": False, "protocol": "tcp", "host": "127.0.0.1"}
with LocalCluster(dashboard_address=None, **options) as cluster:
    subprocess.run([*sys.argv[1:], "--cluster", cluster.scheduler_address], check=True)
"""


@pytest.fixture
def installed(fresh, wheel):
    def install(extra, pins=()):
        fresh.install(f"{wheel}[{extra}]", pins=[*floors(EXTRAS[extra]), *pins])
        save(parse(GRAPH), "tiny.onnx")
        return fresh

    return install


def status_on(installation, backend, model="tiny.onnx"):
    report = installation.zoo("coverage", "report", model, "--backend", backend)
    (result,) = report["models"][0]["results"].values()
    return result["status"]


def test_every_extra_has_a_test_here():
    assert all(f"test_{extra}" in globals() for extra in EXTRAS)


def test_tract(installed):
    assert status_on(installed("tract"), "tract") == "ok"


def test_openvino(installed):
    assert status_on(installed("openvino"), "openvino") == "ok"


def test_opencv(installed):
    assert status_on(installed("opencv"), "opencv") == "ok"


def test_webgpu(installed, monkeypatch):
    installation = installed("webgpu")
    for name, value in lavapipe().items():
        monkeypatch.setenv(name, value)
    assert status_on(installation, "onnxruntime-webgpu") == "ok"


def test_coreml(installed):
    zoo = installed("coreml").zoo
    zoo("export", "tiny.onnx", "--to", "coreml:precision=float32", "-o", "exported")
    (model,) = zoo("import", "./exported")["models"]
    assert (model["importer"], model["verification"]["status"]) == ("coreml", "verified")


def test_genai(installed):
    zoo = installed("genai").zoo
    (folder := Path("gpt2").resolve()).mkdir()
    size = write_roberta_tokenizer(folder)
    save_decoder(folder, "gpt2", vocab_size=size, max_position_embeddings=512)
    zoo("import", folder)
    exported = zoo("export", folder, "--to", "genai", "-o", "exported")
    assert exported["checked_by"].startswith("onnxruntime-genai")


def test_audio(installed):
    installation = installed("audio")
    installation.install("pytest", "hypothesis")
    tests = ROOT / "tests/plugins/tasks/sound/test_reading.py"
    assert "skipped" not in installation.pytest(tests)


def test_cluster(installed):
    installation = installed("cluster")
    command = [installation.folder / "bin" / "zoo", "import", "./tiny.onnx"]
    call(installation.python, "-c", ON_A_CLUSTER, *command)
    assert installation.zoo("show", "tiny")["verification"]["status"] == "verified"


def test_torch(installed, fresh):
    """torch itself is borrowed: from an index it would be gigabytes."""
    installation = installed("torch", pins=[fresh.borrow("torch")])
    folder = save_checkpoint("bert", num_hidden_layers=1).resolve()
    (model,) = installation.zoo("import", folder, "--importer", "transformers")["models"]
    assert model["verification"]["status"] == "verified"
    assert "transformers" in model["verification"]["reference"]


def test_timm(installed, fresh):
    installation = installed("timm", pins=[fresh.borrow("torch")])
    (model,) = installation.zoo("import", "timm/resnet18.a1_in1k")["models"]
    assert model["verification"]["covers"] == "answers"
