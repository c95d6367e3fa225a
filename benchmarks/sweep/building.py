"""Saving a small seeded model as a checkpoint, once transformers has shown that it runs."""

import math
import shutil
from pathlib import Path
from typing import Any

import numpy as np
import torch

from .multimodal import save_processor
from .preprocessing import save_image_processor, save_tokenizer
from .samples import Texts, logits_of
from .shrinking import small_config
from .subjects import MULTIMODAL_TASKS, PICTURE_TASKS, Subject, auto_class

_MOST_PARAMETERS = 30_000_000


def build(subject: Subject, folder: Path) -> None:
    config = small_config(*subject)
    config.architectures = []
    make = auto_class(subject).from_config
    with torch.device("meta"):
        size = sum(parameter.numel() for parameter in make(config).parameters())
    if size > _MOST_PARAMETERS:
        raise ValueError(f"it still has {size / 1e6:.0f} million parameters")
    draft = folder.with_name(f"{folder.name}.draft")
    shutil.rmtree(draft, ignore_errors=True)
    draft.mkdir(parents=True)
    if subject.task in MULTIMODAL_TASKS:
        save_processor(config, draft, subject.task)
    torch.manual_seed(0)
    model = make(config, dtype=torch.float32).eval()
    with torch.no_grad():
        _strengthen(model)
        if subject.task in MULTIMODAL_TASKS:
            inputs = {}
        elif subject.task in PICTURE_TASKS:
            inputs = save_image_processor(model.config, draft, subject.task)
            _calibrate(model, inputs)
        else:
            names = save_tokenizer(model.config, draft)
            drawn = Texts(model.config, np.random.default_rng(0)).draw(2, 12)
            inputs = {name: drawn[name] for name in names}
    model.save_pretrained(draft)
    if model.config.model_type != config.model_type:  # It took only the config's text part.
        config.architectures = model.config.architectures
        config.save_pretrained(draft)
    if inputs:
        _check_telling(load(subject, draft), inputs)
    draft.rename(folder)


def load(subject: Subject, folder: Path) -> Any:
    loader = auto_class(subject)
    return loader.from_pretrained(folder, dtype=torch.float32, attn_implementation="eager").eval()


def _strengthen(model: Any) -> None:
    """Fresh weights are so small, or so plain, that a dropped mask or bias would not show."""
    for module in model.modules():
        for name, weight in module.named_parameters(recurse=False):
            if not weight.requires_grad:
                continue
            if name == "weight" and isinstance(module, torch.nn.Embedding):
                weight.normal_(0, 0.3)
            elif name == "weight" and isinstance(module, torch.nn.Linear | torch.nn.Conv2d):
                weight.normal_(0, 1 / math.sqrt(weight[0].numel()))
            elif name == "weight" and isinstance(module, torch.nn.BatchNorm2d):
                weight.normal_(1, 0.1)
            else:
                weight.add_(torch.randn_like(weight), alpha=0.1)


def _calibrate(model: Any, inputs: dict[str, Any]) -> None:
    """Without real statistics in its batch norms, a deep network forgets its input."""
    norms = [m for m in model.modules() if isinstance(m, torch.nn.modules.batchnorm._BatchNorm)]
    for norm in norms:
        norm.train().momentum = 1.0
    if norms:
        pixels = inputs["pixel_values"]  # Checks draw noise, which has to stay in range too.
        logits_of(model, {"pixel_values": torch.tensor(pixels).add(torch.randn(pixels.shape))})
    for norm in norms:
        norm.eval().running_var.clamp_(min=0.05)


def _check_telling(model: Any, inputs: dict[str, Any]) -> None:
    for name, logits in logits_of(model, inputs).items():
        if not np.isfinite(logits).all():
            raise ValueError(f"its {name} are not finite")
        if np.abs(logits[0] - logits[1]).max() < 2e-3 * np.abs(logits).max():
            raise ValueError(f"its {name} hardly depend on the input")
