"""Each GPU backend against transformers, on an encoder, a decoder and an image model."""

from pathlib import Path

import numpy as np
import pytest

from support.command_line import zoo as command

pytestmark = pytest.mark.filterwarnings("ignore:in .* nodes? (ran|did not run) on")

ARITHMETIC = {"MatMul", "Gemm", "Conv", "Softmax", "LayerNormalization"}


def real_tokens(logits, inputs):
    return logits[inputs["attention_mask"] == 1] if "attention_mask" in inputs else logits


def test_float32_is_right_and_its_arithmetic_is_on_the_device(zoo, seeded, backend):
    (row,) = zoo.coverage([seeded.model], backends=[backend]).models
    allowed = {"ok"} if backend.startswith("torch") else {"ok", "fallback"}
    assert row.results[backend].status in allowed, row.results[backend].detail
    assert {op.results[backend].status for op in row.operators if op.op_type in ARITHMETIC} == {
        "ok"
    }


def test_a_repeated_shape_gives_each_call_its_own_answer(zoo, seeded, backend):
    """A replayed CUDA graph reuses its buffers, for inputs and outputs alike."""
    calls = [seeded.inputs(seed, batch) for seed, batch in enumerate([2, 2, 2, 2, 3, 2, 2])]
    with zoo.session(seeded.model, backend=backend) as session:
        answers = [session.run(inputs)["logits"] for inputs in calls]
    for inputs, answer in zip(calls, answers, strict=True):
        expected = real_tokens(seeded.logits(inputs), inputs)
        assert np.abs(real_tokens(answer, inputs) - expected).max() < 1e-3 * np.abs(expected).max()


def test_float16_stays_finite_and_close_with_a_padded_row(zoo, seeded, backend, device):
    where = "cpu" if backend == "onnxruntime-webgpu" else device
    half = zoo.import_model(seeded.model, dtype="float16", device=where)
    assert half.verification.accuracy.cosine > 0.999
    inputs = seeded.inputs(seed=0)
    with zoo.session(half, backend=backend) as session:
        answer = session.run(inputs)["logits"]
    assert np.isfinite(answer).all()
    got, expected = (real_tokens(x, inputs).ravel() for x in (answer, seeded.logits(inputs)))
    assert got @ expected / np.linalg.norm(got) / np.linalg.norm(expected) > 0.999


def test_a_fused_encoder_is_right(zoo, backend, build):
    fusions = ["fuse-qkv", "fuse-attention", "fuse-bias-gelu", "fuse-skip-layer-norm"]
    fused = zoo.import_model(build("bert").model, passes=fusions, name="fused")
    assert zoo.verify(fused, backend=backend).verification.status == "verified"


def test_a_hidden_gpu_is_an_error(backend, build, tmp_path):
    if not backend.endswith("cuda"):
        pytest.skip("only CUDA can be hidden by a variable")
    bert = build("bert")
    np.savez(tmp_path / "in.npz", **bert.inputs(seed=0))
    hidden = {"CUDA_VISIBLE_DEVICES": "", "ZOO_HOME": str(Path(bert.model.path).parents[1])}
    arguments = ("run", bert.model.name, "--backend", backend, "--inputs", tmp_path / "in.npz")
    assert "GPU" in command(*arguments, env=hidden, expect=3).err
