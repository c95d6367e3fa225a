"""The supported architectures, by the `model_type` of their config."""

from zoo_importers.checkpoint.architectures.albert import ALBERT
from zoo_importers.checkpoint.architectures.bert import BERT
from zoo_importers.checkpoint.architectures.distilbert import DISTILBERT
from zoo_importers.checkpoint.architectures.gemma import GEMMA, GEMMA2, GEMMA3
from zoo_importers.checkpoint.architectures.gpt2 import GPT2
from zoo_importers.checkpoint.architectures.llama import (
    GRANITE,
    LLAMA,
    MISTRAL,
    OLMO2,
    QWEN2,
    QWEN3,
    SMOLLM3,
)
from zoo_importers.checkpoint.architectures.phi3 import PHI3
from zoo_importers.checkpoint.architectures.roberta import CAMEMBERT, ROBERTA, XLM_ROBERTA
from zoo_importers.checkpoint.architectures.xlm import FLAUBERT, XLM

ARCHITECTURES = {
    "bert": BERT,
    "distilbert": DISTILBERT,
    "roberta": ROBERTA,
    "xlm-roberta": XLM_ROBERTA,
    "camembert": CAMEMBERT,
    "albert": ALBERT,
    "flaubert": FLAUBERT,
    "xlm": XLM,
}
DECODERS = {
    "gpt2": GPT2,
    "llama": LLAMA,
    "qwen2": QWEN2,
    "qwen3": QWEN3,
    "mistral": MISTRAL,
    "gemma": GEMMA,
    "gemma2": GEMMA2,
    "gemma3_text": GEMMA3,
    "phi3": PHI3,
    "granite": GRANITE,
    "olmo2": OLMO2,
    "smollm3": SMOLLM3,
}
