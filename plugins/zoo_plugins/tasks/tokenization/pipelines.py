"""Each family's steps from text to tokens, written as the content of a tokenizer.json.

transformers takes only the vocabulary from a repository's tokenizer.json, and builds the steps
around it from tokenizer_config.json. So does this, and the two agree where the files do not.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from zoo_plugins.tasks.tokenization import languages, vocabularies
from zoo_plugins.tasks.tokenization.settings import AddedToken, Settings
from zoo_plugins.tasks.tokenization.tokenizer import Role

Step = dict[str, Any]
Special = Mapping[Role, str]

_FAIRSEQ_ROLES = ("bos", "pad", "eos", "unk")
_CAMEMBERT_UNUSED = ("<s>NOTUSED", "</s>NOTUSED", "<unk>NOTUSED")
_QWEN_WORDS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*"
    r"|\s*[\r\n]+|\s+(?!\S)|\s+"
)
_QWEN_WORDS_WITH_MARKS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?[\p{L}\p{M}]+|\p{N}"
    r"| ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
_CLIP_WORDS = (
    r"<\|startoftext\|>|<\|endoftext\|>|'s|'t|'re|'ve|'m|'ll|'d|\p{L}+|\p{N}|[^\s\p{L}\p{N}]+"
)
_STRIP_END: Step = {"type": "Strip", "strip_left": False, "strip_right": True}


class Pipeline(NamedTuple):
    steps: dict[str, Step | None]
    extra_tokens: Sequence[str | AddedToken] = ()
    """Special tokens without a role, unless the settings list their own."""


def word_piece(settings: Settings, special: Special) -> Pipeline:
    option = settings.options.get
    normalizer = {
        "type": "BertNormalizer",
        "clean_text": True,
        "handle_chinese_chars": option("tokenize_chinese_chars", True),
        "strip_accents": option("strip_accents"),
        "lowercase": option("do_lower_case", True),
    }
    model = {
        "type": "WordPiece",
        "vocab": vocabularies.word_pieces(settings),
        "unk_token": special["unk_token"],
        "continuing_subword_prefix": "##",
        "max_input_chars_per_word": 100,
    }
    decoder = {"type": "WordPiece", "prefix": "##", "cleanup": True}
    return Pipeline(_steps([normalizer], [{"type": "BertPreTokenizer"}], model, decoder))


def byte_level(settings: Settings, special: Special) -> Pipeline:
    return _byte_level(settings, [], None)


def gpt_neox(settings: Settings, special: Special) -> Pipeline:
    return _byte_level(settings, [{"type": "NFC"}], None)


def qwen2(settings: Settings, special: Special) -> Pipeline:
    return _byte_level(settings, [{"type": "NFC"}], _split({"Regex": _QWEN_WORDS}, "Isolated"))


def qwen3_5(settings: Settings, special: Special) -> Pipeline:
    words = _split({"Regex": _QWEN_WORDS_WITH_MARKS}, "Isolated")
    return _byte_level(settings, [{"type": "NFC"}], words)


def cohere(settings: Settings, special: Special) -> Pipeline:
    digits = {"type": "Digits", "individual_digits": True}
    return _byte_level(settings, [{"type": "NFC"}], digits, resplits=True)


def clip(settings: Settings, special: Special) -> Pipeline:
    normalizers = [{"type": "NFC"}, _replace({"Regex": r"\s+"}, " "), {"type": "Lowercase"}]
    words = _split({"Regex": _CLIP_WORDS}, "Removed") | {"invert": True}
    settings = replace(settings, options=settings.options | {"add_prefix_space": False})
    ends = {"end_of_word_suffix": "</w>", "unk_token": special["unk_token"]}
    return _byte_level(settings, normalizers, words, resplits=True, **ends)


def llama(settings: Settings, special: Special) -> Pipeline:
    model, reserved = _pairs_with_bytes(settings)
    has_prefix = settings.options.get("add_prefix_space") is not False
    prepend = "always" if settings.options.get("legacy") else "first"
    spaces = _metaspace(prepend if has_prefix else "never") | {"split": False}
    strip = [{"type": "Strip", "content": " ", "start": 1, "stop": 0}] if has_prefix else []
    return Pipeline(_steps([], [spaces], model, _joining_bytes(strip)), reserved)


def sentencepiece(settings: Settings, special: Special) -> Pipeline:
    """For no class: the model file's own normaliser decides."""
    path = settings.folder / "tokenizer.model"
    saved, is_legacy = vocabularies.sentencepiece_model(path), settings.options.get("legacy", True)
    normalizers, splitters, ending = _precompiled(vocabularies.read_sentencepiece(path)), [], []
    if saved.normalizer_spec.remove_extra_whitespaces:
        normalizers += [_replace({"Regex": r"\A +| +\z"}, ""), _replace({"Regex": " {2,}"}, " ")]
    normalizers.append(_replace({"String": " "}, "▁"))
    if saved.normalizer_spec.add_dummy_prefix:
        normalizers += [_replace({"Regex": r"\A▁"}, "▁▁")] if is_legacy else []
        splitters.append(_metaspace("always" if is_legacy else "first") | {"split": False})
        ending.append({"type": "Strip", "content": " ", "start": 1, "stop": 0})
    # An added token may give a reserved piece another name.
    names = [piece.piece for piece in saved.pieces]
    own = set(vocabularies.user_pieces(saved))
    for index, token in settings.numbered.items():
        if index < len(names) and token.content not in names:
            own |= {token.content} if names[index] in own else set()
            names[index] = token.content
    if whole := sorted(own.intersection(names), key=len, reverse=True):
        splitters.append(_split({"Regex": "|".join(map(re.escape, whole))}, "Isolated"))
    model = {
        "type": "BPE",
        "vocab": {name: index for index, name in enumerate(names)},
        "merges": vocabularies.ranked_merges(saved),
        "unk_token": special["unk_token"],
        "fuse_unk": True,
        "byte_fallback": saved.trainer_spec.byte_fallback,
        "ignore_merges": bool(whole),
    }
    controls = [name for name in vocabularies.control_pieces(saved) if name in model["vocab"]]
    return Pipeline(_steps(normalizers, splitters, model, _joining_bytes(ending)), controls)


