"""Feeds a growing row of tokens to a decoder's graph, with its cache or without one."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from zoo.plugin import DimRange, GraphInfo, Run, ZooError, kv_cache
from zoo_plugins.tasks.generation.rules import Scores
from zoo_plugins.tasks.generation.settings import decoder_config
from zoo_plugins.tasks.stored_model import INPUTS_HINT
from zoo_plugins.tasks.text import graph as text_graph
from zoo_plugins.tasks.text.model import TextModel

_PROMPT_PART = 1024
"""A longer prompt is read in parts, since its logits and attention would take gigabytes."""
_ROLES = {
    "input_ids": "ids",
    "decoder_input_ids": "ids",
    "attention_mask": "mask",
    "decoder_attention_mask": "mask",
    "position_ids": "positions",
    "token_type_ids": "segments",
}
_POSITION_KEYS = (
    "max_target_positions",
    "max_decoder_position_embeddings",
    "max_position_embeddings",
    "n_positions",
    "max_seq_len",
)
_REREADING = ("phi3", "phi4", "phimoe")
"""At LongRoPE's switch, `generate` drops the cache of these types. Others go on with theirs."""


class Decoder:
    """One row's way through a graph. `context` is what the encoder gave it."""

    def __init__(
        self, model: TextModel, graph: GraphInfo, run_unchecked: Run, context: Mapping[str, Any]
    ) -> None:
        self._model, self._graph, self._run_unchecked = model, graph, run_unchecked
        self._varying = [info for info in graph.inputs if info.name in _ROLES]
        self._batch = self._sizes("ids", 0).low
        # What the encoder gave is the same at every step, though optimum's graphs repeat it.
        self._carried = {
            name: output for name, output in kv_cache.carried(graph).items() if name not in context
        }
        self._context = {i.name: context[i.name] for i in graph.inputs if i.name in context}
        self._start_afresh()
        self._check_inputs()
        self._lengths = self._sizes("ids", 1)
        self._part = self._lengths.high
        config = decoder_config(model.config)
        self._switch = _longrope_switch(config)
        self._rereads = str(config.get("model_type")).startswith(_REREADING)
        if kv_cache.BRANCH not in self._feed:
            self._part = min(self._part or _PROMPT_PART, _PROMPT_PART)

    def limit(self) -> int | None:
        """How many tokens the prompt and the new text may have together."""
        config = decoder_config(self._model.config)
        positions = next((config[key] for key in _POSITION_KEYS if key in config), None)
        dims = self._graph.dims
        limits = [self._sizes("mask", 1).high, dims.get("total_sequence", DimRange()).high]
        # With a cache, `sequence` only says how much is read at once.
        if not self._carried:
            limits.append(self._lengths.high)
        elif past := dims.get("past_sequence", DimRange()).high:
            limits.append(past + 1)
        if self._switch and self._switch >= (self._lengths.high or math.inf):
            limits.append(self._switch + 1)  # It cannot be given a longer text at once.
        if isinstance(positions, int) and positions > 0:
            limits.append(positions - text_graph.first_position(config))
        return min(filter(None, limits), default=None)

    def scores(self, tokens: list[int]) -> Scores:
        """The logits of the token after these, which begin with those of the last call."""
        if not self._carried:
            return self._step(tokens)
        if self._switch and self._cached <= self._switch < len(tokens):
            if self._rereads:
                self._start_afresh()
            if not self._cached:
                # The last position of a step picks the frequencies for all of its tokens.
                scores = self._step(tokens[: self._switch + 1])
                if self._cached == len(tokens):
                    return scores
        while self._part and len(tokens) - self._cached > self._part:
            self._step(tokens[self._cached : self._cached + self._part])
        return self._step(tokens[self._cached :])

    def _start_afresh(self) -> None:
        self._feed = kv_cache.empty_cache(self._graph, self._batch) | self._context
        self._cached = 0
        self._is_steady = False

    def _step(self, new: list[int]) -> Scores:
        feed, cached = self._feed, self._cached
        padding = 0 if self._carried else max(self._lengths.low - len(new), 0)
        for info in self._varying:
            row = _row(_ROLES[info.name], new, cached, padding).astype(info.dtype, copy=False)
            feed[info.name] = row[None].repeat(self._batch, axis=0)
        # Once one token after a cache has passed the checks, so would each further one.
        run = self._run_unchecked if self._is_steady else self._model.run_graph
        outputs = run(self._graph.name, feed)
        if self._carried:
            self._is_steady = cached > 0 and len(new) == 1
            self._cached += len(new)
            for name, output in self._carried.items():
                feed[name] = outputs[output]
            if kv_cache.BRANCH in feed:
                feed[kv_cache.BRANCH] = np.ones_like(feed[kv_cache.BRANCH])
        logits = outputs["logits"]
        if logits.ndim != 3:
            raise self._model.lacks("a score for every word at each position")
        return np.array(logits[0, -1 - padding], np.float32)

    def _sizes(self, role: str, axis: int) -> DimRange:
        inputs = [info for info in self._varying if _ROLES[info.name] == role]
        return text_graph.common_sizes(inputs, self._graph.dims, axis)

    def _check_inputs(self) -> None:
        for info in self._graph.inputs:
            if info.name not in _ROLES and info.name not in self._feed:
                raise ZooError(f"generation cannot fill the model's input {info.name}", INPUTS_HINT)
        if not any(_ROLES[info.name] == "ids" for info in self._varying):
            raise ZooError("the decoder has no input called input_ids", INPUTS_HINT)
        if self._carried and (least := self._sizes("ids", 1).low) > 1:
            raise ZooError(
                f"generation feeds one token a step, and the model takes at least {least}",
                "import it without a --dim for the sequence, or with --dim sequence=1",
            )
        if not any(info.name == "logits" for info in self._graph.outputs):
            raise self._model.lacks("an output called logits")


def _longrope_switch(config: Mapping[str, Any]) -> int | None:
    """The length past which LongRoPE turns every key by its other frequencies."""
    rope = config.get("rope_scaling") or config.get("rope_parameters")
    if not isinstance(rope, dict):
        return None
    key = "original_max_position_embeddings"
    for group in (rope, *(each for each in rope.values() if isinstance(each, dict))):
        # Its type is no sure sign: the first Phi-3 models called it `su`, and then `yarn`.
        if "long_factor" in group and isinstance(length := config.get(key, group.get(key)), int):
            return length
    return None


def _row(role: str, new: list[int], cached: int, padding: int) -> np.ndarray:
    if role == "ids":
        return np.array(new + [0] * padding)
    if role == "mask":
        return np.arange(cached + len(new) + padding) < cached + len(new)
    if role == "positions":
        return np.arange(cached, cached + len(new) + padding)
    return np.zeros(len(new) + padding)
