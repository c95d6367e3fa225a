"""The built-in tasks, by the Hub's names for them."""

from collections.abc import Iterator
from typing import Any

from zoo.plugin import TaskSpec, hookimpl
from zoo_plugins.tasks import examples

_QUESTION = ("Who sings?", "Ada sings.")
_BOX = "({box[xmin]:.0f}, {box[ymin]:.0f}) to ({box[xmax]:.0f}, {box[ymax]:.0f})"
_MEASURES = {
    "audio-classification": "choices:Classes",
    "automatic-speech-recognition": "words:Speech",
    "depth-estimation": "pixels:Depths",
    "feature-extraction": "vectors:Vectors",
    "fill-mask": "choices:Blanks",
    "image-classification": "choices:Classes",
    "image-feature-extraction": "vectors:Vectors",
    "image-segmentation": "pixels:Masks",
    "image-text-to-text": "multimodal:NextTokensOfPictures",
    "image-to-text": "words:Words",
    "object-detection": "sets:Objects",
    "question-answering": "choices:Spans",
    "sentence-similarity": "vectors:Vectors",
    "summarization": "generation:NextTokens",
    "text-classification": "choices:Classes",
    "text-generation": "generation:NextTokens",
    "text-ranking": "choices:Ranking",
    "text2text-generation": "generation:NextTokens",
    "token-classification": "sets:Entities",
    "translation": "generation:NextTokens",
    "zero-shot-classification": "choices:Classes",
    "zero-shot-image-classification": "multimodal:Matches",
}


@hookimpl
def zoo_register_tasks() -> Iterator[TaskSpec]:
    # The first for each kind of input lends its samples to models whose task no plugin answers.
    yield _task("image-classification", "pictures.tasks:ImageClassification", takes=("image",))
    yield _task(
        "image-feature-extraction", "pictures.tasks:ImageFeatureExtraction", takes=("image",)
    )
    yield _task("image-to-text", "generation.tasks:ImageToText", takes=("image",))
    yield _task(
        "object-detection",
        "pictures.tasks:ObjectDetection",
        takes=("image",),
        columns=("{label}", _BOX),
        nothing="no objects found",
    )
    yield _task(
        "image-segmentation",
        "pictures.segmentation:ImageSegmentation",
        takes=("image",),
        columns=("{label}", "{area:.1%} of the picture"),
        nothing="no objects found",
    )
    yield _task("depth-estimation", "pictures.depth:DepthEstimation", takes=("image",))

    yield _task("audio-classification", "sound.tasks:AudioClassification", takes=("audio",))
    yield _task("automatic-speech-recognition", "sound.tasks:SpeechRecognition", takes=("audio",))

    yield _task("feature-extraction", "text.embeddings:FeatureExtraction")
    yield _task("fill-mask", "text.tokens:FillMask", example=("Paris is the [MASK] of France.",))
    yield _task(
        "token-classification",
        "text.tokens:TokenClassification",
        example=("Ada lives in London.",),
        columns=("{word}", "{label}"),
        nothing="no entities found",
    )
    yield _of_pairs(
        "question-answering", "text.tokens:QuestionAnswering", example=_QUESTION, best_in_full=True
    )
    yield _of_pairs(
        "sentence-similarity",
        "text.embeddings:SentenceSimilarity",
        example=("A cat.", "A kitten."),
        sentence_modules=True,
    )
    yield _of_pairs("text-classification", "text.classifiers:TextClassification")
    yield _of_pairs("text-ranking", "text.classifiers:TextRanking", example=_QUESTION)
    yield _of_pairs(
        "zero-shot-classification",
        "text.classifiers:ZeroShotClassification",
        example_for=examples.zero_shot,
    )

    yield _of_a_writer("summarization")
    yield _of_a_writer("text-generation", example=("Once upon a time",))
    yield _of_a_writer("text2text-generation", example_for=examples.translation)
    yield _of_a_writer("translation", example_for=examples.translation)

    yield _task(
        "image-text-to-text",
        "multimodal.chat:ImageTextToText",
        may_take=("image", "messages"),
        example_for=examples.about_a_picture,
    )
    yield _task(
        "zero-shot-image-classification",
        "multimodal.matching:ZeroShotImageClassification",
        takes=(),
        may_take=("image", "text"),
        example_for=examples.labels_of_a_picture,
        files=("logits_config.json",),
    )


def _task(
    name: str, target: str, columns: tuple[str, ...] = ("{label}",), **fields: Any
) -> TaskSpec:
    target, measure = f"{__name__}.{target}", f"{__name__}.measures.{_MEASURES[name]}"
    return TaskSpec(name=name, target=target, measure=measure, columns=columns, **fields)


def _of_a_writer(name: str, **fields: Any) -> TaskSpec:
    return _task(name, "generation.tasks:TextGeneration", may_take=("messages",), **fields)


def _of_pairs(name: str, target: str, **fields: Any) -> TaskSpec:
    return _task(name, target, may_take=("text_pair",), **fields)
