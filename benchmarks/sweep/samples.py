"""Inputs shaped as a tokenizer shapes them, and what plain transformers computes from them."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

Arrays = dict[str, Any]

_ANSWERS = r"((start|end|class_queries|masks_queries)_)?logits|pred_masks|predicted_depth"
_USUAL_TOKENS = {"pad": 0, "bos": 1, "eos": 2, "unk": 3, "mask": 4}


def vocabulary_size(config: Any) -> int:
    return getattr(config.get_text_config(), "vocab_size", None) or 200


def special_tokens(config: Any) -> dict[str, int]:
    text = config.get_text_config()
    found = {role: getattr(text, f"{role}_token_id", None) for role in _USUAL_TOKENS}
    return {
        role: index if type(index) is int and index < vocabulary_size(config) else usual
        for (role, usual), index in zip(_USUAL_TOKENS.items(), found.values(), strict=True)
    }


class Texts:
    def __init__(self, config: Any, random: np.random.Generator) -> None:
        self._random = random
        self._special = special_tokens(config)
        self._columns = len(getattr(config, "type_vocab_sizes", ()))  # TAPAS's table.
        reserved = [v for key, v in vars(config).items() if "_token_i" in key and type(v) is int]
        reserved += self._special.values()
        self._words = np.setdiff1d(np.arange(vocabulary_size(config)), reserved)

    def draw(self, batch: int, length: int, padding: str | None = None) -> Arrays:
        """With `padding`, each row is shorter than the one before, on the "left" or "right"."""
        ids = np.full((batch, length), self._special["pad"], np.int64)
        mask, segments = np.zeros_like(ids), np.zeros_like(ids)
        for row in range(batch):
            used = max(1, length - length * row // batch) if padding else length
            start = length - used if padding == "left" else 0
            end = start + used
            ids[row, start:end] = self._random.choice(self._words, used)
            ids[row, end - 1] = self._special["eos"] if used > 1 else ids[row, end - 1]
            mask[row, start:end] = 1
            segments[row, start + used // 2 : end] = 1
        if self._columns:
            segments = np.stack([segments] * self._columns, -1)
        boxes = np.sort(self._random.integers(0, 1000, (batch, length, 4)))
        return {"input_ids": ids, "attention_mask": mask, "token_type_ids": segments, "bbox": boxes}


def tensors(inputs: Mapping[str, Any]) -> dict[str, Any]:
    return {name: torch.tensor(value) for name, value in inputs.items()}


def logits_of(model: Any, inputs: Mapping[str, Any]) -> Arrays:
    with torch.no_grad():
        outputs = model(**tensors(inputs))
    names = [name for name in outputs if re.fullmatch(_ANSWERS, name)]
    # PP-LCNet gives its logits another name.
    return {name: outputs[name].numpy() for name in names} or {"logits": outputs[0].numpy()}
