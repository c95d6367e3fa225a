"""What each of transformers' tokenizer classes is made of."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from zoo.plugin import ZooError
from zoo_plugins.tasks.tokenization import languages, moses, pipelines, sentence_piece
from zoo_plugins.tasks.tokenization.classes import (
    AS_SERIALIZED,
    class_of,
    declared_class,
    usual_class,
)
from zoo_plugins.tasks.tokenization.settings import AddedToken, Settings
from zoo_plugins.tasks.tokenization.tokenizer import Codec, Role
from zoo_plugins.tasks.tokenization.vocabularies import model_kind


@dataclass(frozen=True)
class Family:
    special: Mapping[Role, str | AddedToken]
    """The special tokens, unless the settings name others."""
    single: str
    pair: str
    """Templates of roles and `text`s. Segment 1 starts at a `|`. Empty where the files decide."""
    naming: languages.Naming | None = field(default=None, kw_only=True)
    """For a translator of many languages, whose templates have a `language`."""


@dataclass(frozen=True)
class LibraryFamily(Family):
    kind: str
    pipeline: Callable[[Settings, pipelines.Special], pipelines.Pipeline]


@dataclass(frozen=True)
class MosesFamily(Family):
    words: Callable[[Settings], Callable[[str], list[str]]]


@dataclass(frozen=True)
class SentencePieceFamily(Family):
    codec: Callable[[Settings, list[AddedToken], str], Codec]


def _roles(**tokens: str | AddedToken) -> dict[Role, str | AddedToken]:
    return {f"{role}_token": token for role, token in tokens.items()}


_BRACKETS = _roles(unk="[UNK]", sep="[SEP]", pad="[PAD]", cls="[CLS]", mask="[MASK]")
_ENDS = _roles(bos="[CLS]", eos="[SEP]")
_ANGLES = _roles(
    bos="<s>", eos="</s>", unk="<unk>", sep="</s>", pad="<pad>", cls="<s>", mask="<mask>"
)
_ALBERT = _BRACKETS | _ENDS | _roles(unk="<unk>", pad="<pad>")
_CAMEMBERT = _ANGLES | _roles(mask=AddedToken("<mask>", special=True, lstrip=True))
_MPNET = _CAMEMBERT | _roles(unk="[UNK]")
_GPT2 = _roles(bos="<|endoftext|>", eos="<|endoftext|>", unk="<|endoftext|>")
_NEOX = _GPT2 | _roles(pad="<|padding|>")
_QWEN2 = _roles(eos="<|endoftext|>", unk="<|endoftext|>", pad="<|endoftext|>")
_LLAMA = _roles(bos="<s>", eos="</s>", unk="<unk>")
_GEMMA = _roles(bos="<bos>", eos="<eos>", unk="<unk>", pad="<pad>", mask="<mask>")
_T5 = _roles(eos="</s>", unk="<unk>", pad="<pad>")
_XLM = _roles(bos="<s>", unk="<unk>", sep="</s>", pad="<pad>", cls="</s>", mask="<special1>")
_BIG_BIRD = _ANGLES | _roles(sep="[SEP]", cls="[CLS]", mask=AddedToken("[MASK]", True, lstrip=True))
_CLIP = _GPT2 | _roles(bos="<|startoftext|>", pad="<|endoftext|>")
_COHERE = _roles(bos="<BOS_TOKEN>", eos="<|END_OF_TURN_TOKEN|>", unk="<UNK>", sep="<SEP>")
_COHERE |= _roles(pad="<PAD>", cls="<CLS>", mask="<MASK_TOKEN>")
_M2M100 = _LLAMA | _roles(sep="</s>", pad="<pad>")
_MBART50 = {role: token for role, token in _CAMEMBERT.items() if role != "bos_token"}
_NLLB = _ANGLES | _roles(mask=AddedToken("<mask>", special=True, normalized=True, lstrip=True))
_PEGASUS = _T5 | _roles(mask="<mask_2>")
_SIGLIP = {
    f"{role}_token": AddedToken(token, special=True, lstrip=True, rstrip=True)
    for role, token in (("eos", "</s>"), ("unk", "<unk>"), ("pad", "</s>"))
}

_SEGMENTS = ("cls text sep", "cls text sep | text sep")
_TWO_SEPARATORS = ("cls text sep", "cls text sep sep text sep")
_TWO_ENDS = ("bos text eos", "bos text eos eos text eos")
_ONE_SEPARATOR = ("bos text sep", "bos text sep text sep")
_ONE_END = ("text eos", "text text eos")
_EACH_ENDED = ("text eos", "text eos text eos")
_LANGUAGE_FIRST = ("language text eos", "language text text eos")
_LANGUAGE_LAST = ("text eos language", "text text eos language")
_AS_SAVED = ("", "")
_TRANSCRIPT = "<|startoftranscript|> <|notimestamps|> text"

_FAMILIES: dict[str, Family] = {
    "Albert": LibraryFamily(_ALBERT, *_SEGMENTS, "Unigram", pipelines.albert),
    "Bert": LibraryFamily(_BRACKETS, *_SEGMENTS, "WordPiece", pipelines.word_piece),
    "BigBird": LibraryFamily(_BIG_BIRD, *_SEGMENTS, "Unigram", pipelines.big_bird),
    "Camembert": LibraryFamily(_CAMEMBERT, *_TWO_ENDS, "Unigram", pipelines.camembert),
    "CLIP": LibraryFamily(_CLIP, *_TWO_ENDS, "BPE", pipelines.clip),
    "Cohere": LibraryFamily(_COHERE, *_AS_SAVED, "BPE", pipelines.cohere),
    "Deberta": LibraryFamily(_BRACKETS | _ENDS, *_TWO_SEPARATORS, "BPE", pipelines.byte_level),
    "DebertaV2": LibraryFamily(_BRACKETS | _ENDS, *_SEGMENTS, "Unigram", pipelines.deberta_v2),
    "Flaubert": MosesFamily(_XLM, *_ONE_SEPARATOR, moses.flaubert_words),
    "Gemma": LibraryFamily(_GEMMA, *_AS_SAVED, "BPE", pipelines.gemma),
    "GPT2": LibraryFamily(_GPT2, *_AS_SAVED, "BPE", pipelines.byte_level),
    "GPTNeoX": LibraryFamily(_NEOX, "text", "text text", "BPE", pipelines.gpt_neox),
    "Llama": LibraryFamily(_LLAMA, *_AS_SAVED, "BPE", pipelines.llama),
    "M2M100": SentencePieceFamily(
        _M2M100, *_LANGUAGE_FIRST, sentence_piece.m2m100, naming=languages.M2M100
    ),
    "Marian": SentencePieceFamily(_T5, *_ONE_END, sentence_piece.marian),
    "MBart": LibraryFamily(
        _CAMEMBERT, *_LANGUAGE_LAST, "Unigram", pipelines.mbart, naming=languages.MBART
    ),
    "MBart50": LibraryFamily(
        _MBART50, *_LANGUAGE_FIRST, "Unigram", pipelines.mbart50, naming=languages.MBART50
    ),
    "MPNet": LibraryFamily(_MPNET, *_TWO_SEPARATORS, "WordPiece", pipelines.word_piece),
    "Nllb": LibraryFamily(_NLLB, *_LANGUAGE_FIRST, "BPE", pipelines.nllb, naming=languages.NLLB),
    "Pegasus": LibraryFamily(_PEGASUS, *_ONE_END, "Unigram", pipelines.pegasus),
    "Qwen2": LibraryFamily(_QWEN2, *_AS_SAVED, "BPE", pipelines.qwen2),
    "Qwen3_5": LibraryFamily(_QWEN2, *_AS_SAVED, "BPE", pipelines.qwen3_5),
    "Roberta": LibraryFamily(_ANGLES, *_TWO_SEPARATORS, "BPE", pipelines.byte_level),
    "Siglip": SentencePieceFamily(_SIGLIP, *_EACH_ENDED, sentence_piece.siglip),
    "Siglip2": LibraryFamily(_GEMMA, *_AS_SAVED, "BPE", pipelines.siglip2),
    "T5": LibraryFamily(_T5, *_EACH_ENDED, "Unigram", pipelines.t5),
    "Whisper": LibraryFamily(
        _GPT2, f"{_TRANSCRIPT} eos", f"{_TRANSCRIPT} text eos", "BPE", pipelines.byte_level
    ),
    "XLM": MosesFamily(_XLM, *_ONE_SEPARATOR, moses.xlm_words),
    "XLMRoberta": LibraryFamily(_ANGLES, *_TWO_ENDS, "Unigram", pipelines.xlm_roberta),
}

_SAME_AS = {
    **dict.fromkeys(
        ("ConvBert", "DistilBert", "Electra", "Lxmert", "MobileBert", "SqueezeBert"), "Bert"
    ),
    **dict.fromkeys(("Bart", "LED", "Longformer", "Mvp"), "Roberta"),
    **dict.fromkeys(("DPRContextEncoder", "DPRQuestionEncoder"), "Bert"),
    "CodeGen": "GPT2",
    "MT5": "T5",
}


def gives_segments(settings: Settings, config: Mapping[str, Any], family: Family | None) -> bool:
    """Whether the tokenizer tells two texts apart. Where it does not, a model reads zeros."""
    if "model_input_names" in settings.options:
        return "token_type_ids" in settings.options["model_input_names"]
    if family is None or "|" not in family.pair.split():
        return False
    return class_of(settings, config) not in ("Albert", "BigBird", "DistilBert")


def family_of(settings: Settings, config: Mapping[str, Any], source: str = "") -> Family | None:
    """The family that transformers takes, or None where tokenizer.json is to be run as it is."""
    name = class_of(settings, config, source)
    if name == AS_SERIALIZED:
        if settings.serialized:
            return None
        # transformers converts a tokenizer.model. It cannot read the others, so their class does.
        name = declared_class(settings, config) or usual_class(config)
        if name == "Llama":
            return LibraryFamily(_LLAMA, *_AS_SAVED, "BPE", pipelines.sentencepiece)
    if name == AS_SERIALIZED:
        if config.get("model_type") is None and (settings.folder / "vocab.txt").is_file():
            return _FAMILIES["Bert"]
        raise ZooError(
            "the model has a vocabulary, but nothing says which tokenizer it belongs to",
            "set tokenizer_class in its tokenizer_config.json, or import it again with "
            "`--tokenizer SOURCE`",
        )
    family = _FAMILIES.get(_SAME_AS.get(name, name))
    if family is None:
        raise ZooError(
            f"zoo cannot reproduce the model's tokenizer, {name}Tokenizer",
            "encode the text with transformers, and pass the arrays with `--inputs FILE.npz`",
        )
    if name == "Nllb" and settings.options.get("legacy_behaviour"):
        family = replace(family, single=_LANGUAGE_LAST[0], pair=_LANGUAGE_LAST[1])
    # A file of another algorithm has no vocabulary that the class could use.
    if isinstance(family, LibraryFamily) and settings.serialized:
        return family if model_kind(settings.serialized) == family.kind else None
    return family
