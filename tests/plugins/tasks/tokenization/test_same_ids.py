"""AutoTokenizer gives the right answer to every test here."""

import json
import shutil
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from support.tokenizers import (
    ENGLISH,
    learn_merges,
    write_bert_tokenizer,
    write_flaubert_tokenizer,
    write_json,
    write_roberta_tokenizer,
    write_sentencepiece,
)
from zoo._plugins.assets import preprocessing_files
from zoo_plugins.tasks.stored_model import read_json
from zoo_plugins.tasks.tokenization.languages import m2m100_tokens
from zoo_plugins.tasks.tokenization.loading import load_tokenizer
from zoo_plugins.tasks.tokenization.vocabularies import read_sentencepiece
from zoo_plugins.tasks.tokenization.words import find_words

transformers = pytest.importorskip("transformers")

VISIBLE = (
    *("Paris", "the", "World", "l'été", "aujourd’hui", "don't", "e\u0301", "ß", "ﬁ", "ΟΔΟΣ", "Ａ"),
    *("«", "»", "“", "”", "``", "''", "…", "—", ".", ",", "3,14", "n° 5", "$5", "。", "１"),
    *("東京", "ひらがな", "한국어", "मनुष्य", "😀", "☃", " ", " ", " ", "  ", "\n", "\t", "\u00a0"),
)
AWKWARD = (
    *VISIBLE,
    *("[MASK]", "[SEP]", "<mask>", "<s>", "</s>", "<unk>", "<special1>", "<special7>", "▁", "##"),
    *("Covid19", "covid19", "<ent>", "İ", "\x00", "\u200b", "\ufffd", "\u202f", "x" * 101),
)
EVERYTHING = " ".join(AWKWARD) + "".join(AWKWARD)
TEXTS = st.lists(st.sampled_from(AWKWARD) | st.characters(codec="utf-8"), max_size=12).map("".join)

STRIPPING_MASK = {"content": "<mask>", "lstrip": True, "normalized": False, "__type": "AddedToken"}


def albert_pieces(folder):
    ids = {"pad_id": 0, "unk_id": 1, "bos_id": -1, "eos_id": -1}
    write_sentencepiece(folder / "spiece.model", control_symbols="[CLS],[SEP],[MASK]", **ids)


def deberta_pieces(folder):
    ids = {"pad_id": 0, "bos_id": 1, "eos_id": 2, "unk_id": 3}
    names = {"pad_piece": "[PAD]", "bos_piece": "[CLS]", "eos_piece": "[SEP]", "unk_piece": "[UNK]"}
    write_sentencepiece(folder / "spm.model", **ids, **names)


def fairseq_pieces(folder):
    write_sentencepiece(folder / "sentencepiece.bpe.model")


def t5_pieces(folder):
    write_sentencepiece(folder / "spiece.model", pad_id=0, eos_id=1, unk_id=2, bos_id=-1)


def llama_pieces(folder):
    options = {"model_type": "bpe", "byte_fallback": True, "vocab_size": 400}
    write_sentencepiece(folder / "tokenizer.model", user_defined_symbols="<ent>", **options)


def unnormalised_pieces(folder):
    options = {"model_type": "bpe", "byte_fallback": True, "vocab_size": 400}
    options |= {"normalization_rule_name": "identity", "remove_extra_whitespaces": False}
    write_sentencepiece(folder / "tokenizer.model", **options)


def big_bird_pieces(folder):
    ids = {"pad_id": 0, "eos_id": 1, "bos_id": 2, "unk_id": 100, "vocab_size": 130}
    write_sentencepiece(folder / "spiece.model", control_symbols="[CLS],[SEP],[MASK]", **ids)


def nllb_pieces(folder):
    write_sentencepiece(folder / "sentencepiece.bpe.model", model_type="bpe")


def m2m100_pieces(folder):
    nllb_pieces(folder)
    pieces = read_sentencepiece(folder / "sentencepiece.bpe.model").pieces[5:]
    tokens = ["<s>", "<pad>", "</s>", "<unk>", *sorted(text for text, _ in pieces), "東"]
    write_json(folder / "vocab.json", {token: index for index, token in enumerate(tokens)})


