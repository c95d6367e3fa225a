"""The supported architectures, by the `model_type` of their config."""

from zoo_importers.checkpoint.architectures.albert import ALBERT
from zoo_importers.checkpoint.architectures.bert import BERT
from zoo_importers.checkpoint.architectures.distilbert import DISTILBERT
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
