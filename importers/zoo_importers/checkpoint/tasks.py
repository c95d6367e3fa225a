"""What a checkpoint is for, in the Hub's words."""

from collections.abc import Mapping
from typing import Any

from zoo_importers._pretrained.documents import Declined
from zoo_importers._pretrained.saved_as import is_cross_encoder, saved_class

EMBEDDING_TASKS = ("feature-extraction", "sentence-similarity")
CLASSIFYING_TASKS = ("text-classification", "text-ranking", "token-classification")
TASKS = (*EMBEDDING_TASKS, "fill-mask", *CLASSIFYING_TASKS, "question-answering")

_ALIASES = {
    "sentiment-analysis": "text-classification",
    "zero-shot-classification": "text-classification",
    "ner": "token-classification",
}
_BY_CLASS_SUFFIX = {
    "Model": "feature-extraction",
    "ForMaskedLM": "fill-mask",
    "ForPreTraining": "fill-mask",
    "WithLMHeadModel": "fill-mask",
    "ForSequenceClassification": "text-classification",
    "ForTokenClassification": "token-classification",
    "ForQuestionAnswering": "question-answering",
    "ForQuestionAnsweringSimple": "question-answering",
}
CLASS_PREFIXES = {
    "XLMRoberta": "xlm-roberta",
    "XLM": "xlm",
    "Bert": "bert",
    "DistilBert": "distilbert",
    "Roberta": "roberta",
    "Camembert": "camembert",
    "Albert": "albert",
    "Flaubert": "flaubert",
}
# Their question-answering head is a beam search, which gives no start and end logits.
_BEAM_SEARCHES = ("XLMForQuestionAnswering", "FlaubertForQuestionAnswering")


def asked_task(task: str | None) -> str | None:
    if task is None:
        return None
    task = _ALIASES.get(task, task)
    if task not in TASKS:
        raise Declined(
            f"{task} is not a task that this model can be imported for",
            f"give --task one of {', '.join(TASKS)}",
        )
    return task


def inferred_task(document: Mapping[str, Any], classes: int, *, cross_encoder: bool) -> str:
    name = saved_class(document)
    if name is None:
        return "feature-extraction"
    task = _task_of(name)
    if task is None:
        raise Declined(
            f"the architecture {name} has a head that is not supported",
            "name the task with --task; `--task feature-extraction` imports the encoder alone",
        )
    scores_pairs = classes == 1 and (cross_encoder or is_cross_encoder(document))
    return "text-ranking" if task == "text-classification" and scores_pairs else task


def check_head(document: Mapping[str, Any], task: str) -> None:
    """Refuse a classifier that was trained for something else: its weights would fit."""
    name = saved_class(document)
    if name is None or task not in CLASSIFYING_TASKS:
        return
    trained = "multiple-choice" if name.endswith("ForMultipleChoice") else _task_of(name)
    wanted = "text-classification" if task == "text-ranking" else task
    if trained in (*CLASSIFYING_TASKS, "multiple-choice") and trained != wanted:
        raise Declined(
            f"the head of this {name} was trained for {trained}, not {task}",
            "leave out --task, or import a checkpoint that is fine-tuned for it",
        )


def _task_of(name: str) -> str | None:
    name = name.removeprefix("TF").removeprefix("Flax")
    prefix = next((prefix for prefix in CLASS_PREFIXES if name.startswith(prefix)), None)
    if prefix is None or name in _BEAM_SEARCHES:
        return None
    return _BY_CLASS_SUFFIX.get(name.removeprefix(prefix))
