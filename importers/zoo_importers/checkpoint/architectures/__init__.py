"""The supported architectures, by the `model_type` of their config."""

from zoo_importers.checkpoint.architectures.albert import ALBERT
from zoo_importers.checkpoint.architectures.bert import BERT
from zoo_importers.checkpoint.architectures.distilbert import DISTILBERT
from zoo_importers.checkpoint.architectures.gpt2 import GPT2
from zoo_importers.checkpoint.architectures.llama import LLAMA, MISTRAL, QWEN2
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
DECODERS = {"gpt2": GPT2, "llama": LLAMA, "qwen2": QWEN2, "mistral": MISTRAL}