def clip_pairs(folder):
    merges = learn_merges([[*word[:-1], f"{word[-1]}</w>"] for word in ENGLISH.lower().split()])
    alphabet = list(map(chr, [*range(33, 127), *range(161, 173), *range(174, 324)]))
    tokens = [*alphabet, *(f"{each}</w>" for each in alphabet), *map("".join, merges)]
    tokens = dict.fromkeys([*tokens, "<|startoftext|>", "<|endoftext|>"])
    write_json(folder / "vocab.json", {token: index for index, token in enumerate(tokens)})
    (folder / "merges.txt").write_text("#version: 0.2\n" + "".join(f"{a} {b}\n" for a, b in merges))


NLLB = {"tokenizer_class": "NllbTokenizer", "additional_special_tokens": ["eng_Latn", "deu_Latn"]}
M2M100 = {"additional_special_tokens": m2m100_tokens("m2m100")}
MBART50 = {"tokenizer_class": "MBart50Tokenizer"}
LLAMA = {"tokenizer_class": "LlamaTokenizer", "add_bos_token": True}
SEEDED = {
    "bert": ("bert", write_bert_tokenizer, {}),
    "bert-cased": ("bert", write_bert_tokenizer, {"do_lower_case": False, "strip_accents": True}),
    "bert-chinese-whole": ("electra", write_bert_tokenizer, {"tokenize_chinese_chars": False}),
    "class-over-type": ("roberta", write_bert_tokenizer, {"tokenizer_class": "BertTokenizerFast"}),
    "distil-class": ("bert", write_bert_tokenizer, {"tokenizer_class": "DistilBertTokenizer"}),
    "mpnet": ("mpnet", write_bert_tokenizer, {}),
    "roberta": ("roberta", write_roberta_tokenizer, {}),
    "roberta-prefix": ("roberta", write_roberta_tokenizer, {"add_prefix_space": True}),
    "roberta-lstrip": ("roberta", write_roberta_tokenizer, {"mask_token": STRIPPING_MASK}),
    "deberta": ("deberta", write_roberta_tokenizer, {}),
    "gpt2": ("gpt2", write_roberta_tokenizer, {}),
    "opt": ("opt", write_roberta_tokenizer, {"add_bos_token": True, "bos_token": "</s>"}),
    "gpt-neox": ("gpt_neox", write_roberta_tokenizer, {}),
    "qwen2": ("qwen2", write_roberta_tokenizer, {"tokenizer_class": "LlamaTokenizer"}),
    "dpr": ("dpr", write_bert_tokenizer, {}),
    "lxmert": ("lxmert", write_bert_tokenizer, {}),
    "llama": ("llama", llama_pieces, LLAMA),
    "llama-legacy": ("llama", llama_pieces, LLAMA | {"legacy": True}),
    "llama-no-prefix": ("llama", llama_pieces, LLAMA | {"add_prefix_space": False}),
    "mistral": ("mistral", llama_pieces, LLAMA),
    "phi3": ("phi3", unnormalised_pieces, LLAMA | {"legacy": False}),
    "phi3-legacy": ("phi3", unnormalised_pieces, LLAMA),
    "gemma": ("gemma", llama_pieces, {"add_bos_token": True}),
    "t5": ("t5", t5_pieces, {"clean_up_tokenization_spaces": True}),
    "albert": ("albert", albert_pieces, {}),
    "albert-accents": ("albert", albert_pieces, {"keep_accents": True, "add_prefix_space": False}),
    "xlm-roberta": ("xlm-roberta", fairseq_pieces, {}),
    "camembert": ("camembert", fairseq_pieces, {}),
    "deberta-v2": ("deberta-v2", deberta_pieces, {"split_by_punct": True}),
    "big-bird": ("big_bird", big_bird_pieces, {}),
    "clip": ("clip", clip_pairs, {}),
    "cohere": ("cohere", write_roberta_tokenizer, {"add_bos_token": True}),
    "m2m100": ("m2m_100", m2m100_pieces, {"src_lang": "fr"}),
    "m2m100-listed": ("m2m_100", m2m100_pieces, M2M100),
    "mbart": ("mbart", fairseq_pieces, {}),
    "mbart50": ("mbart", fairseq_pieces, MBART50 | {"src_lang": "sl_SI"}),
    "nllb": ("m2m_100", nllb_pieces, NLLB),
    "nllb-legacy": ("m2m_100", nllb_pieces, NLLB | {"legacy_behaviour": True}),
    "pegasus": ("pegasus", t5_pieces, {}),
    "siglip": ("siglip", t5_pieces, {}),
    "flaubert": ("flaubert", write_flaubert_tokenizer, None),
    "flaubert-lower": ("flaubert", write_flaubert_tokenizer, {"do_lowercase": True}),
    "xlm": ("xlm", write_flaubert_tokenizer, {}),
    "xlm-cased": ("xlm", write_flaubert_tokenizer, {"do_lowercase_and_remove_accent": False}),
}
WRITERS = [
    f"{name}Tokenizer"
    for name in (
        *("Bert", "Gemma", "GPT2", "GPTNeoX", "Llama", "Qwen2", "Roberta", "T5", "Whisper"),
        *("BigBird", "CLIP", "Cohere", "M2M100", "MBart", "MBart50", "Nllb", "Pegasus"),
    )
]
REAL = (
    "albert/albert-base-v2",
    "cross-encoder/ms-marco-MiniLM-L6-v2",
    "distilbert/distilbert-base-uncased-finetuned-sst-2-english",
    "dslim/bert-base-NER",
    "FacebookAI/roberta-base",
    "FacebookAI/xlm-roberta-base",
    "facebook/bart-large-mnli",
    "distilbert/distilgpt2",
    "google/flan-t5-small",
    "google/siglip-base-patch16-224",
    "google-bert/bert-base-cased",
    "google-t5/t5-small",
    "HuggingFaceTB/SmolLM2-135M-Instruct",
    "openai/whisper-tiny",
    "sentence-transformers/all-mpnet-base-v2",
    "Xenova/all-MiniLM-L6-v2",
)


