import shlex

import pytest

from support.command_line import zoo as command
from support.generation import seeded, transformers
from support.tokenizers import write_json, write_sentencepiece
from zoo import Zoo
from zoo._base.errors import UsageError
from zoo._cli.models import first_run

SIZES = {"d_model": 16, "encoder_layers": 1, "decoder_layers": 1, "init_std": 0.5}
SIZES |= {"encoder_attention_heads": 2, "decoder_attention_heads": 2, "max_position_embeddings": 64}


@pytest.fixture(scope="module")
def nllb(tmp_path_factory):
    folder = tmp_path_factory.mktemp("nllb")
    write_sentencepiece(folder / "sentencepiece.bpe.model", model_type="bpe")
    codes = ["eng_Latn", "deu_Latn", "fra_Latn"]
    options = {"tokenizer_class": "NllbTokenizer", "additional_special_tokens": codes}
    write_json(folder / "tokenizer_config.json", options | {"model_max_length": 62})
    original = seeded("AutoModelForSeq2SeqLM", "m2m_100", vocab_size=130, **SIZES)
    original.save_pretrained(folder)
    zoo = Zoo(home=(home := tmp_path_factory.mktemp("home")))
    return zoo, zoo.import_model(str(folder)), original, folder, home


@pytest.mark.parametrize(("source", "target"), [("eng_Latn", "deu_Latn"), ("fra_Latn", "eng_Latn")])
def test_a_translator_is_told_both_languages(nllb, source, target):
    zoo, model, original, folder, _ = nllb
    theirs = transformers.AutoTokenizer.from_pretrained(folder, src_lang=source)
    tokens = original.generate(
        **theirs("The cat sat.", return_tensors="pt"),
        forced_bos_token_id=theirs.convert_tokens_to_ids(target),
        max_new_tokens=8,
    )[0]
    with zoo.session(model.name) as session:
        found = session.predict(
            text="The cat sat.", src_lang=source, tgt_lang=target, max_new_tokens=8
        )
    assert found == theirs.decode(tokens, skip_special_tokens=True)


@pytest.mark.parametrize("code", ["de", "e", "xyz_Latn"])
def test_a_language_that_the_model_lacks_is_refused(nllb, code):
    with nllb[0].session(nllb[1].name) as session, pytest.raises(UsageError, match="no language"):
        session.predict(text="The cat sat.", tgt_lang=code)


def test_the_import_proves_and_suggests_a_translation(nllb):
    _, model, _, _, home = nllb
    assert model.verification.covers == "answers"
    words = shlex.split(first_run(model))
    assert "tgt_lang=deu_Latn" in words
    assert command(*words[1:], env={"ZOO_HOME": str(home)}).out.strip()
