"""Folders for onnxruntime-genai, opened there, and held to transformers."""

import json
import re
import subprocess
import sys

import numpy as np
import pytest

from support.decoders import DECODER_TYPES, save_decoder
from support.tokenizers import ENGLISH, FRENCH, write_json
from zoo import Zoo, ZooError
from zoo.plugin import FolderRequest, Unavailable
from zoo_plugins.exporters.genai.exporter import GenaiExporter
from zoo_plugins.tasks.samples.texts import ODD_TEXTS

pytest.importorskip("onnxruntime_genai")
transformers = pytest.importorskip("transformers")
tokenizers = pytest.importorskip("tokenizers")

TEMPLATE = (
    "{{ bos_token }}{% if tools is not none %}{{ tools }}{% endif %}{% for m in messages %}\n"
    "{{ m.role }}: {{ m.content | trim }}{{ eos_token }}\n"
    "  {% endfor %} {# Any token may be named. #}\n"
    "{%- if add_generation_prompt %}{{ unk_token }}assistant:{% endif %}{{ '' }}\n\n"
)
CHAT = [
    {"role": "user", "content": "The cat sat on 123 mats."},
    {"role": "assistant", "content": "Did it?"},
    {"role": "user", "content": "Le café"},
]
SPECIAL = {"unk_token": "<unk>", "bos_token": "<s>", "eos_token": "</s>"}
VOCABULARY = 448
READABLE = {
    "tokenizer": {"kind": "prepended"},
    "search": {"max_new_tokens": 20},
    "max_position_embeddings": 512,
    "readable": True,
}


def save_tokenizer(folder, kind="digits", template=TEMPLATE, **options):
    """A small BPE with the steps of SmolLM, of SentencePiece, or of the class in `options`."""
    steps, own = tokenizers.pre_tokenizers, tokenizers.Tokenizer(tokenizers.models.BPE())
    if kind == "digits":
        own.pre_tokenizer, alphabet = steps.ByteLevel(False), steps.ByteLevel.alphabet()
    else:
        own.pre_tokenizer, alphabet = steps.Metaspace(), []
    trainer = tokenizers.trainers.BpeTrainer(
        vocab_size=VOCABULARY - 256 * (not alphabet),
        special_tokens=[*SPECIAL.values()],
        initial_alphabet=alphabet,
        show_progress=False,
    )
    own.train_from_iterator([*(ENGLISH + FRENCH).splitlines(), "123 2024 " * 9], trainer)
    if alphabet:
        own.pre_tokenizer = steps.Sequence([steps.Digits(True), own.pre_tokenizer])
        own.decoder = tokenizers.decoders.ByteLevel()
    own.post_processor = tokenizers.processors.TemplateProcessing(
        single="<s> $A", special_tokens=[("<s>", 1)]
    )
    document = json.loads(own.to_str())
    if not alphabet:
        vocabulary = document["model"]["vocab"]
        vocabulary |= {f"<0x{byte:02X}>": len(vocabulary) + byte for byte in range(256)}
    if kind == "prepended":
        spaces = {"type": "Replace", "pattern": {"String": " "}, "content": "▁"}
        back = {"type": "Replace", "pattern": {"String": "▁"}, "content": " "}
        strip = {"type": "Strip", "content": " ", "start": 1, "stop": 0}
        normalizers = [{"type": "Prepend", "prepend": "▁"}, spaces]
        decoders = [back, {"type": "ByteFallback"}, {"type": "Fuse"}, strip]
        document["model"]["byte_fallback"] = True
        document |= {
            "normalizer": {"type": "Sequence", "normalizers": normalizers},
            "pre_tokenizer": None,
            "decoder": {"type": "Sequence", "decoders": decoders},
        }
    write_json(folder / "tokenizer.json", document)
    settings = {"tokenizer_class": "PreTrainedTokenizerFast", **SPECIAL, **options}
    write_json(folder / "tokenizer_config.json", settings | {"chat_template": template})


def saved(folder, model_type="llama", search=(), tokenizer=(), readable=False, **config):
    sizes = {"vocab_size": VOCABULARY + 8, "max_position_embeddings": 2048}
    original = save_decoder(folder, model_type, **sizes | config)
    if readable:  # It never writes a lone byte.
        original.lm_head.weight.data[VOCABULARY - 256 :] = 0
    original.generation_config.update(**dict(search))
    original.save_pretrained(folder)
    save_tokenizer(folder, **dict(tokenizer))
    return original


