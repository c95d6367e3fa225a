"""The class that AutoTokenizer takes for a model type, also against the one that the files name."""

import json

import pytest

from support.tokenizers import learn_merges, write_json
from zoo._plugins.tokenizer_classes import CLASS_BY_TYPE
from zoo_plugins.tasks.tokenization import classes
from zoo_plugins.tasks.tokenization.loading import load_tokenizer

transformers = pytest.importorskip("transformers")
auto = pytest.importorskip("transformers.models.auto.tokenization_auto")

TEXT = "मनुष्य किताब 12345 I'M"


def test_the_tables_are_those_of_transformers():
    def short(name):
        name = name.removesuffix("Fast").removesuffix("Tokenizer")
        return name.replace("MistralCommonBackend", classes.AS_SERIALIZED)

    # A class whose package is not installed is listed as None.
    theirs = {
        kind: short(name) if name else CLASS_BY_TYPE.get(kind)
        for kind, name in auto.TOKENIZER_MAPPING_NAMES.items()
    }
    assert theirs == CLASS_BY_TYPE
    assert set(classes.MISNAMING_TYPES.split()) == auto.MODELS_WITH_INCORRECT_HUB_TOKENIZER_CLASS
    assert set(classes.SOURCES_AS_SERIALIZED.split()) == set(auto.MODEL_IDS_TO_TOKENIZERS_BACKEND)
    with_class = {kind for kind, name in CLASS_BY_TYPE.items() if name != classes.AS_SERIALIZED}
    assert set(classes.TYPES_WITHOUT_CONFIG.split()) == with_class - set(auto.CONFIG_MAPPING_NAMES)


def write_unsplit_tokenizer(folder):
    """Its file takes the text as one token, and each class splits that in a way of its own."""
    from tokenizers import Tokenizer, models, pre_tokenizers

    as_bytes = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    alphabet = map(chr, [*range(33, 127), *range(161, 173), *range(174, 324)])
    byte_of = {**{b: chr(b) for b in range(33, 256)}, 32: "Ġ", 173: "Ń"}
    byte_of |= {b: chr(b + 162) for b in range(127, 161)}
    merges = learn_merges([[byte_of[byte] for byte in TEXT.encode()]])
    tokens = dict.fromkeys(["<|endoftext|>", *alphabet, *map("".join, merges)])
    tokenizer = Tokenizer(models.BPE({token: at for at, token in enumerate(tokens)}, merges))
    tokenizer.pre_tokenizer = as_bytes
    write_json(folder / "tokenizer.json", json.loads(tokenizer.to_str()))


@pytest.mark.parametrize("named", [None, "GPT2Tokenizer", "Qwen2Tokenizer", "LlamaTokenizerFast"])
@pytest.mark.parametrize(
    "config",
    [
        *({"model_type": kind} for kind in ("qwen3_5", "qwen3_5_text", "qwen3_vl", "qwen2")),
        *({"model_type": kind} for kind in ("olmo_hybrid", "hyperclovax", "llama", "phi", "mega")),
        {"model_type": "qwen3", "model_name": "molmo"},
    ],
    ids=str,
)
def test_a_type_overrules_the_named_class_where_it_does_in_transformers(tmp_path, config, named):
    write_unsplit_tokenizer(tmp_path)
    write_json(tmp_path / "config.json", config)
    write_json(tmp_path / "tokenizer_config.json", {"tokenizer_class": named})
    ours = load_tokenizer(tmp_path, config)
    expected = transformers.AutoTokenizer.from_pretrained(tmp_path)(TEXT)["input_ids"]
    assert ours.join(ours.codec.encode(TEXT)).ids == expected