def gemma(settings: Settings, special: Special) -> Pipeline:
    model, reserved = _pairs_with_bytes(settings)
    model["unk_token"] = special["unk_token"]
    steps = _steps([_replace({"String": " "}, "▁")], [], model, _joining_bytes([]))
    return Pipeline(steps, reserved)


def siglip2(settings: Settings, special: Special) -> Pipeline:
    steps, reserved = gemma(settings, special)
    lowered = _sequence("normalizers", [{"type": "Lowercase"}, _replace({"String": " "}, "▁")])
    return Pipeline(steps | {"normalizer": lowered}, reserved)


def t5(settings: Settings, special: Special) -> Pipeline:
    found = vocabularies.scored_pieces(settings)
    blanks = [f"<extra_id_{number}>" for number in range(settings.options.get("extra_ids", 100))]
    pieces = found.pieces
    if found.controls is not None:
        pieces = [*pieces, *((blank, 0.0) for blank in reversed(blanks))]
    spaces, model = _metaspace("always"), {"type": "Unigram", "vocab": pieces, "unk_id": 2}
    splitters = [{"type": "WhitespaceSplit"}, spaces]
    return Pipeline(_steps(_precompiled(found), splitters, model, spaces), blanks)


def albert(settings: Settings, special: Special) -> Pipeline:
    found = vocabularies.scored_pieces(settings)
    normalizers = [_replace({"String": quotes}, '"') for quotes in ("``", "''")]
    if not settings.options.get("keep_accents"):
        normalizers += [{"type": "NFKD"}, {"type": "StripAccents"}]
    if settings.options.get("do_lower_case", True):
        normalizers.append({"type": "Lowercase"})
    steps = _unigram(settings, normalizers + _precompiled(found), found.pieces, unknown=1)
    return Pipeline(steps, found.controls or ())


def xlm_roberta(settings: Settings, special: Special) -> Pipeline:
    found = vocabularies.scored_pieces(settings)
    steps = _unigram(settings, _precompiled(found), _as_fairseq(found, special), unknown=3)
    return Pipeline(steps, found.controls or ())


def mbart(settings: Settings, special: Special) -> Pipeline:
    found = vocabularies.scored_pieces(settings)
    normalizers = [*_precompiled(found), _STRIP_END, _replace({"Regex": " {2,}"}, "▁")]
    pieces = _as_fairseq(found, special, languages.MBART_TOKENS)
    return Pipeline(_unigram(settings, normalizers, pieces, unknown=3), languages.MBART_TOKENS)