def exported(source, *, checked=False):
    """The folder, and what its README's program defines."""
    zoo, folder = Zoo(), source.with_name("out")
    model = zoo.import_model(source, verify=checked)
    zoo.export(model, folder, to="genai", verify=checked)
    return folder, defined_by(folder)


def snippet_of(folder):
    return re.search(r"```python\n(.*?)```", (folder / "README.md").read_text(), re.S)[1]


def defined_by(folder):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        exec(snippet_of(folder).rpartition("print(")[0], defined := {})
    return defined


def their_prompt(source, asked):
    tokenizer = transformers.AutoTokenizer.from_pretrained(source)
    if isinstance(asked, str):
        return tokenizer(asked, return_tensors="pt")["input_ids"]
    inputs = tokenizer.apply_chat_template(asked, add_generation_prompt=True, return_tensors="pt")
    return inputs["input_ids"]


def their_tokens(source, original, asked, count):
    """Without the end token, which genai leaves out."""
    prompt = their_prompt(source, asked)
    tokens = original.generate(prompt, attention_mask=prompt * 0 + 1, max_new_tokens=count)
    ends = np.atleast_1d(original.generation_config.eos_token_id)
    return [token for token in tokens[0, prompt.shape[1] :].tolist() if token not in ends]


def written(defined, asked, count):
    return defined["generate"](defined["encode"](asked), count)


def assert_writes_the_same_tokens(defined, original):
    """After a prompt that is read in parts, and after more text behind the same cache."""
    import torch

    og, tokens = defined["og"], [1, *(3 + at * at % 400 for at in range(1100))]
    generator = og.Generator(defined["model"], og.GeneratorParams(defined["model"]))
    for turn in (tokens, [2, 7, 8, 9]):
        generator.append_tokens(turn[:1024])
        if rest := turn[1024:]:
            generator.append_tokens(rest)
        prompt = torch.tensor([generator.get_sequence(0).tolist()])
        wanted = original.generate(prompt, attention_mask=prompt * 0 + 1, max_new_tokens=6)
        wanted = [token for token in wanted[0, prompt.shape[1] :].tolist() if token != 2]
        for _ in wanted:
            generator.generate_next_token()
        assert generator.get_sequence(0)[prompt.shape[1] :].tolist() == wanted
        generator.get_logits()  # Or genai would lose the last token of an unfinished answer.


@pytest.mark.parametrize("model_type", DECODER_TYPES)
def test_each_family_writes_what_transformers_writes(tmp_path, model_type):
    window = {"sliding_window": 16} if model_type in ("mistral", "gemma2", "gemma3_text") else {}
    original = saved(source := tmp_path / "source", model_type, **window)
    _, defined = exported(source)
    assert_writes_the_same_tokens(defined, original)
    assert written(defined, CHAT, 12) == their_tokens(source, original, CHAT, 12)


def test_a_traced_decoder_writes_what_transformers_writes(tmp_path):
    original = saved(source := tmp_path / "source", "starcoder2", sliding_window=16)
    assert_writes_the_same_tokens(exported(source)[1], original)


@pytest.mark.parametrize(
    "template", [TEMPLATE, TEMPLATE.replace("{{ bos_token }}", ""), None], ids=["bos", "bare", "no"]
)
@pytest.mark.parametrize(
    "tokenizer",
    [
        {"kind": "digits"},
        {"kind": "digits", "tokenizer_class": "GPT2Tokenizer"},
        {"kind": "digits", "tokenizer_class": "Qwen2Tokenizer"},
        {"kind": "prepended"},
        {"kind": "pieces", "tokenizer_class": "GemmaTokenizer"},
        {"kind": "pieces", "tokenizer_class": "LlamaTokenizer", "legacy": False},
        {"kind": "pieces", "tokenizer_class": "LlamaTokenizer", "legacy": True},
    ],
    ids=lambda each: "-".join(map(str, each.values())),
)
def test_a_prompt_has_the_tokens_that_transformers_gives_it(tmp_path, stored, tokenizer, template):
    from msgspec import structs

    for folder in (assets := tmp_path / "assets", out := tmp_path / "out"):
        save_tokenizer(folder, template=template, **tokenizer)
        write_json(folder / "config.json", {"model_type": "llama"})
    request = FolderRequest(
        models={"float32": structs.replace(stored, path=str(tmp_path))}, folder=out
    )
    (out / "README.md").write_text(f"```python\n{GenaiExporter().write(request).snippet}```")
    defined, theirs = defined_by(out), transformers.AutoTokenizer.from_pretrained(assets)
    texts = [*ODD_TEXTS, "The cat sat on 123 mats.", ENGLISH]
    for asked in [CHAT, *([CHAT[0] | {"content": t}] for t in texts)] if template else texts:
        tokens = their_prompt(assets, asked)[0].tolist()
        assert defined["encode"](asked).tolist() == tokens
        words = [token for token in tokens if token not in theirs.all_special_ids]
        assert defined["decode"](words) == theirs.decode(words)


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    saved(source := tmp_path_factory.mktemp("genai") / "source")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("ZOO_HOME", str(source.with_name("store")))
        return Zoo().import_model(source, verify=False)


