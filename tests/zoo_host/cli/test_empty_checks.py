"""A command that has checked nothing does not exit with 0."""

from pathlib import Path

from support.command_line import zoo
from support.graphs import parse, save
from support.importing import write_scaling

NO_GPU = {"CUDA_VISIBLE_DEVICES": ""}


def test_a_model_that_nothing_can_run_neither_verifies_nor_exports():
    save(parse("g (float[n] x) => (float[n] y) { y = NoSuchOp (x) }"), "bad.onnx")
    zoo("import", "bad.onnx")
    assert "unverified" in zoo("verify", "bad", expect=1).out
    zoo("verify", "--all", expect=1)
    assert (
        "unavailable" in zoo("verify", "bad", "--backend", "torch-cuda", env=NO_GPU, expect=3).err
    )
    assert "--no-verify" in zoo("export", "bad", "-o", "out", expect=1).err
    assert not Path("out").exists()
    zoo("export", "bad", "-o", "out", "--no-verify")


def test_a_report_fails_for_any_named_backend_that_is_unavailable():
    backends = ("--backend", "onnxruntime", "--backend", "onnxruntime-cuda")
    for command in (("report", write_scaling("net.onnx")), ("operators", "Relu")):
        done = zoo("coverage", *command, *backends, env=NO_GPU, expect=1)
        assert "onnxruntime-cuda is unavailable" in done.err


def test_all_of_nothing():
    zoo("verify", "--all", expect=1)
    assert "zoo.yaml" in zoo("import", "--all", expect=2).err
    Path("zoo.yaml").write_text("models:\n")
    assert "nothing to check" in zoo("import", "--all", "--locked", expect=1).err


def test_a_strangers_model_does_not_stand_in_for_the_projects():
    zoo("import", write_scaling("stranger.onnx"))
    Path("zoo.yaml").write_text("models:\n  net: ./net.onnx\n")
    assert "zoo import --all" in zoo("verify", "--all", expect=1).err
    report = ("coverage", "report", "--backend", "onnxruntime")
    zoo(*report, "-o", "empty.json")
    assert "no model was compared" in zoo(*report, "--baseline", "empty.json", expect=1).err