def mbart50(settings: Settings, special: Special) -> Pipeline:
    found = vocabularies.scored_pieces(settings)
    normalizers = [*_precompiled(found), _STRIP_END, _replace({"Regex": " {2,}"}, " ")]
    pieces = _as_fairseq(found, special, languages.MBART50_TOKENS)
    return Pipeline(_unsplit_unigram(normalizers, pieces, 3), languages.MBART50_TOKENS)


def nllb(settings: Settings, special: Special) -> Pipeline:
    found = vocabularies.scored_pieces(settings)
    if settings.serialized:
        vocabulary, merges = vocabularies.byte_pairs(settings)
    else:
        own, merges, _ = vocabularies.sentencepiece_pairs(vocabularies.sentencepiece_file(settings))
        tokens = dict.fromkeys([*(special[f"{role}_token"] for role in _FAIRSEQ_ROLES), *own])
        vocabulary = {token: index for index, token in enumerate(tokens)}
    normalizers = _precompiled(found) + [_replace({"Regex": " {2,}"}, " ")] * bool(found.charsmap)
    model = {"type": "BPE", "vocab": vocabulary, "merges": merges, "fuse_unk": True}
    spaces = _metaspace("always")
    model["unk_token"] = special["unk_token"]
    return Pipeline(_steps(normalizers, [spaces], model, spaces))


def pegasus(settings: Settings, special: Special) -> Pipeline:
    found, option = vocabularies.scored_pieces(settings), settings.options.get
    unused = [f"<unk_{number}>" for number in range(2, option("offset", 103))]
    pieces = found.pieces
    if found.controls is not None:
        masks = (option("mask_token", "<mask_1>"), option("mask_token_sent", "<mask_2>"))
        first = dict.fromkeys([special["pad_token"], special["eos_token"], *filter(None, masks)])
        pieces = [*((t, 0.0) for t in first), *((t, -100.0) for t in unused), *pieces[2:]]
    normalizers = _precompiled(found) or [_replace({"String": "\n"}, " ")]
    normalizers.append(_replace({"Regex": " {2,}"}, " "))
    steps = _unsplit_unigram(normalizers, pieces, _index(pieces, special["unk_token"]))
    return Pipeline(steps, [*filter(None, [option("mask_token_sent", "<mask_1>")]), *unused])


def big_bird(settings: Settings, special: Special) -> Pipeline:
    found = vocabularies.scored_pieces(settings)
    normalizers = [_replace({"Regex": r" +\z"}, ""), _replace({"Regex": " {2,}"}, "▁")]
    prepend = "always" if settings.options.get("add_prefix_space", True) else "never"
    unknown = _index(found.pieces, special["unk_token"])
    steps = _unsplit_unigram(normalizers, found.pieces, unknown, prepend)
    return Pipeline(steps, found.controls or ())


def camembert(settings: Settings, special: Special) -> Pipeline:
    found = vocabularies.scored_pieces(settings)
    pieces = found.pieces
    if found.controls is not None:
        start, end, unused = _CAMEMBERT_UNUSED
        first = [(token, 0.0) for token in (start, special["pad_token"], end, special["unk_token"])]
        pieces = [*first, (unused, -100.0), *pieces[1:], (special["mask_token"], 0.0)]
    steps = _unigram(settings, _precompiled(found), pieces, _index(pieces, special["unk_token"]))
    return Pipeline(steps, found.controls or _CAMEMBERT_UNUSED)


def deberta_v2(settings: Settings, special: Special) -> Pipeline:
    found, option = vocabularies.scored_pieces(settings), settings.options.get
    normalizers: list[Step] = [{"type": "Lowercase"}] if option("do_lower_case") else []
    if found.charsmap:
        normalizers += [*_precompiled(found), _STRIP_END, _replace({"Regex": " {2,}"}, " ")]
    else:
        normalizers += [_replace({"Regex": r"\s{2,}|[\n\r\t]"}, " "), {"type": "NFC"}, _STRIP_END]
    spaces = _metaspace("always" if option("add_prefix_space", True) else "first")
    splits = [{"type": "Punctuation", "behavior": "Isolated"}] if option("split_by_punct") else []
    unknown = _index(found.pieces, special["unk_token"])
    model = {"type": "Unigram", "vocab": found.pieces, "unk_id": unknown}
    return Pipeline(_steps(normalizers, [*splits, spaces], model, spaces), found.controls or ())


