import json
import sys

import pytest

from support.checkpoint_imports import (
    IMPORTER,
    assert_matches_original,
    convert,
    edit_config,
    inspect,
    original,
    request_for,
    write_json,
)
from support.checkpoints import MODEL_TYPES, save_checkpoint
from zoo.plugin import Decline, Plan, Unavailable, ValueRange, ZooError


def repository(folder, *files, **config):
    """A folder whose files are empty, but for each config.json."""
    config = {"model_type": "bert", "architectures": ["BertForMaskedLM"], **config}
    for name in files or ("config.json", "model.safetensors"):
        write_json(folder / name, config if name.split("/")[-1] == "config.json" else {})
    return folder


def assert_declined(result, text, *, recognised=True):
    assert isinstance(result, Decline)
    assert text in f"{result.reason} {result.hint}"
    assert result.recognised == recognised


def test_one_copy_of_the_weights_is_planned_and_none_is_fetched(tmp_path):
    repository(
        tmp_path,
        *("config.json", "tokenizer_config.json", "model.safetensors", "pytorch_model.bin"),
        *("tf_model.h5", "training_args.bin", "optimizer.pt", "onnx/model.safetensors"),
        *("checkpoint-5/config.json", "checkpoint-5/model.safetensors"),
    )
    fetched = []
    plan = IMPORTER.inspect(request_for(tmp_path, fetched))
    assert list(plan.files) == ["config.json", "model.safetensors", "tokenizer_config.json"]
    assert set(fetched) == {"config.json", "tokenizer_config.json"}

    assert inspect(tmp_path, file="pytorch_model.bin").files[1] == "pytorch_model.bin"
    for file in ("checkpoint-5/config.json", "checkpoint-5/model.safetensors"):
        files = inspect(tmp_path, file=file).files
        assert list(files) == ["checkpoint-5/config.json", "checkpoint-5/model.safetensors"]
    for file in ("training_args.bin", "optimizer.pt", "onnx/model.onnx"):
        assert_declined(inspect(tmp_path, file=file), file, recognised=False)


@pytest.mark.parametrize(
    ("files", "text", "recognised"),
    [
        (["README.md"], "no config.json", False),
        (["config.json", "onnx/model.onnx", "onnx/model.safetensors"], "no model.safe", False),
        (["config.json", "openvino_model.bin", "training_args.bin"], "no model.safe", False),
        (["config.json", "tf_model.h5", "model.onnx"], "no model.safe", False),
        (["config.json", "tf_model.h5"], "from_tf=True", True),
        (["config.json", "model.fp16.safetensors"], "--file model.fp16.safetensors", True),
        (["config.json", "model-00001-of-00002.safetensors"], "index.json is missing", True),
        (["model.safetensors"], "no config.json beside it", True),
        (["adapter_config.json", "adapter_model.safetensors"], "which model it adapts", True),
        (
            ["config.json", "adapter_config.json", "adapter_model.bin"],
            "which model it adapts",
            True,
        ),
        (
            [
                f"checkpoint-{n}/{f}"
                for n in (900, 1000)
                for f in ("config.json", "pytorch_model.bin")
            ],
            "--file checkpoint-1000/config.json",
            True,
        ),
    ],
)
def test_folders_without_a_whole_checkpoint(tmp_path, files, text, recognised):
    assert_declined(inspect(repository(tmp_path, *files)), text, recognised=recognised)


@pytest.mark.parametrize(
    ("config", "text"),
    [
        ({"model_type": "mpnet"}, "unsupported architecture: config.json has model_type mpnet"),
        ({"architectures": ["BertForMultipleChoice"]}, "BertForMultipleChoice"),
        ({"architectures": ["BertLMHeadModel"]}, "BertLMHeadModel"),
        ({"model_type": "xlm", "architectures": ["XLMForQuestionAnswering"]}, "XLMForQuestion"),
        ({"residual_scale": 0.5, "use_rotary": False}, "residual_scale, use_rotary"),
        ({"is_decoder": True}, "is_decoder"),
        ({"add_cross_attention": True}, "add_cross_attention"),
        ({"pre_norm": True}, "pre_norm"),
        ({"position_embedding_type": "alibi"}, "position_embedding_type: alibi"),
        ({"auto_map": {"AutoModel": "modeling.Own"}}, "auto_map"),
        ({"quantization_config": {"bits": 4}}, "quantization_config"),
        ({"hidden_act": "swiglu"}, "hidden_act: swiglu"),
        ({"hidden_size": "768"}, "hidden_size"),
        ({"num_hidden_layers": 10**9}, "num_hidden_layers"),
        ({"model_type": "distilbert", "activation": "geglu"}, "activation: geglu"),
        ({"model_type": "xlm", "is_encoder": False}, "is_encoder"),
        ({"model_type": "xlm", "asm": True}, "asm"),
        ({"model_type": "xlm", "summary_type": "attn"}, "summary_type"),
    ],
    ids=str,
)
def test_a_config_is_declined_by_the_name_of_its_key(tmp_path, config, text):
    assert_declined(inspect(repository(tmp_path, **config)), text)


