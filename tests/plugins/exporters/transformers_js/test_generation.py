"""Models that write, in the real loader, against transformers' `generate`."""

from collections import Counter
from importlib import import_module

import onnx
import pytest

from support.generation import seeded
from support.tokenizers import write_json, write_roberta_tokenizer, write_sentencepiece
from support.transformers_js import exported, printed
from zoo import Zoo

transformers = pytest.importorskip("transformers")

TEMPLATE = "{% for m in messages %}<s>{{ m.role }}: {{ m.content }}\n{% endfor %}assistant:"
LLAMA = {"hidden_size": 64, "intermediate_size": 64, "num_hidden_layers": 2}
LLAMA |= {"num_attention_heads": 4, "num_key_value_heads": 2, "initializer_range": 0.2}
TRANSLATOR = {
    **{"d_model": 32, "encoder_layers": 1, "decoder_layers": 2, "init_std": 0.3},
    **{"encoder_attention_heads": 2, "decoder_attention_heads": 2},
    **{"encoder_ffn_dim": 32, "decoder_ffn_dim": 32},
    **{"pad_token_id": 1, "eos_token_id": 2, "forced_eos_token_id": 2, "decoder_start_token_id": 1},
}
FEW = {"max_new_tokens": 8}


def test_a_chat_model_answers_in_its_template(tmp_path):
    size = write_roberta_tokenizer(source := tmp_path / "source")
    tokenizer = transformers.RobertaTokenizer.from_pretrained(source, chat_template=TEMPLATE)
    model = seeded("AutoModelForCausalLM", "llama", vocab_size=size, **LLAMA)
    for each in (tokenizer, model):
        each.save_pretrained(source)
    folder = exported(source, "int4")
    assert (folder / "onnx/model_q4.onnx").is_file()
    messages = [{"role": "user", "content": "What is the capital of France?"}]
    inputs = tokenizer.apply_chat_template(messages, return_tensors="pt")
    written = model.generate(**inputs, max_new_tokens=64)[0, inputs["input_ids"].shape[1] :]
    assert printed(folder) == tokenizer.decode(written, skip_special_tokens=True)


def saved_translator(source, model_type):
    sentencepiece = pytest.importorskip("sentencepiece")
    source.mkdir()
    is_marian = model_type == "marian"
    files = ["source.spm", "target.spm"] if is_marian else ["sentencepiece.bpe.model"]
    for name in files:
        write_sentencepiece(source / name, model_type="unigram" if is_marian else "bpe")
    pieces = sentencepiece.SentencePieceProcessor(str(source / files[0]))
    words = [pieces.id_to_piece(at) for at in range(3, pieces.get_piece_size())]
    tokens = ["<s>", "<pad>", "</s>", "<unk>", *sorted(words), "▁the▁cat"]
    write_json(source / "vocab.json", {token: at for at, token in enumerate(tokens)})
    kind = transformers.MarianTokenizer if is_marian else transformers.M2M100Tokenizer
    languages = import_module(transformers.M2M100Tokenizer.__module__).FAIRSEQ_LANGUAGE_CODES[
        "m2m100"
    ]
    codes = [] if is_marian else [f"__{code}__" for code in languages]
    (tokenizer := kind.from_pretrained(source, additional_special_tokens=codes)).save_pretrained(
        source
    )
    size = len(tokens) + (0 if is_marian else 100)
    model = seeded("AutoModelForSeq2SeqLM", model_type, vocab_size=size, **TRANSLATOR)
    model.save_pretrained(source)
    return model, tokenizer


def test_a_translator_s_decoder_makes_the_cache_and_imports_again(tmp_path):
    model, tokenizer = saved_translator(tmp_path / "source", "marian")
    folder, text = exported(tmp_path / "source", "float16", "int8"), "the cat sat on a mat"
    assert len(list((folder / "onnx").glob("*.onnx"))) == 6
    written = model.generate(**tokenizer(text, return_tensors="pt"), **FEW)[0]
    expected = tokenizer.decode(written, skip_special_tokens=True)
    assert printed(folder, text, FEW) == expected != ""

    files = [folder / f"onnx/{name}.onnx" for name in ("encoder_model", "decoder_model_merged")]
    encoder, decoder = (onnx.load(file).graph for file in files)
    assert [value.name for value in encoder.output] == ["last_hidden_state"]
    squares = [w for w in (*encoder.initializer, *decoder.initializer) if w.dims == [32, 32]]
    assert set(Counter(weight.raw_data for weight in squares).values()) == {1}

    again = Zoo().import_model(folder, name="again")
    assert Zoo().session(again).predict(text=text, **FEW) == expected


def test_a_translator_of_many_languages_is_told_them(tmp_path):
    model, tokenizer = saved_translator(tmp_path / "source", "m2m_100")
    tokenizer.src_lang, text = "fr", "the cat sat on a mat"
    inputs, target = tokenizer(text, return_tensors="pt"), tokenizer.get_lang_id("de")
    written = model.generate(**inputs, forced_bos_token_id=target, **FEW)[0]
    found = printed(exported(tmp_path / "source"), text, FEW | {"src_lang": "fr", "tgt_lang": "de"})
    assert found == tokenizer.decode(written, skip_special_tokens=True)


@pytest.mark.hub
def test_whisper_writes_what_is_said(tmp_path):
    zoo = Zoo()
    model = zoo.import_model("openai/whisper-tiny", verify=False)
    zoo.export(model, tmp_path / "web", to="transformers.js")
    assert "he was not an ill" in printed(tmp_path / "web").lower()
    assert len(list((tmp_path / "web/onnx").glob("*.io.npz"))) == 2
