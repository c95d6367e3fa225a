"""The model types and tasks that the sweep covers, as transformers lists them."""

from typing import Any, NamedTuple

# A type's first trial is the first of these that it has.
AUTO_CLASSES = {
    "fill-mask": "AutoModelForMaskedLM",
    "text-generation": "AutoModelForCausalLM",
    "image-classification": "AutoModelForImageClassification",
    "text-classification": "AutoModelForSequenceClassification",
    "question-answering": "AutoModelForQuestionAnswering",
}
TASKS = tuple(AUTO_CLASSES)


class Subject(NamedTuple):
    model_type: str
    task: str

    @property
    def name(self) -> str:
        return f"{self.model_type}.{self.task}"


def auto_class(task: str) -> Any:
    import transformers

    return getattr(transformers, AUTO_CLASSES[task])


def all_subjects() -> list[Subject]:
    """One task of every type, then a second one of those that have it, and so on."""
    tasks: dict[str, list[str]] = {}
    for task in TASKS:
        for model_type in auto_class(task)._model_mapping._model_mapping:
            tasks.setdefault(model_type, []).append(task)
    return [
        Subject(model_type, own[turn])
        for turn in range(len(TASKS))
        for model_type, own in sorted(tasks.items())
        if turn < len(own)
    ]
