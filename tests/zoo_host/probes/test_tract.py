"""Exports for tract, loaded by tract itself as a user's program would load them."""

import numpy as np
import onnx
import pytest

from support.checkpoint_imports import torch_outputs
from support.checkpoints import seeded_model
from support.graphs import parse, run, save
from support.single_nodes import normal
from zoo import Zoo

tract = pytest.importorskip("tract")

# Other sizes than any that the export was checked with, and a padded row.
MASK = np.arange(11) < np.array([[11], [6], [9]])
TEXT = {
    "input_ids": np.random.default_rng(0).integers(5, 99, MASK.shape) * MASK,
    "attention_mask": MASK.astype(np.int64),
    "token_type_ids": (np.arange(11) > 3) * MASK.astype(np.int64),
}

# One layer of BERT, as onnxruntime's optimiser leaves it.
FUSED_BERT = """g (int64[B, S] input_ids, int64[B, S] attention_mask, int64[B, S] token_type_ids)
    => (float[B, S, 8] y) {
    ids = Cast <to = 6> (input_ids)
    types = Cast <to = 6> (token_type_ids)
    mask = Cast <to = 6> (attention_mask)
    x, ends = com.microsoft.EmbedLayerNormalization (
        ids, types, words, positions, segments, gamma, beta, mask)
    attended = com.microsoft.Attention <num_heads = 2> (x, qkv, qkv_bias, ends)
    h = com.microsoft.SkipLayerNormalization (attended, x, gamma, beta, bias)
    inner = com.microsoft.FusedMatMul <transB = 1> (h, dense)
    curved = com.microsoft.FastGelu (inner, bias)
    y = com.microsoft.SkipLayerNormalization (curved, h, gamma, beta) }"""
WEIGHTS = {
    **{"words": (99, 8), "positions": (512, 8), "segments": (2, 8), "dense": (8, 8)},
    **{"qkv": (8, 24), "qkv_bias": (24,), "gamma": (8,), "beta": (8,), "bias": (8,)},
}


def in_tract(folder, inputs):
    path = folder / "model.onnx"
    graph = onnx.load(path, load_external_data=False).graph
    runnable = tract.onnx().load(path).into_model().into_runnable()
    results = runnable.run([inputs[value.name] for value in graph.input])
    return {value.name: each.to_numpy() for value, each in zip(graph.output, results, strict=True)}


def assert_gives(folder, inputs, expected):
    for name, value in in_tract(folder, inputs).items():
        np.testing.assert_allclose(value, expected[name], rtol=0, atol=1e-4 * np.abs(value).max())


def exported(source, folder, **options):
    """The passes that the export took. It matches the bundle that it came with."""
    zoo = Zoo()
    zoo.import_model(str(source), name="subject", **options)
    result = zoo.export("subject", folder, backend="tract")
    with np.load(folder / "io.npz") as bundle:
        assert_gives(folder, bundle, bundle)
    return result.passes


@pytest.mark.parametrize("model_type", ["bert", "albert", "flaubert"])
def test_our_own_imports_need_no_pass(model_type, tmp_path):
    model = seeded_model(model_type)
    model.save_pretrained(tmp_path / "checkpoint")
    # The comparison with transformers is below, which saves a worker from importing it.
    assert exported(tmp_path / "checkpoint", tmp_path / "out", verify=False) == ()
    graph = onnx.load(tmp_path / "out/model.onnx", load_external_data=False).graph
    inputs = {value.name: TEXT[value.name] for value in graph.input}
    assert_gives(tmp_path / "out", inputs, torch_outputs(model, inputs))


def test_the_fused_flaubert_gives_what_transformers_gave(corpus, tmp_path):
    exported(corpus / "onnx/flaubert_fused", tmp_path / "out")
    with np.load(corpus / "onnx/flaubert_fused/io.npz") as bundle:
        assert_gives(tmp_path / "out", bundle, bundle)


def test_the_fused_attention_gives_what_onnxruntime_gives(corpus, tmp_path):
    source = corpus / "onnx/ort_fused_attention"
    assert "lower-attention" in exported(source, tmp_path / "out")
    with np.load(tmp_path / "out/io.npz") as bundle:
        names = [value.name for value in onnx.load(tmp_path / "out/model.onnx").graph.input]
        inputs = {name: bundle[name] for name in names}
    assert_gives(tmp_path / "out", inputs, run(source / "model.onnx", inputs))


def test_a_fused_bert_keeps_what_tract_runs_and_its_free_sizes(tmp_path):
    model = parse(FUSED_BERT, domains={"com.microsoft": 1})
    for seed, (name, shape) in enumerate(WEIGHTS.items()):
        model.graph.initializer.append(
            onnx.numpy_helper.from_array(normal(*shape, seed=seed), name)
        )
    passes = exported(save(model, tmp_path / "fused.onnx"), tmp_path / "out")
    assert {"lower-attention", "lower-embed-layer-norm"} <= set(passes)
    assert "lower-skip-layer-norm" not in passes
    assert_gives(tmp_path / "out", TEXT, run(model, TEXT))


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore:Exporting aten")
def test_a_traced_lookup_in_a_mask_keeps_its_free_sizes(tmp_path):
    torch = pytest.importorskip("torch")

    class Lookup(torch.nn.Module):
        def forward(self, x):  # As transformers builds its masks.
            return x[torch.arange(x.shape[0])[:, None], torch.arange(x.shape[1])] * 2

    torch.onnx.export(
        Lookup(),
        (torch.ones(2, 3),),
        tmp_path / "traced.onnx",
        input_names=["x"],
        output_names=["y"],
        dynamic_axes={name: {0: "batch", 1: "sequence"} for name in "xy"},
        dynamo=False,
    )
    passes = exported(tmp_path / "traced.onnx", tmp_path / "out")
    assert passes == ("reshape-flatten", "cast-sizes")
    assert_gives(tmp_path / "out", {"x": normal(5, 11)}, {"y": 2 * normal(5, 11)})
