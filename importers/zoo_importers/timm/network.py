"""A checkpoint as timm loads it, with its recipe for pictures and the names of its classes."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any
from unittest import mock

import timm
import torch
from timm.data import ImageNetInfo, infer_imagenet_subset, resolve_model_data_config

from zoo.plugin import ZooError
from zoo_importers._transformers.loading import read_state
from zoo_importers._wording import some_of

_LOAD = torch.nn.Module.load_state_dict


class Network(torch.nn.Module):  # type: ignore[misc]
    """From pixels to logits, or to the pooled features that the classifier would get."""

    def __init__(self, model: Any, document: Mapping[str, Any], classifies: bool) -> None:
        super().__init__()
        self.model, self.document, self.classifies = model, document, classifies
        self.output = "logits" if classifies else "image_embeds"
        self.recipe = resolve_model_data_config(model)
        self.labels = _labels(model) if classifies else []

    def forward(self, pixel_values: Any) -> Any:
        if self.classifies or not self.model.num_classes:
            return self.model(pixel_values)
        return self.model.forward_head(self.model.forward_features(pixel_values), pre_logits=True)


def load_network(
    folder: Path, document: Mapping[str, Any], files: Sequence[Path], classifies: bool
) -> Network:
    """timm reads config.json itself, and is given exactly the weights that were imported."""
    state = {key.removeprefix("timm_model."): value for key, value in read_state(files).items()}
    if not state:
        raise ZooError(f"{files[0].name} holds no weights", "download or save the model again")
    with mock.patch.object(torch.nn.Module, "load_state_dict", _load_whole):
        model = timm.create_model(
            f"local-dir:{folder}",
            pretrained=True,
            pretrained_cfg_overlay={"source": None, "state_dict": state},
            exportable=True,
        )
    network: Network = Network(model, document, classifies).float().eval().requires_grad_(False)
    return network


def _load_whole(model: Any, *arguments: Any, **options: Any) -> Any:
    """Where a config does not fit its weights, timm may leave a layer random."""
    report = _LOAD(model, *arguments, **options)
    if report.missing_keys:
        raise ZooError(
            f"the model needs weights that the files lack: {some_of(report.missing_keys, 4)}",
            "use the config.json that was saved with these weights",
        )
    return report


def _labels(model: Any) -> list[str]:
    """Without names of its own, timm takes a model with as many classes for ImageNet's."""
    count, names = model.num_classes, model.pretrained_cfg.get("label_names")
    if isinstance(names, Mapping):
        return [str(names.get(str(at), f"LABEL_{at}")) for at in range(count)]
    if names and len(names) != count:
        raise ZooError(
            f"config.json has {len(names)} label_names for {count} classes",
            "give one for each class, or none",
        )
    if not names and (subset := infer_imagenet_subset(model)):
        names = map(ImageNetInfo(subset).index_to_description, range(count))
    return list(map(str, names or (f"LABEL_{at}" for at in range(count))))
