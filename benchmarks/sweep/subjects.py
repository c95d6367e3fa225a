"""The model types and tasks that the sweep covers, as transformers lists them."""

from typing import Any, NamedTuple

# A type's first trial is the first of these that it has.
AUTO_CLASSES = {
    "fill-mask": "AutoModelForMaskedLM",
    "text-generation": "AutoModelForCausalLM",
    "image-classification": "AutoModelForImageClassification",
    "text-classification": "AutoModelForSequenceClassification",
    "question-answering": "AutoModelForQuestionAnswering",
    "image-segmentation": "AutoModelForSemanticSegmentation AutoModelForUniversalSegmentation "
    "AutoModelForInstanceSegmentation",
    "depth-estimation": "AutoModelForDepthEstimation",
    "zero-shot-image-classification": "AutoModelForZeroShotImageClassification",
    "image-text-to-text": "AutoModelForImageTextToText",
}
TASKS = tuple(AUTO_CLASSES)
PICTURE_TASKS = ("image-classification", "image-segmentation", "depth-estimation")
CHAT = "image-text-to-text"
MULTIMODAL_TASKS = ("zero-shot-image-classification", CHAT)
# Each other type has a processor of its own, which zoo refuses by name.
_CHAT_TYPES = ("idefics3", "llava", "smolvlm", "vipllava")


class Subject(NamedTuple):
    model_type: str
    task: str

    @property
    def name(self) -> str:
        return f"{self.model_type}.{self.task}"


def auto_class(subject: Subject) -> Any:
    return _classes_by_type(subject.task)[subject.model_type]


def _classes_by_type(task: str) -> dict[str, Any]:
    import transformers

    classes = [getattr(transformers, name) for name in reversed(AUTO_CLASSES[task].split())]
    found = {kind: each for each in classes for kind in each._model_mapping._model_mapping}
    return {kind: found[kind] for kind in _CHAT_TYPES} if task == CHAT else found


def all_subjects() -> list[Subject]:
    """One task of every type, then a second one of those that have it, and so on."""
    tasks: dict[str, list[str]] = {}
    for task in TASKS:
        for model_type in _classes_by_type(task):
            tasks.setdefault(model_type, []).append(task)
    return [
        Subject(model_type, own[turn])
        for turn in range(len(TASKS))
        for model_type, own in sorted(tasks.items())
        if turn < len(own)
    ]