def test_what_training_leaves_in_a_config_is_harmless(tmp_path):
    leftovers = json.loads("""{
        "_name_or_path": "x", "_num_labels": 2, "directionality": "bidi", "pooler_fc_size": 768,
        "finetuning_task": "sst2", "output_past": true, "gradient_checkpointing": true,
        "is_decoder": false, "pruned_heads": {}, "eos_token_ids": 0, "num_beams": 1,
        "classifier_dropout": null, "embedding_size": 768, "torch_dtype": "float16",
        "lang2id": {"fr": 0}, "lg_sampling_factor": -1, "word_mask_keep_rand": "0.8,0.1,0.1",
        "amp": 1, "fp16": true, "attention_dropout": 0.1, "transformers_version": "2.3.0"
    }""")
    for model_type in MODEL_TYPES:
        assert isinstance(inspect(repository(tmp_path, model_type=model_type, **leftovers)), Plan)


@pytest.mark.parametrize("text", ["{", "[]", ""])
def test_a_config_that_is_not_json(tmp_path, text):
    (repository(tmp_path) / "config.json").write_text(text)
    with pytest.raises(ZooError, match=r"config\.json cannot be read"):
        inspect(tmp_path)


def test_tasks_by_alias_and_by_the_marks_of_a_cross_encoder(tmp_path):
    repository(tmp_path, architectures=["BertForSequenceClassification"])
    assert inspect(tmp_path, task="sentiment-analysis").task == "text-classification"
    assert_declined(inspect(tmp_path, task="ner"), "trained for text-classification")
    assert_declined(inspect(tmp_path, task="translation"), "one of feature-extraction")
    edit_config(tmp_path, sentence_transformers={"version": "4.1.0"}, id2label={"0": "LABEL_0"})
    assert inspect(tmp_path).task == "text-ranking"
    edit_config(tmp_path, id2label={"0": "no", "1": "yes", "2": "perhaps"})
    assert inspect(tmp_path).task == "text-classification"


def test_labels_follow_the_order_of_the_logits(tmp_path):
    save_checkpoint(tmp_path, "bert", "token-classification", num_labels=11)
    edit_config(tmp_path, id2label={str(i): i * 2 for i in sorted(range(11), key=str)})
    assert list(assert_matches_original(tmp_path).labels) == [str(i * 2) for i in range(11)]
    edit_config(tmp_path, without=["id2label", "label2id"], _num_labels=11)
    assert assert_matches_original(tmp_path).labels[10] == "LABEL_10"


@pytest.mark.parametrize("without", [["model_type"], ["model_type", "architectures"]])
def test_a_config_from_before_model_type(tmp_path, without):
    edit_config(save_checkpoint(tmp_path), without=without)
    assert_matches_original(tmp_path)


@pytest.mark.parametrize(
    ("model_type", "tokenizer"),
    [
        *((model_type, None) for model_type in MODEL_TYPES if model_type != "distilbert"),
        ("distilbert", "DistilBertTokenizer"),
        ("roberta", "BertTokenizerFast"),
        ("albert", "BertTokenizer"),
        ("bert", "XLMRobertaTokenizer"),
        ("bert", "DistilBertTokenizer"),
        ("bert", "PreTrainedTokenizerFast"),
    ],
)
def test_the_inputs_are_those_of_the_tokenizer(tmp_path, model_type, tokenizer):
    save_checkpoint(tmp_path, model_type)
    from transformers.models.auto import tokenization_auto as auto

    if tokenizer:
        write_json(tmp_path / "tokenizer_config.json", {"tokenizer_class": tokenizer})
    theirs = auto.tokenizer_class_from_name(tokenizer or auto.TOKENIZER_MAPPING_NAMES[model_type])
    graph = assert_matches_original(tmp_path).graphs["model"]
    assert {value.name for value in graph.model.graph.inputs} == set(theirs.model_input_names)


@pytest.mark.parametrize("model_type", ["albert", "roberta", "flaubert"])
def test_a_tokenizer_may_ask_for_segments(tmp_path, model_type):
    names = ["input_ids", "token_type_ids", "attention_mask"]
    write_json(tmp_path / "tokenizer_config.json", {"model_input_names": names})
    save_checkpoint(tmp_path, model_type)
    assert assert_matches_original(tmp_path).graphs["model"].values.keys() == set(names)


def test_the_values_to_draw(tmp_path):
    assert convert(save_checkpoint(tmp_path, "flaubert")).graphs["model"].values == {
        "input_ids": ValueRange(0, 98, padding=2),
        "attention_mask": ValueRange(1, 1, padding=0),
    }


def test_without_transformers_there_is_no_original(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "transformers", None)
    with pytest.raises(Unavailable, match="transformers") as raised:
        original(repository(tmp_path))
    assert raised.value.hint == "pip install torch transformers"


def test_weights_with_an_adapter_beside_them_have_to_be_named(tmp_path):
    save_checkpoint(tmp_path)
    (tmp_path / "adapter_model.safetensors").touch()
    assert "--file model.safetensors" in inspect(tmp_path).hint
    assert inspect(tmp_path, file="model.safetensors").task == "fill-mask"