def test_the_readme_runs_and_the_folder_imports_again(tmp_path):
    original = saved(source := tmp_path / "source", **READABLE)
    folder, _ = exported(source, checked=True)
    question = "What is the capital of France?"
    tokens = their_tokens(source, original, [{"role": "user", "content": question}], 20)
    expected = transformers.AutoTokenizer.from_pretrained(source).decode(tokens, True)
    command = [sys.executable, "-X", "utf8", "-c", snippet_of(folder)]
    printed = subprocess.run(command, cwd=folder, capture_output=True, check=True).stdout
    assert printed.decode() == f"{expected}\n"
    again = Zoo().import_model(folder, name="again")
    assert (again.verification.status, again.verification.covers) == ("verified", "answers")
    assert Zoo().run(again, text=question).result == expected


def test_int4_extends_its_cache_in_place_and_answers_as_it_does_in_zoo(tmp_path):
    saved(source := tmp_path / "source", **READABLE)
    (manifest := tmp_path / "zoo.yaml").write_text("models: {}\n")
    zoo = Zoo(manifest=manifest)
    zoo.import_model(source, verify=False)
    variant = zoo.import_model(source, dtype="int4", verify=False)
    zoo.export(variant, folder := tmp_path / "int4", to="genai")
    config = json.loads((folder / "genai_config.json").read_text())
    assert config["search"]["past_present_share_buffer"]
    expected = zoo.run(variant, messages=CHAT).result
    assert defined_by(folder)["answer"](CHAT) == expected
    notes = Zoo().export("source", tmp_path / "float32", to="genai", verify=False).notes
    assert any("zoo export source:int4 --to genai" in each for each in notes)


@pytest.mark.parametrize(
    "search",
    [
        {"eos_token_id": list(range(2, 100))},
        {"repetition_penalty": 1.7, "no_repeat_ngram_size": 2},
        {"num_beams": 3},
    ],
    ids=lambda search: next(iter(search)),
)
def test_the_models_own_settings_hold(tmp_path, search):
    original = saved(source := tmp_path / "source", search=search)
    assert written(exported(source)[1], CHAT, 40) == their_tokens(source, original, CHAT, 40)


def test_a_setting_that_genai_lacks_is_refused(tmp_path):
    saved(source := tmp_path / "source", search={"suppress_tokens": [5]})
    with pytest.raises(ZooError, match="suppress_tokens"):
        exported(source)


def test_a_template_that_genai_renders_otherwise_is_refused(tmp_path):
    saved(source := tmp_path / "source", tokenizer={"template": TEMPLATE + "{{ 7 | center(9) }}"})
    with pytest.raises(ZooError, match="on onnxruntime-genai"):
        exported(source, checked=True)


def test_what_is_no_cached_decoder_is_refused_by_name(tmp_path, stored):
    from msgspec.structs import replace

    (graph,) = stored.graphs

    def as_state(infos):
        return tuple(replace(i, name=i.name.replace("1.key", "1.conv_state")) for i in infos)

    recurrent = replace(graph, inputs=as_state(graph.inputs), outputs=as_state(graph.outputs))
    two = (replace(graph, name="encoder"), replace(graph, name="decoder"))
    for cause, model in {
        "is for fill-mask": replace(stored, task="fill-mask"),
        "encoder-decoder": replace(stored, graphs=two),
        "recurrent states": replace(stored, graphs=(recurrent,)),
        "no KV cache": replace(stored, graphs=(replace(graph, inputs=graph.inputs[:2]),)),
    }.items():
        with pytest.raises(ZooError, match=cause):
            GenaiExporter().write(FolderRequest(models={"float32": model}, folder=tmp_path))


def test_without_genai_it_writes_and_says_how_to_get_it(tmp_path, stored, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime_genai", None)
    GenaiExporter().write(FolderRequest(models={"float32": stored}, folder=tmp_path))
    assert (tmp_path / "genai_config.json").is_file()
    with pytest.raises(Unavailable) as raised:
        GenaiExporter().loader()
    assert raised.value.hint.startswith("pip install 'onnxruntime-genai")