def _byte_level(
    settings: Settings,
    normalizers: list[Step],
    words: Step | None,
    *,
    resplits: bool = False,
    **of_model: str,
) -> Pipeline:
    """Words are split as GPT-2 splits them where there is no other step, or `resplits` after it."""
    vocabulary, merges = vocabularies.byte_pairs(settings)
    as_bytes = {
        "type": "ByteLevel",
        "add_prefix_space": bool(settings.options.get("add_prefix_space")),
        "trim_offsets": True,
        "use_regex": resplits or words is None,
    }
    model = {"type": "BPE", "vocab": vocabulary, "merges": merges, **of_model}
    return Pipeline(
        _steps(normalizers, [words, as_bytes] if words else [as_bytes], model, as_bytes)
    )


def _pairs_with_bytes(settings: Settings) -> tuple[Step, list[AddedToken]]:
    """SentencePiece's BPE, which spells a character that it lacks in bytes."""
    reserved: list[AddedToken] = []
    if settings.serialized:
        vocabulary, merges = vocabularies.byte_pairs(settings)
    else:
        path = settings.folder / "tokenizer.model"
        vocabulary, merges, reserved = vocabularies.sentencepiece_pairs(path)
    model = {"type": "BPE", "vocab": vocabulary, "merges": merges}
    return model | {"fuse_unk": True, "byte_fallback": True}, reserved


def _joining_bytes(then: list[Step]) -> Step:
    steps = [_replace({"String": "▁"}, " "), {"type": "ByteFallback"}, {"type": "Fuse"}, *then]
    return {"type": "Sequence", "decoders": steps}


def _as_fairseq(
    found: vocabularies.ScoredPieces, special: Special, last: Sequence[str] = ()
) -> list[tuple[str, float]]:
    """fairseq numbers its own special tokens first, in place of SentencePiece's three."""
    if found.controls is None:
        return found.pieces
    first = [(special.get(f"{role}_token", "<s>"), 0.0) for role in _FAIRSEQ_ROLES]
    return [*first, *found.pieces[3:], *((token, 0.0) for token in (*last, special["mask_token"]))]


def _unsplit_unigram(
    normalizers: list[Step], pieces: list[tuple[str, float]], unknown: int, prepend: str = "always"
) -> dict[str, Step | None]:
    """Only a space ends a word here. Other white space is a character like any."""
    spaces, model = _metaspace(prepend), {"type": "Unigram", "vocab": pieces, "unk_id": unknown}
    return _steps(normalizers, [spaces], model, spaces)


def _unigram(
    settings: Settings, normalizers: list[Step], pieces: list[tuple[str, float]], unknown: int
) -> dict[str, Step | None]:
    splitter = spaces = _metaspace("always")
    if not settings.options.get("add_prefix_space", True):
        # All that Metaspace still does then. Release 1 refuses it after a WhitespaceSplit.
        splitter = _split({"String": "▁"}, "MergedWithNext")
    model = {"type": "Unigram", "vocab": pieces, "unk_id": unknown}
    return _steps(normalizers, [{"type": "WhitespaceSplit"}, splitter], model, spaces)


def _steps(
    normalizers: list[Step], splitters: list[Step], model: Step, decoder: Step
) -> dict[str, Step | None]:
    return {
        "normalizer": _sequence("normalizers", normalizers),
        "pre_tokenizer": _sequence("pretokenizers", splitters),
        "model": model,
        "post_processor": None,
        "decoder": decoder,
    }


def _sequence(key: str, steps: list[Step]) -> Step | None:
    return {"type": "Sequence", key: steps} if len(steps) > 1 else next(iter(steps), None)


def _precompiled(found: vocabularies.ScoredPieces) -> list[Step]:
    return (
        [{"type": "Precompiled", "precompiled_charsmap": found.charsmap}] if found.charsmap else []
    )


def _replace(pattern: dict[str, str], content: str) -> Step:
    return {"type": "Replace", "pattern": pattern, "content": content}


def _split(pattern: dict[str, str], behavior: str) -> Step:
    return {"type": "Split", "pattern": pattern, "behavior": behavior, "invert": False}


def _metaspace(prepend: str) -> Step:
    return {"type": "Metaspace", "replacement": "▁", "prepend_scheme": prepend, "split": True}


def _index(pieces: list[tuple[str, float]], token: str) -> int:
    return next((index for index, (text, _) in enumerate(pieces) if text == token), 0)
