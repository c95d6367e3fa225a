"""Which of transformers' tokenizer classes a folder asks for, and what each one is made of."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from zoo._errors import ZooError
from zoo._tasks.tokenizing import moses, pipelines
from zoo._tasks.tokenizing.settings import AddedToken, Settings
from zoo._tasks.tokenizing.tokenizer import Role
from zoo._tasks.tokenizing.vocabularies import model_kind


@dataclass(frozen=True)
class Family:
    special: Mapping[Role, str | AddedToken]
    """The special tokens, unless the settings name others."""
    single: str
    pair: str
    """Templates of roles and `text`s. Segment 1 starts at a `|`. Empty where the files decide."""


@dataclass(frozen=True)
class LibraryFamily(Family):
    kind: str
    pipeline: Callable[[Settings, pipelines.Special], pipelines.Pipeline]


@dataclass(frozen=True)
class MosesFamily(Family):
    words: Callable[[Settings], Callable[[str], list[str]]]


@dataclass(frozen=True)
class MarianFamily(Family):
    pass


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

_SEGMENTS = ("cls text sep", "cls text sep | text sep")
_TWO_SEPARATORS = ("cls text sep", "cls text sep sep text sep")
_TWO_ENDS = ("bos text eos", "bos text eos eos text eos")
_ONE_SEPARATOR = ("bos text sep", "bos text sep text sep")
_AS_SAVED = ("", "")
_TRANSCRIPT = "<|startoftranscript|> <|notimestamps|> text"

_FAMILIES: dict[str, Family] = {
    "Albert": LibraryFamily(_ALBERT, *_SEGMENTS, "Unigram", pipelines.albert),
    "Bert": LibraryFamily(_BRACKETS, *_SEGMENTS, "WordPiece", pipelines.word_piece),
    "Camembert": LibraryFamily(_CAMEMBERT, *_TWO_ENDS, "Unigram", pipelines.camembert),
    "Deberta": LibraryFamily(_BRACKETS | _ENDS, *_TWO_SEPARATORS, "BPE", pipelines.byte_level),
    "DebertaV2": LibraryFamily(_BRACKETS | _ENDS, *_SEGMENTS, "Unigram", pipelines.deberta_v2),
    "Flaubert": MosesFamily(_XLM, *_ONE_SEPARATOR, moses.flaubert_words),
    "Gemma": LibraryFamily(_GEMMA, *_AS_SAVED, "BPE", pipelines.gemma),
    "GPT2": LibraryFamily(_GPT2, *_AS_SAVED, "BPE", pipelines.byte_level),
    "GPTNeoX": LibraryFamily(_NEOX, "text", "text text", "BPE", pipelines.gpt_neox),
    "Llama": LibraryFamily(_LLAMA, *_AS_SAVED, "BPE", pipelines.llama),
    "Marian": MarianFamily(_T5, "text eos", "text text eos"),
    "MPNet": LibraryFamily(_MPNET, *_TWO_SEPARATORS, "WordPiece", pipelines.word_piece),
    "Qwen2": LibraryFamily(_QWEN2, *_AS_SAVED, "BPE", pipelines.qwen2),
    "Roberta": LibraryFamily(_ANGLES, *_TWO_SEPARATORS, "BPE", pipelines.byte_level),
    "T5": LibraryFamily(_T5, "text eos", "text eos text eos", "Unigram", pipelines.t5),
    "Whisper": LibraryFamily(
        _GPT2, f"{_TRANSCRIPT} eos", f"{_TRANSCRIPT} text eos", "BPE", pipelines.byte_level
    ),
    "XLM": MosesFamily(_XLM, *_ONE_SEPARATOR, moses.xlm_words),
    "XLMRoberta": LibraryFamily(_ANGLES, *_TWO_ENDS, "Unigram", pipelines.xlm_roberta),
}

_SAME_AS = {
    **dict.fromkeys(("ConvBert", "DistilBert", "Electra", "MobileBert", "SqueezeBert"), "Bert"),
    **dict.fromkeys(("Bart", "LED", "Longformer", "Mvp"), "Roberta"),
    "CodeGen": "GPT2",
    "MT5": "T5",
}

MODEL_TYPES = {
    "Albert": "albert yoso",
    "Bert": "bert convbert distilbert electra ernie megatron-bert mobilebert nomic_bert "
    "squeezebert",
    "Camembert": "camembert",
    "Deberta": "deberta",
    "DebertaV2": "deberta-v2",
    "Flaubert": "flaubert",
    "Gemma": "gemma gemma2 gemma3 gemma3_text gemma3n gemma3n_text recurrent_gemma t5gemma",
    "GPT2": "codegen dbrx gpt2 gpt_neo gptj opt phi starcoder2",
    "GPTNeoX": "falcon_mamba gpt_neox mamba mamba2 mpt olmo olmoe rwkv xlstm",
    "Marian": "marian",
    "MPNet": "mpnet",
    "Qwen2": "qwen2 qwen2_moe qwen3 qwen3_moe qwen3_next",
    "Roberta": "bart data2vec-text ibert led longformer mvp roberta roberta-prelayernorm",
    "T5": "mt5 switch_transformers t5",
    "Whisper": "whisper",
    "XLM": "xlm",
    "XLMRoberta": "gte jina_embeddings_v3 xlm-roberta xlm-roberta-xl xmod",
    # These split text in ways that no tokenizer.json beside them describes.
    "BertJapanese": "bert-japanese",
    "Bertweet": "bertweet",
    "Phobert": "phobert",
    "RoCBert": "roc_bert",
    "RoFormer": "roformer",
}

_AS_SERIALIZED = ("PreTrained", "TokenizersBackend", "PythonBackend", "Bloom")
_TYPES_AS_SERIALIZED = """
arctic bigbird_pegasus ernie4_5 ernie4_5_moe flex_olmo glm glm4 glm4_moe gpt_bigcode granite
granitemoe granitemoehybrid granitemoeshared internlm2 internlm3 jamba minicpm3 minimax_m2
ministral ministral3 mistral mixtral modernbert modernbert-decoder nemotron nystromformer olmo2
olmo3 pegasus_x persimmon phi3 phimoe stablelm umt5
"""
"""For these transformers runs tokenizer.json as it is, whichever class the files name."""


def gives_segments(settings: Settings, config: Mapping[str, Any], family: Family | None) -> bool:
    """Whether the tokenizer tells two texts apart. Where it does not, a model reads zeros."""
    if "model_input_names" in settings.options:
        return "token_type_ids" in settings.options["model_input_names"]
    if family is None or "|" not in family.pair.split():
        return False
    return not (_declared(settings, config) or "").startswith("DistilBert")


def _declared(settings: Settings, config: Mapping[str, Any]) -> str | None:
    return settings.options.get("tokenizer_class") or config.get("tokenizer_class")


def _overrules_the_class(settings: Settings, name: str | None, model_type: object) -> bool:
    """Many repositories name LlamaTokenizer for a vocabulary of quite another kind."""
    is_byte_level = "'ByteLevel'" in str(settings.serialized.get("pre_tokenizer"))
    return model_type in _TYPES_AS_SERIALIZED.split() or (name == "Llama" and is_byte_level)


def family_of(settings: Settings, config: Mapping[str, Any]) -> Family | None:
    """The family that the files name, or None where tokenizer.json is to be run as it is."""
    declared = _declared(settings, config)
    model_type = config.get("model_type")
    usual = next((name for name, types in MODEL_TYPES.items() if model_type in types.split()), None)
    name = declared.removesuffix("Fast").removesuffix("Tokenizer") if declared else usual
    if settings.serialized and _overrules_the_class(settings, name, model_type):
        return None
    if model_type == "qwen2":
        name = usual
    if name is None or name in _AS_SERIALIZED:
        if settings.serialized:
            return None
        if usual is None and model_type is None and (settings.folder / "vocab.txt").is_file():
            return _FAMILIES["Bert"]
        raise ZooError(
            "the model has a vocabulary, but nothing says which tokenizer it belongs to",
            "set tokenizer_class in its tokenizer_config.json, or import it again with "
            "`--tokenizer SOURCE`",
        )
    family = _FAMILIES.get(_SAME_AS.get(name, name))
    if family is None:
        raise ZooError(
            f"zoo cannot reproduce the model's tokenizer, {declared or name + 'Tokenizer'}",
            "encode the text with transformers, and pass the arrays with `--inputs FILE.npz`",
        )
    # A file of another algorithm has no vocabulary that the class could use.
    if isinstance(family, LibraryFamily) and settings.serialized:
        return family if model_kind(settings.serialized) == family.kind else None
    return family
