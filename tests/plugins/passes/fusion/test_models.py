"""Whole models through all the fusions, against the libraries that they come from."""

import io
from itertools import permutations

import numpy as np
import onnx
import onnx_ir as ir
import pytest

from support import mxnet_files
from support.checkpoint_imports import convert, sample_inputs, torch_outputs
from support.checkpoints import seeded_model
from support.decoders import as_past, empty_past, save_decoder
from support.fused import FUSIONS, LOWERINGS, assert_close, assert_fuses, counts, rewrite
from support.graphs import run


def proto_of(conversion):
    return ir.to_proto(conversion.graphs["model"].model)


def encoder(folder, model_type):
    original = seeded_model(model_type)
    original.save_pretrained(folder)
    conversion = convert(folder)
    inputs = sample_inputs(conversion)
    return proto_of(conversion), inputs, {"logits": torch_outputs(original, inputs)["logits"]}


def stored_bytes(proto):
    return sum(len(tensor.raw_data) for tensor in proto.graph.initializer)


@pytest.mark.parametrize("model_type", ["bert", "distilbert", "roberta", "albert", "flaubert"])
def test_every_layer_of_an_encoder(tmp_path, model_type):
    plain, inputs, expected = encoder(tmp_path, model_type)
    fused = assert_fuses(plain, *FUSIONS, feed=inputs)
    found = counts(fused)
    assert (found["Attention"], found["Softmax"], found["Erf"] + found["Tanh"]) == (2, 0, 0)
    assert found["SkipLayerNormalization"] >= 4
    assert stored_bytes(fused) <= stored_bytes(plain)
    assert_close(run(fused, inputs), expected)


def test_any_order_fuses_every_layer(tmp_path):
    plain, inputs, expected = encoder(tmp_path, "bert")
    for order in list(permutations(FUSIONS))[::-5]:
        fused = rewrite(plain, *order)
        found = counts(fused)
        assert found["Attention"] + found["Split"] == 2
        assert (found["Softmax"], found["BiasGelu"], found["SkipLayerNormalization"]) == (0, 3, 4)
        assert_close(run(fused, inputs), expected)
    assert counts(rewrite(fused, *LOWERINGS, *FUSIONS))["Softmax"] == 0


@pytest.mark.parametrize("model_type", ["gpt2", "llama", "qwen2"])
def test_every_layer_of_a_decoder_with_its_cache(tmp_path, model_type):
    original = save_decoder(tmp_path, model_type)
    conversion = convert(tmp_path)
    ids = np.random.default_rng(0).integers(3, 99, (2, 6))
    mask = np.ones_like(ids)
    start = {"input_ids": ids[:, :4], "attention_mask": mask[:, :4], **empty_past(conversion, 2)}
    fused = rewrite(proto_of(conversion), *FUSIONS)
    found = counts(fused)
    assert (found["MultiHeadAttention"], found["Split"] >= 2) == (2, True)
    assert found["SkipLayerNormalization"] + found["SkipSimplifiedLayerNormalization"] >= 4

    expected = torch_outputs(original, {"input_ids": ids})["logits"]
    outputs = run(fused, start)
    assert_close(outputs, {"logits": expected[:, :4]})
    for end in (5, 6):
        step = {"input_ids": ids[:, end - 1 : end], "attention_mask": mask[:, :end]}
        outputs = run(fused, {**step, **as_past(outputs)})
        assert_close(outputs, {"logits": expected[:, end - 1 : end]})

    start["attention_mask"] = np.int64([[0, 0, 1, 1], [0, 0, 0, 0]])
    assert_close(run(fused, start), run(proto_of(conversion), start))


def test_a_bert_from_tensorflow(corpus):
    plain = onnx.load(corpus / "onnx/bert_squad_keras2onnx/model.onnx")
    feed = {value.name: np.int32([[1, 1, 0, 1, 1, 0, 0]]) for value in plain.graph.input}
    fused = rewrite(plain, *FUSIONS)
    found = counts(fused)
    assert (found["MultiHeadAttention"], found["Softmax"], found["ReduceMean"]) == (24, 0, 0)
    assert_close(run(fused, feed), run(plain, feed))


@pytest.mark.filterwarnings("ignore")
def test_a_traced_encoder_with_a_position_bias():
    torch = pytest.importorskip("torch")
    original = seeded_model("mpnet", "feature-extraction")
    ids = np.random.default_rng(0).integers(3, 99, (3, 6))
    inputs = {"input_ids": ids, "attention_mask": np.int64(ids % 3 > 0)}
    saved = io.BytesIO()
    torch.onnx.export(
        original,
        tuple(torch.tensor(array[:2, :4]) for array in inputs.values()),
        saved,
        input_names=list(inputs),
        output_names=["last_hidden_state"],
        dynamic_axes={name: {0: "batch", 1: "sequence"} for name in inputs},
        dynamo=False,
    )
    fused = rewrite(onnx.load_from_string(saved.getvalue()), *FUSIONS)
    assert [counts(fused)[name] for name in ("Attention", "BiasGelu", "Softmax")] == [2, 2, 0]
    expected = torch_outputs(original, inputs)["last_hidden_state"]
    assert_close(run(fused, inputs), {"last_hidden_state": expected})


def test_gluonnlp_bert(corpus):
    folder = corpus / "mxnet/gluonnlp_bert_tiny"
    plain = proto_of(mxnet_files.convert(folder))
    with np.load(folder / "io.npz") as saved:
        feed = {value.name: saved[value.name] for value in plain.graph.input}
    found = counts(assert_fuses(plain, *FUSIONS, feed=feed))
    fused = [found[name] for name in ("MultiHeadAttention", "BiasGelu", "SkipLayerNormalization")]
    assert fused == [2, 2, 4]