def seeded(folder, name):
    model_type, write, options = SEEDED[name]
    write(folder)
    write_json(folder / "config.json", {"model_type": model_type})
    if options is not None:
        write_json(folder / "tokenizer_config.json", options)
    return folder


def assert_same_ids(source, stored=None, decodes=True):
    stored = stored or source
    theirs = transformers.AutoTokenizer.from_pretrained(source)
    ours = load_tokenizer(stored, read_json(stored / "config.json"))

    def compare(*texts):
        row, expected = ours.join(*map(ours.codec.encode, texts)), theirs(*texts)
        assert row.ids == expected["input_ids"]
        assert row.segments == expected.get("token_type_ids", [0] * len(row.ids))
        if decodes and type(theirs).__name__ in WRITERS:
            for ids in (row.ids, row.ids[::-2]):
                assert ours.decode(ids) == theirs.decode(ids, skip_special_tokens=True)

    compare(EVERYTHING)
    compare("C'est « l'été »", "Où est le chat ?")
    given(TEXTS)(lambda text: compare(text))()


@pytest.mark.parametrize("name", SEEDED)
def test_vocabulary_files_give_the_same_ids(tmp_path, name):
    assert_same_ids(seeded(tmp_path, name))


@pytest.mark.parametrize(
    "name",
    [
        *("bert", "roberta", "albert", "camembert", "flaubert", "llama", "opt", "t5", "big-bird"),
        *("clip", "cohere", "m2m100", "mbart", "mbart50", "nllb", "pegasus", "siglip"),
    ],
)
def test_a_tokenizer_saved_with_new_tokens_and_padding_gives_the_same_ids(tmp_path, name):
    tokenizer = transformers.AutoTokenizer.from_pretrained(seeded(tmp_path, name))
    tokenizer.add_tokens(["Covid19"])
    tokenizer.add_special_tokens({"additional_special_tokens": ["<ent>"]})
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    tokenizer("a b c", padding="max_length", truncation=True, max_length=4)
    tokenizer.save_pretrained(tmp_path)
    assert_same_ids(tmp_path)


