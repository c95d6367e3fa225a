import pytest

from support.tokenizers import write_json, write_roberta_tokenizer, write_sentencepiece
from zoo_plugins.tasks.generation.stream import TextStream
from zoo_plugins.tasks.tokenization.loading import load_tokenizer


def streamed(tokenizer, text):
    pieces = []
    stream = TextStream(tokenizer, pieces.append)
    for token in tokenizer.codec.encode(text):
        stream.add([token])
    assert stream.finish() == "".join(pieces)
    return pieces


@pytest.mark.parametrize("name", ["GPT2Tokenizer", "LlamaTokenizer"])
def test_a_character_of_several_tokens_comes_whole(tmp_path, name):
    write_roberta_tokenizer(tmp_path)
    options = {"model_type": "bpe", "byte_fallback": True, "vocab_size": 400}
    write_sentencepiece(tmp_path / "tokenizer.model", **options)
    text = "the 東京 cat 😀😀 sat \ufffd on a mat"
    pieces = streamed(load_tokenizer(tmp_path, {"tokenizer_class": name}), text)
    assert "".join(pieces) == text
    assert len(pieces) > 6


@pytest.mark.parametrize("name", ["GPT2Tokenizer", "LlamaTokenizer", "T5Tokenizer"])
def test_a_long_text_is_shown_from_its_last_tokens_alone(tmp_path, monkeypatch, name):
    write_roberta_tokenizer(tmp_path)
    options = {"model_type": "bpe", "byte_fallback": True, "vocab_size": 400}
    write_sentencepiece(tmp_path / "tokenizer.model", **options)
    write_sentencepiece(tmp_path / "spiece.model", pad_id=0, eos_id=1, unk_id=2, bos_id=-1)
    write_json(tmp_path / "tokenizer_config.json", {"clean_up_tokenization_spaces": True})
    tokenizer, lengths = load_tokenizer(tmp_path, {"tokenizer_class": name}), []
    decode = tokenizer.codec.decode
    monkeypatch.setattr(
        tokenizer.codec, "decode", lambda ids: lengths.append(len(ids)) or decode(ids)
    )
    streamed(tokenizer, "the 東京 cat do n't 😀😀 , l ' ami  sat on a mat . " * 30)
    assert max(lengths[:-1]) < 60 < lengths[-1]


def test_a_space_that_is_cleaned_up_is_never_shown(tmp_path):
    write_sentencepiece(tmp_path / "spiece.model", pad_id=0, eos_id=1, unk_id=2, bos_id=-1)
    write_json(tmp_path / "tokenizer_config.json", {"clean_up_tokenization_spaces": True})
    pieces = streamed(load_tokenizer(tmp_path, {"model_type": "t5"}), "I do n't , l ' ami sat .")
    assert "".join(pieces) == "I don't, l'ami sat."
    assert len(pieces) > 2
