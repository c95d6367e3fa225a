"""The tokenizer as transformers.js reads it: tokenizer.json alone says how text is split."""

import string
from collections.abc import Sequence
from typing import Any

import msgspec

from zoo.plugin import Model, ZooError
from zoo_plugins.tasks.generation.chat import template_source
from zoo_plugins.tasks.stored_model import read_json
from zoo_plugins.tasks.text.model import TextModel, idle_text_model
from zoo_plugins.tasks.tokenization import vocabularies
from zoo_plugins.tasks.tokenization.classes import class_of
from zoo_plugins.tasks.tokenization.compiled import CompiledCodec
from zoo_plugins.tasks.tokenization.languages import m2m100_tokens
from zoo_plugins.tasks.tokenization.settings import read_settings
from zoo_plugins.tasks.tokenization.tokenizer import Slot

Document = dict[str, Any]

_NEVER = -1000.0
"""The score of a piece that only the target language has."""
_METASPACE = {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "always", "split": True}
_STRIP = {"type": "Replace", "pattern": {"Regex": "^ +| +$"}, "content": ""}


def longest_row(model: TextModel) -> int | None:
    """How many tokens the model reads at once, with the special ones."""
    room = model.room(limit=model.sentence.lengths.get(None))
    if model.config.get("model_type") == "siglip":
        room = model.room(limit=64)
    return room and room + len(model.tokenizer.join([]).ids)


def tokenizer_files(stored: Model) -> dict[str, Document]:
    model = idle_text_model(stored)
    tokenizer, config = model.tokenizer, read_json(stored.assets / "tokenizer_config.json")
    kind = class_of(read_settings(stored.assets), model.config, stored.source)
    if isinstance(tokenizer.codec, CompiledCodec):
        steps = msgspec.json.decode(tokenizer.codec.serialized)
    else:
        steps = _of_sentencepiece(model, kind)
    steps["post_processor"] = _template(steps, tokenizer.single, tokenizer.pair)
    for key, value in config.items():
        if key.endswith("_token") and isinstance(value, dict):
            value["__type"] = "AddedToken"
    config = tokenizer.special | {key: value for key, value in config.items() if value is not None}
    config |= {
        role: token for role, token in tokenizer.special.items() if not _has(config, role, token)
    }
    config["clean_up_tokenization_spaces"] = tokenizer.cleans_up
    if "tokenizer_class" not in config and not kind.endswith("Backend"):
        config["tokenizer_class"] = f"{kind}Tokenizer"
    if stored.task == "text-generation":  # That pipeline leaves the template out without these.
        first, last = tokenizer.single[0], tokenizer.single[-1]
        config["add_bos_token"] = first.token_id is not None
        config["add_eos_token"] = last.token_id is not None
    elif stored.task not in ("automatic-speech-recognition", "image-to-text", "image-text-to-text"):
        config |= {"model_max_length": limit} if (limit := longest_row(model)) else {}
    if template := template_source(stored.assets, stored.task == "image-text-to-text"):
        config["chat_template"] = template
    return {"tokenizer.json": steps, "tokenizer_config.json": config}


def _has(config: Document, role: str, token: str) -> bool:
    return token in (config[role], isinstance(config[role], dict) and config[role].get("content"))


def _template(steps: Document, single: Sequence[Slot], pair: Sequence[Slot]) -> Document:
    vocabulary = steps["model"]["vocab"]
    if isinstance(vocabulary, dict):
        tokens = {token_id: token for token, token_id in vocabulary.items()}
    else:
        tokens = {token_id: token for token_id, (token, _) in enumerate(vocabulary)}
    tokens |= {token["id"]: token["content"] for token in steps["added_tokens"]}

    def pieces(slots: Sequence[Slot]) -> list[Document]:
        texts = iter("AB")
        return [
            {"Sequence": {"id": next(texts), "type_id": slot.segment}}
            if slot.token_id is None
            else {"SpecialToken": {"id": tokens[slot.token_id], "type_id": slot.segment}}
            for slot in slots
        ]

    used = {tokens[s.token_id]: s.token_id for s in (*single, *pair) if s.token_id is not None}
    return {
        "type": "TemplateProcessing",
        "single": pieces(single),
        "pair": pieces(pair),
        "special_tokens": {k: {"id": k, "ids": [v], "tokens": [k]} for k, v in used.items()},
    }


def _of_sentencepiece(model: TextModel, kind: str) -> Document:
    """For the tokenizers that transformers runs on SentencePiece itself."""
    folder, tokenizer = model.model.assets, model.tokenizer
    files = {"Marian": "source.spm", "Siglip": "spiece.model", "M2M100": "sentencepiece.bpe.model"}
    if kind not in files:
        raise ZooError(
            f"transformers.js needs a tokenizer.json, and none does what {kind}Tokenizer does",
            "`--to onnx` exports the graph with the tokenizer's own files",
        )
    scored = vocabularies.read_sentencepiece(folder / files[kind])
    scores, unknown = dict(scored.pieces), tokenizer.special["unk_token"]
    ids = vocabularies.vocab_json(folder) if kind != "Siglip" else {}
    ids = ids or {piece: at for at, piece in enumerate(scores)}
    special = {*tokenizer.special.values()}
    splitter: Document
    if kind == "M2M100":
        codes = read_json(folder / "tokenizer_config.json").get("language_codes", "m2m100")
        special |= {*m2m100_tokens(codes)}
        merges = vocabularies.ranked_merges(vocabularies.sentencepiece_model(folder / files[kind]))
        merges = [pair for pair in merges if {*pair, "".join(pair)} <= ids.keys()]
        splitter = {"type": "BPE", "vocab": ids, "merges": merges, "unk_token": unknown}
        splitter["fuse_unk"] = True
    else:
        pieces = [[piece, scores.get(piece, _NEVER)] for piece in sorted(ids, key=ids.__getitem__)]
        splitter = {"type": "Unigram", "vocab": pieces, "unk_id": ids[unknown]}
    steps: list[Document] = []
    if kind == "Siglip":
        lowers = read_json(folder / "tokenizer_config.json").get("do_lower_case", True)
        signs = "".join(f"\\x{ord(sign):x}" for sign in string.punctuation)
        steps += [{"type": "Lowercase"}] if lowers else []
        steps.append({"type": "Replace", "pattern": {"Regex": f"[{signs}]"}, "content": ""})
    if scored.charsmap:
        steps.append({"type": "Precompiled", "precompiled_charsmap": scored.charsmap})
    flags = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
    return {
        "version": "1.0",
        "added_tokens": [
            {"id": token_id, "content": token, "special": True, **flags}
            for token in sorted(special)
            if (token_id := tokenizer.codec.id_of(token)) is not None
        ],
        "normalizer": {"type": "Sequence", "normalizers": steps},
        "pre_tokenizer": {
            "type": "Sequence",
            "pretokenizers": [{"type": "WhitespaceSplit"}, _METASPACE],
        },
        "decoder": {"type": "Sequence", "decoders": [_METASPACE, {"type": "Fuse"}, _STRIP]},
        "model": splitter,
    }
