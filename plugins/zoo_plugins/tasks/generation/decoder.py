"""Feeds growing rows of tokens to a decoder's graph, with its cache or without one."""

import copy
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from zoo.plugin import DimRange, GraphInfo, Run, ZooError, kv_cache
from zoo_plugins.tasks.generation.prefixes import Prefixes
from zoo_plugins.tasks.generation.rules import Scores, Tokens
from zoo_plugins.tasks.generation.settings import decoder_config
from zoo_plugins.tasks.stored_model import INPUTS_HINT
from zoo_plugins.tasks.text import graph as text_graph
from zoo_plugins.tasks.text.model import TextModel

_PROMPT_PART = 1024
"""A longer prompt is read in parts, since its logits and attention would take gigabytes."""
_ROLES = {
    "input_ids": "ids",
    "decoder_input_ids": "ids",
    "inputs_embeds": "ids",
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
_LATER_STEPS = "decoder_with_past"
_OF_ENCODER = ".encoder."
_REREADING = ("phi3", "phi4", "phimoe")
"""At LongRoPE's switch, `generate` drops the cache of these types. Others go on with theirs."""


class Decoder:
    """A text's way through a graph. `context` is what the encoder gave it.

    For a graph that reads vectors, `embed` makes them of new tokens and the count of earlier ones.
    """

    def __init__(
        self,
        model: TextModel,
        graph: GraphInfo,
        run_unchecked: Run,
        context: Mapping[str, Any],
        embed: Callable[[Tokens, int], np.ndarray] | None = None,
    ) -> None:
        self._embed = embed
        self._model, self._graph, self._run_unchecked = model, graph, run_unchecked
        fillable = _ROLES.keys() - ({"inputs_embeds"} if embed is None else set())
        self._varying = [info for info in graph.inputs if info.name in fillable]
        self._least_rows = self._batch = self._sizes("ids", 0).low
        self.most_rows = self._sizes("ids", 0).high
        # optimum may keep the steps after the first in a graph of their own.
        self._later = next((g for g in model.model.graphs if g.name == _LATER_STEPS), graph)
        # What the encoder gave is the same at every step, though optimum's graphs repeat it.
        self._carried = {
            name: output
            for name, output in kv_cache.carried(self._later).items()
            if name not in context and _OF_ENCODER not in name
        }
        self._context = _taken(graph, context)
        self._start_afresh()
        self._check_inputs()
        self._lengths = self._sizes("ids", 1)
        self.part = self._lengths.high
        """The most tokens that it reads in one step."""
        self._prefixes: Prefixes | None = None
        self._prompt_length = 0
        config = decoder_config(model.config)
        self.switch = _longrope_switch(config)
        self._rereads = str(config.get("model_type")).startswith(_REREADING)
        # optimum's graphs read only one token after a cache.
        self._reads_parts = kv_cache.BRANCH not in self._feed and self._later is graph
        if self._reads_parts:
            self.part = min(self.part or _PROMPT_PART, _PROMPT_PART)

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
        if self.switch and self.switch >= (self._lengths.high or math.inf):
            limits.append(self.switch + 1)  # It cannot be given a longer text at once.
        if isinstance(positions, int) and positions > 0:
            limits.append(positions - text_graph.first_position(config))
        return min(filter(None, limits), default=None)

    def resume(self, prefixes: Prefixes, prompt: Tokens) -> None:
        """Starts from the cache of an earlier text, if one began as this prompt does."""
        if not (self._carried and self._reads_parts) or self._passes_switch(len(prompt)):
            return
        if prefixes.grain > 1:
            if prefixes.grain > (self.part or math.inf):
                return
            self.part = prefixes.grain
        self._prefixes, self._prompt_length = prefixes, len(prompt)
        self._cached, cache = prefixes.longest(prompt)
        self._feed |= cache

    def remember(self, tokens: Tokens) -> None:
        """Leaves the cache for later prompts. What it has read is a beginning of `tokens`."""
        if self._prefixes is not None and not self._passes_switch(self._cached):
            cache = {name: self._feed[name] for name in self._carried}
            self._prefixes.keep(tokens[: self._cached], cache, self._prompt_length)
        self._prefixes = None

    def scores(self, tokens: Sequence[int] | Tokens) -> Scores:
        """The logits of the token after these, which begin with those of the last call."""
        scores: Scores = self.row_scores(np.asarray(tokens)[None])[0]
        return scores

    def row_scores(self, rows: Tokens) -> Scores:
        """The same for each row of a batch."""
        if not self._carried:
            return self._step(rows)
        length = rows.shape[1]
        if self.switch and self._cached <= self.switch < length:
            if self._rereads:
                self._start_afresh()
            if not self._cached:
                # The last position of a step picks the frequencies for all of its tokens.
                scores = self._step(rows[:, : self.switch + 1])
                if self._cached == length:
                    return scores
        while self.part and length - self._cached > self.part:
            self._step(rows[:, self._cached : self._cached + self.part])
        return self._step(rows[:, self._cached :])

    def branched(self, origins: Sequence[int]) -> "Decoder":
        """A decoder whose rows go on from these rows of this one."""
        other = copy.copy(self)
        other._batch = max(len(origins), self._least_rows)
        taken = np.resize(origins, other._batch)
        if other._batch != self._batch:  # Its rows are all alike, so their order does not matter.
            other._context = {name: value[taken] for name, value in self._context.items()}
            other._is_steady = False
        cache = {name: self._feed[name][taken] for name in self._carried}
        other._feed = self._feed | other._context | cache
        return other

    def _passes_switch(self, length: int) -> bool:
        return length > (self.switch or math.inf)

    def _start_afresh(self) -> None:
        self._feed = kv_cache.empty_cache(self._graph, self._batch) | self._context
        self._cached = 0
        self._is_steady = False

    def _step(self, new: Tokens) -> Scores:
        feed, cached, (count, length) = self._feed, self._cached, new.shape
        padding = 0 if self._carried else max(self._lengths.low - length, 0)
        if count < self._batch:
            new = np.resize(new, (self._batch, length))
        for info in self._varying:
            if self._embed and info.name == "inputs_embeds":
                feed[info.name] = self._embed(new, cached).astype(info.dtype, copy=False)
            else:
                feed[info.name] = _input(_ROLES[info.name], new, cached, padding, info.dtype)
        # Once one token after a cache has passed the checks, so would each further one.
        run = self._run_unchecked if self._is_steady else self._model.run_graph
        graph = self._later if cached else self._graph
        outputs = run(graph.name, feed if self._reads_parts else _taken(graph, feed))
        if not (cached or self._reads_parts):  # Its first step makes the encoder's part, for good.
            made = {kv_cache.as_input(k): v for k, v in outputs.items() if _OF_ENCODER in k}
            self._context = self._context | made
            feed |= made
        if self._carried:
            self._is_steady = cached > 0 and length == 1
            self._cached += length
            for name, output in self._carried.items():
                feed[name] = outputs[output]
            if kv_cache.BRANCH in feed:
                feed[kv_cache.BRANCH] = np.ones_like(feed[kv_cache.BRANCH])
        logits = outputs["logits"]
        if logits.ndim != 3:
            raise self._model.lacks("a score for every word at each position")
        return np.array(logits[:count, -1 - padding], np.float32)

    def _sizes(self, role: str, axis: int) -> DimRange:
        inputs = [info for info in self._varying if _ROLES[info.name] == role]
        return text_graph.common_sizes(inputs, self._graph.dims, axis)

    def _check_inputs(self) -> None:
        for info in self._graph.inputs:
            if info not in self._varying and info.name not in self._feed:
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


class Beams:
    """Rows that branch from one prompt. They are one batch, unless the graph takes fewer rows."""

    def __init__(self, decoder: Decoder) -> None:
        self._decoders = [decoder]
        self._places = [(0, 0)]
        """The decoder that has each row, and where."""
        self._is_first = True

    def scores(self, rows: Sequence[Tokens], origins: Sequence[int]) -> Scores:
        """Each row is one token longer than its origin among the rows of the last call."""
        first = self._decoders[0]
        if self._is_first:
            self._is_first, scores = False, first.row_scores(np.stack(rows))
            first.remember(rows[0])
            return scores
        places = [self._places[origin] for origin in origins]
        if len(self._decoders) == 1 and len(rows) <= (first.most_rows or math.inf):
            if list(origins) != list(range(len(self._places))):
                self._decoders = [first.branched(origins)]
            self._places = [(0, row) for row in range(len(rows))]
            return self._decoders[0].row_scores(np.stack(rows))
        self._decoders = [self._decoders[at].branched([row]) for at, row in places]
        self._places = [(at, 0) for at in range(len(rows))]
        return np.stack(list(map(Decoder.scores, self._decoders, rows)))


def _taken(graph: GraphInfo, feed: Mapping[str, Any]) -> dict[str, Any]:
    return {info.name: feed[info.name] for info in graph.inputs if info.name in feed}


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


def _input(role: str, new: Tokens, cached: int, padding: int, dtype: str) -> np.ndarray:
    rows, length = new.shape
    if role == "mask":
        mask = np.ones((rows, cached + length + padding), dtype)
        mask[:, cached + length :] = 0
        return mask
    values = np.zeros((rows, length + padding), dtype)
    if role == "ids":
        values[:, :length] = new
    elif role == "positions":
        values[:] = np.arange(cached, cached + length + padding)
    return values
