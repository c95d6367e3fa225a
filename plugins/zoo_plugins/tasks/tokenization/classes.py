"""Which tokenizer class `AutoTokenizer` takes for a folder. A test holds the tables to its own.

A class is named without its `Tokenizer` and `Fast`.
"""

from collections.abc import Mapping
from fnmatch import fnmatchcase
from typing import Any

from zoo.plugin import tokenizer_class_of
from zoo_plugins.tasks.tokenization.settings import Settings

AS_SERIALIZED = "TokenizersBackend"
"""The class that runs tokenizer.json as it is."""

MISNAMING_TYPES = """
arctic chatlm cohere_asr ernie4_5 ernie4_5_moe fuyu h2ovl_chat hyperclovax hyperclovax_vision_v2
hyperclovax_vlm internlm2 internlm3 iquestcoder jamba llava llava_next minicpm3 minicpmv minimax_m2
modernbert modernbert-decoder molmo molmo2 nemotron nvfp4 opencua openvla paddleocr_vl phi3 phi3_v
phimoe qwen2 qwen3_5 qwen3_5_moe qwen3_5_moe_text qwen4_exp siglip2 smolvlm step3_vl vipllava
"""
"""Their repositories name the wrong class, so the model type's own is taken."""

TYPES_WITHOUT_CONFIG = """
barthez bartpho bert-japanese bertweet byt5 code_llama cpm herbert mbart50 mega mluke myt5 nezha
nllb phobert qdqbert realm retribert wav2vec2_phoneme
"""
"""transformers finds a type's class by way of its configuration class, which these lack."""

SOURCES_AS_SERIALIZED = """
deepseek-ai/deepseek-r1-distill-llama-* deepseek-ai/deepseek-coder-* allenai/dolma2-tokenizer
google/umt5-small naver-clova-ix/donut-* salesforce/blip2-opt-* salesforce/blip2-flan-t5-*
salesforce/instructblip-flan-t5-* stepfun-ai/step-3.7-*
"""

_OTHER_NAMES = ("PreTrained", "PythonBackend", "Bloom")


def class_of(settings: Settings, config: Mapping[str, Any], source: str = "") -> str:
    declared, registered = declared_class(settings, config), _registered(config)
    own_code = settings.options.get("auto_map")
    if own_code.get("AutoTokenizer") if isinstance(own_code, dict) else own_code:
        return declared or usual_class(config)
    if any(fnmatchcase(source.lower(), pattern) for pattern in SOURCES_AS_SERIALIZED.split()):
        return AS_SERIALIZED
    if declared is None:
        is_unknown = config.get("model_type") in TYPES_WITHOUT_CONFIG.split()
        return AS_SERIALIZED if is_unknown else usual_class(config)
    names = (config.get("model_type"), config.get("model_name"))
    is_misnamed = any(name in MISNAMING_TYPES.split() for name in names)
    if registered and (is_misnamed or registered == AS_SERIALIZED):
        return registered
    # Many repositories name LlamaTokenizer for a vocabulary of quite another kind.
    steps = [step for name, step in settings.serialized.items() if name != "model"]
    if declared == "Llama" and not is_misnamed and "'ByteLevel'" in str(steps):
        return AS_SERIALIZED
    return declared


def declared_class(settings: Settings, config: Mapping[str, Any]) -> str | None:
    if not (name := settings.options.get("tokenizer_class") or config.get("tokenizer_class")):
        return None
    short = str(name).removesuffix("Fast").removesuffix("Tokenizer")
    return AS_SERIALIZED if short in _OTHER_NAMES else short


def usual_class(config: Mapping[str, Any]) -> str:
    """The class for a folder that names none."""
    if config.get("model_type") == "encoder-decoder":
        config = config.get("encoder") or {}
    return _registered(config) or AS_SERIALIZED


def _registered(config: Mapping[str, Any]) -> str | None:
    return tokenizer_class_of(str(config.get("model_type")))
