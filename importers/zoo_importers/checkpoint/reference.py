"""The checkpoint as transformers runs it. It shares no arithmetic with the graph."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from zoo.plugin import Snapshot
from zoo_importers._transformers.adapters import run_by_peft
from zoo_importers._transformers.loading import (
    LoadedModel,
    cannot_be_reference,
    load_model,
    running_transformers,
)
from zoo_importers._transformers.sentences import sentence_embedder
from zoo_importers._transformers.session import TransformersSession
from zoo_importers.checkpoint.survey import Survey
from zoo_importers.checkpoint.tasks import EMBEDDING_TASKS

# transformers checks these strictly, and older releases saved what it now refuses.
_LABEL_KEYS = ("id2label", "label2id", "problem_type")


def without_labels(document: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in document.items() if key not in _LABEL_KEYS}


def reference_session(snapshot: Snapshot, survey: Survey) -> TransformersSession:
    config = without_labels(survey.document)
    classes = 2 if survey.task == "question-answering" else survey.config.classes
    config |= {"model_type": survey.model_type, "num_labels": classes, "return_dict": True}
    loaded = load_model(config, [snapshot.fetch(file) for file in survey.tensor_files], survey.task)
    loaded = run_by_peft(loaded, snapshot, survey.adapter)
    _check_faithful(loaded, survey)
    names = _output_names(loaded, survey)
    with running_transformers():
        embed = sentence_embedder(survey.sentence, snapshot) if survey.sentence else None

    def forward(**inputs: Any) -> dict[str, Any]:
        result = loaded.model(**inputs)
        outputs = {name: result[name] for name in names}
        if embed is not None:
            hidden = result["last_hidden_state"]
            outputs["sentence_embedding"] = embed(hidden, inputs["attention_mask"])
        return outputs

    session = TransformersSession(forward, loaded.model)
    # Some configs load and then fail, such as FlauBERT's pre-norm in transformers 5.27.
    session.run(
        {name: np.full((1, 1), name == "attention_mask", np.int64) for name in survey.inputs}
    )
    return session


def _check_faithful(loaded: LoadedModel, survey: Survey) -> None:
    if any("distance_embedding" in name for name in loaded.ignored):
        raise cannot_be_reference("it ignores position_embedding_type, which these weights use")
    invented = [
        name
        for name in loaded.invented
        if not (survey.task in EMBEDDING_TASKS and name.startswith("pooler."))
        and not (survey.config.sinusoidal and name.endswith("position_embeddings.weight"))
        # The decoder reads its own bias, and never the one that it is tied to.
        and not name.endswith(("predictions.bias", "lm_head.bias"))
    ]
    if invented and survey.config.pruned_heads:
        raise cannot_be_reference("it ignores pruned_heads, which these weights use")
    if invented:
        raise cannot_be_reference(f"it would make up the weights {', '.join(invented[:4])}")


def _output_names(loaded: LoadedModel, survey: Survey) -> tuple[str, ...]:
    if survey.task == "question-answering":
        return ("start_logits", "end_logits")
    if survey.task not in EMBEDDING_TASKS:
        return ("logits",)
    has_pooler = hasattr(loaded.model, "pooler") and not any(
        name.startswith("pooler.") for name in loaded.invented
    )
    if has_pooler and survey.task == "feature-extraction":
        return ("last_hidden_state", "pooler_output")
    return ("last_hidden_state",)
