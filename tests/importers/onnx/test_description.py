"""The task, labels, dimensions and input ranges that the importer reads off a graph."""

import json

import onnx
import pytest

from support.graphs import parse, save
from support.onnx_import import import_folder
from zoo._base.events import collected_notes
from zoo.plugin import DimRange, ValueRange

LABELS = {"1": "yes", "0": "no"}


def text_model(folder, outputs, more_inputs="", **config):
    body = " ".join(f"{output.split()[-1]} = acme.Head (e)" for output in outputs)
    text = f"""g (int64[B, S] input_ids, int64[B, S] attention_mask {more_inputs})
        => ({", ".join(outputs)}) <float[5, 1] table = {{1, 2, 3, 4, 5}}> {{
            e = Gather (table, input_ids)
            {body}
        }}"""
    save(parse(text, domains={"acme": 1}), folder / "onnx/model.onnx")
    (folder / "config.json").write_text(json.dumps({"vocab_size": 5, **config}))
    return folder


@pytest.mark.parametrize(
    ("head", "outputs", "task", "labels"),
    [
        ("ForMaskedLM", ["float[B,S,5] logits"], "fill-mask", ()),
        ("ForMaskedLM", ["float[B,S,8] last_hidden_state"], "feature-extraction", ()),
        ("ForMaskedLM", ["float[B,2] logits"], None, ()),
        ("ForCausalLM", ["float[B,S,5] logits"], "text-generation", ()),
        ("ForSequenceClassification", ["float[B,2] logits"], "text-classification", ("no", "yes")),
        ("ForTokenClassification", ["float[B,S,2] logits"], "token-classification", ("no", "yes")),
        ("ForTokenClassification", ["float[B,S,5] logits"], None, ()),
        ("Model", ["float[B,S] start_logits", "float[B,S] end_logits"], "question-answering", ()),
        ("Model", ["float[B,8] sentence_embedding"], "sentence-similarity", ()),
    ],
)
def test_the_task_follows_the_graph_and_its_config(tmp_path, head, outputs, task, labels):
    imported = import_folder(
        text_model(tmp_path, outputs, architectures=[f"Bert{head}"], id2label=LABELS)
    )
    assert (imported.plan.task, imported.conversion.labels) == (task, labels)
    assert list(imported.plan.files) == ["onnx/model.onnx", "config.json"]


def test_a_cross_encoder_ranks(tmp_path):
    text_model(
        tmp_path,
        ["float[B,1] logits"],
        architectures=["BertForSequenceClassification"],
        sbert_ce_default_activation_function="torch.nn.modules.linear.Identity",
    )
    assert import_folder(tmp_path).plan.task == "text-ranking"
    assert import_folder(tmp_path, task="text-classification").plan.task == "text-classification"


def test_a_decoder_with_a_cache_generates(tmp_path):
    cache = ', float[B, 1, P, 2] "past_key_values.0.key"'
    text_model(tmp_path, ["float[B,S,5] logits"], cache, architectures=["GPT2LMHeadModel"])
    assert import_folder(tmp_path).plan.task == "text-generation"


@pytest.mark.parametrize(
    ("output", "task"),
    [
        ("float[B,2] logits", "image-classification"),
        ("float[B,2,H,W] logits", None),
        ("float[B,9,4] last_hidden_state", "image-feature-extraction"),
    ],
)
def test_a_picture_model_is_told_by_its_outputs(tmp_path, output, task):
    text = f"""g (float[B, 3, H, W] pixel_values) => ({output}) {{
        {output.split()[-1]} = acme.Head (pixel_values) }}"""
    save(parse(text, domains={"acme": 1}), tmp_path / "model.onnx")
    assert import_folder(tmp_path).plan.task == task


def test_a_graph_that_needs_more_than_text_has_no_text_task(tmp_path):
    text_model(tmp_path, ["float[B,S,8] last_hidden_state"], ", float[B, 3] pixel_values")
    assert import_folder(tmp_path).plan.task is None


@pytest.mark.parametrize(("model_type", "longest"), [("bert", 514), ("roberta", 512)])
def test_the_config_gives_the_length_limit_and_the_padding(tmp_path, model_type, longest):
    config = {"model_type": model_type, "max_position_embeddings": 514, "pad_token_id": 1}
    graph = import_folder(text_model(tmp_path, ["float[B,2] logits"], **config)).graph
    assert graph.dims == {"S": DimRange(1, longest)}
    assert graph.values == {"input_ids": ValueRange(0, 4, 1), "attention_mask": ValueRange(1, 1, 0)}


def test_a_config_of_something_else_is_passed_over_aloud(tmp_path):
    (text_model(tmp_path, ["float[B,2] logits"]) / "config.json").write_text("[1, 2")
    with collected_notes() as notes:
        assert import_folder(tmp_path).plan.task is None
    assert "config.json" in notes[0]


def test_ranges_are_found_behind_casts_and_inside_fused_operators(tmp_path):
    text = """g (float[B, S] words, int32[B, S] kinds, int32[B] used, float[B] other) => (float[] y)
        <int8[3, 1] packed = {1, 2, 3}, float scale = {1}, float[2, 1] pair = {1, 2}> {
            table = DequantizeLinear (packed, scale)
            ids = Cast <to = 6> (words)
            e = com.microsoft.EmbedLayerNormalization (ids, kinds, table, pair, pair, scale, scale)
            y = com.microsoft.Attention (e, pair, pair, used)
        }"""
    save(parse(text, domains={"com.microsoft": 1}), tmp_path / "model.onnx")
    assert import_folder(tmp_path).graph.values == {
        "words": ValueRange(0, 2),
        "kinds": ValueRange(0, 1),
        "used": ValueRange(1, 1),
    }


def test_free_dimensions_get_names_of_their_own(tmp_path):
    model = parse("g (float[?, 9, N] a, float[9, 2] b) => (float[9] y) { y = acme.F (a, b) }")
    a, b, y = (
        value.type.tensor_type.shape.dim for value in [*model.graph.input, *model.graph.output]
    )
    a[1].dim_value, b[0].dim_param, y[0].dim_value = -1, "?", -1
    save(model, tmp_path / "model.onnx")
    graph = onnx.load(import_folder(tmp_path).store(tmp_path / "store")).graph
    assert [onnx.helper.printable_type(value.type) for value in [*graph.input, *graph.output]] == [
        "FLOAT, a_dim0xa_dim1xN",
        "FLOAT, b_dim0x2",
        "FLOAT, ?",
    ]
