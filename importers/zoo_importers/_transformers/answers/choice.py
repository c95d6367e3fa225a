"""Which of the original's pipelines answers for a model."""

from importlib.util import find_spec
from pathlib import Path
from typing import Any

from zoo.plugin import ImportRequest, OriginalTask, Plan, Unavailable, ZooError
from zoo_importers._pretrained.sentence_modules import ModuleList
from zoo_importers._transformers.loading import reference_name, running_transformers

_SENTENCE_TASKS = ("sentence-similarity", "text-ranking")


def original_task(
    request: ImportRequest,
    plan: Plan,
    model: Any,
    listing: ModuleList | None,
    *,
    own_code: bool = False,
) -> OriginalTask:
    """`model` is loaded already. All else the original reads by itself, from the folder."""
    folder = request.snapshot.fetch(plan.files[0]).parent
    if listing is not None or plan.task in _SENTENCE_TASKS:
        return _of_sentences(request, plan, folder, own_code)
    with running_transformers():
        from zoo_importers._transformers.answers import generation, media, multimodal, text

        kind = {**text.TASKS, **media.TASKS, **generation.TASKS}.get(plan.task or "")
        if kind is media.Transcription and model.can_generate():
            kind = generation.Transcription
        if plan.task == "image-text-to-text":
            kind = multimodal.Chat
        elif hasattr(model, "get_text_features") and hasattr(model, "get_image_features"):
            kind = multimodal.Matching
        if kind is None:
            raise ZooError(f"{reference_name()} has no pipeline for {plan.task}")
        return kind(model, folder, own_code)


def _of_sentences(request: ImportRequest, plan: Plan, folder: Path, own_code: bool) -> OriginalTask:
    if find_spec("sentence_transformers") is None:
        raise Unavailable(
            "sentence-transformers is not installed", "pip install sentence-transformers"
        )
    # It loads the weights itself, and knows only those of the usual names.
    chosen = Path(request.file or request.snapshot.file or "config.json").name
    if chosen not in ("config.json", "model.safetensors") or any(folder.glob("adapter_config.*")):
        raise ZooError("sentence-transformers would load other weights from this folder")
    with running_transformers():
        from zoo_importers._transformers.answers.sentences import Embedding, Ranking

        root = folder.parent if folder.name == "0_Transformer" else folder
        embeds = plan.task in ("sentence-similarity", "feature-extraction")
        return (Embedding if embeds else Ranking)(root, plan.task, own_code)
