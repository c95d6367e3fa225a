"""The decoder as transformers runs it. It shares no arithmetic with the graph."""

from typing import Any

import torch

from zoo.plugin import Snapshot
from zoo_importers._transformers.adapters import run_by_peft
from zoo_importers._transformers.cache import cache_from, cache_keyword, present_of
from zoo_importers._transformers.loading import cannot_be_reference, load_model
from zoo_importers._transformers.session import TransformersSession
from zoo_importers.checkpoint.decoding.survey import DecoderSurvey
from zoo_importers.checkpoint.reference import without_labels


def decoder_session(snapshot: Snapshot, survey: DecoderSurvey) -> TransformersSession:
    model_type = survey.model_type
    # As AutoConfig does: Mistral's own class has one window for all layers.
    if model_type == "mistral" and survey.config.layer_types is not None:
        model_type = "ministral"
    config = without_labels(survey.document) | {"model_type": model_type, "return_dict": True}
    loaded = load_model(config, [snapshot.fetch(file) for file in survey.tensor_files], survey.task)
    loaded = run_by_peft(loaded, snapshot, survey.adapter)
    if loaded.invented:
        raise cannot_be_reference(f"it would make up the weights {', '.join(loaded.invented[:4])}")

    def forward(input_ids: Any, attention_mask: Any, **past: Any) -> dict[str, Any]:
        cache = cache_from(past)
        result = loaded.model(
            input_ids=input_ids,
            attention_mask=attention_mask,
            position_ids=_positions(attention_mask)[:, -input_ids.shape[1] :],
            use_cache=True,
            **{cache_keyword(loaded.model): cache},
        )
        return {"logits": result.logits, **present_of(cache)}

    return TransformersSession(forward, loaded.model)


def _positions(mask: Any) -> Any:
    """Those of `generate` for real tokens, and those of a plain call for padding."""
    kept = mask.bool()
    return torch.where(kept, kept.cumsum(1) - 1, torch.arange(mask.shape[1]))