@pytest.mark.parametrize("name", ["bert", "flaubert"])
def test_the_older_files_of_added_tokens_are_read(tmp_path, name):
    size = SEEDED[name][1](tmp_path)
    seeded(tmp_path, name)
    write_json(tmp_path / "added_tokens.json", {"<ent>": size + 1, "covid19": size})
    write_json(tmp_path / "special_tokens_map.json", {"additional_special_tokens": ["<ent>"]})
    assert_same_ids(tmp_path, decodes=False)  # transformers forgets here that <ent> is special.


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("bert", {"do_lower_case": False}),
        ("bert", {"strip_accents": False}),
        ("bert", {"do_lower_case": False, "tokenizer_class": "PreTrainedTokenizerFast"}),
        ("roberta", {"add_prefix_space": True}),
        ("roberta", {"add_prefix_space": True, "tokenizer_class": "TokenizersBackend"}),
        ("roberta", {"added_tokens_decoder": {"407": STRIPPING_MASK | {"special": True}}}),
        ("albert", {"do_lower_case": False}),
        ("llama", {"add_bos_token": False, "add_eos_token": True}),
        ("gpt2", {"tokenizer_class": "LlamaTokenizer"}),
    ],
)
def test_settings_that_contradict_tokenizer_json_are_resolved_alike(tmp_path, name, change):
    transformers.AutoTokenizer.from_pretrained(seeded(tmp_path, name)).save_pretrained(tmp_path)
    settings = tmp_path / "tokenizer_config.json"
    write_json(settings, json.loads(settings.read_text()) | change)
    assert_same_ids(tmp_path)


@pytest.mark.parametrize("name", ["bert", "bert-cased", "roberta", "xlm-roberta"])
def test_words_are_found_where_the_library_places_their_tokens(tmp_path, name):
    theirs = transformers.AutoTokenizer.from_pretrained(seeded(tmp_path, name))
    ours = load_tokenizer(tmp_path, read_json(tmp_path / "config.json"))

    @given(st.lists(st.sampled_from(VISIBLE), max_size=10).map(" ".join))
    def compare(text):
        offsets = theirs(text, add_special_tokens=False, return_offsets_mapping=True).offset_mapping
        words = find_words(text, ours.codec.pieces(text))
        for word in words:
            expected = text[offsets[word.tokens[0]][0] : offsets[word.tokens[-1]][1]]
            assert letters(text[word.start : word.end]) == letters(expected)
        assert letters("".join(text[word.start : word.end] for word in words)) == letters(text)

    compare()


@pytest.mark.filterwarnings("ignore:Recommended")
def test_marian_splits_by_its_source_language_and_numbers_by_both(tmp_path):
    write_sentencepiece(tmp_path / "source.spm")
    write_sentencepiece(tmp_path / "target.spm", vocab_size=80)
    pieces = [text for text, _ in read_sentencepiece(tmp_path / "source.spm").pieces[3:]]
    tokens = ["</s>", "<unk>", *sorted(pieces), ">>fra<<", "ß", "東", "▁Straße", "<pad>"]
    write_json(tmp_path / "vocab.json", {token: index for index, token in enumerate(tokens)})
    write_json(tmp_path / "config.json", config := {"model_type": "marian"})
    theirs = transformers.AutoTokenizer.from_pretrained(tmp_path)
    ours = load_tokenizer(tmp_path, config)

    def compare(text):
        ids = ours.join(ours.codec.encode(text)).ids
        assert ids == theirs(text)["input_ids"]
        assert ours.decode(ids[::-1]) == theirs.decode(ids[::-1], skip_special_tokens=True)

    compare(">>fra<< Straße 東 " + " ".join(VISIBLE) + "".join(VISIBLE) + "</s> a")
    compare("a <s>struck</s> word")
    compare("a ☃<unk>☃ <unk><unk> b<unk>")
    given(st.lists(st.sampled_from(VISIBLE), max_size=12).map("".join))(compare)()


def letters(text):
    return "".join(filter(str.isalnum, text))


@pytest.mark.hub
@pytest.mark.parametrize("repository", REAL)
def test_the_files_stored_of_a_real_model_give_the_same_ids(tmp_path, repository):
    from huggingface_hub import snapshot_download

    wanted = ["*.json", "*.txt", "*.model"]
    source = Path(snapshot_download(repository, allow_patterns=wanted, ignore_patterns="*/*"))
    for name in preprocessing_files(lambda name: (source / name).exists()):
        shutil.copy(source / name, tmp_path)
    assert_same_ids(source, tmp_path)
