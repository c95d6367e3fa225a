"""The caches of a session's last texts, for later prompts that begin as they did."""

import threading
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from zoo.plugin import GraphInfo, TaskContext, kv_cache
from zoo_plugins.tasks.generation.rules import Tokens
from zoo_plugins.tasks.stored_model import main_graph

_MOST_BYTES = 512 << 20
_MOST_TEXTS = 8
_FEWEST_TOKENS = 16
"""A shorter beginning saves less than a batch of whole prompts does."""
_COARSE_GRAIN = 64


class Prefix(NamedTuple):
    tokens: Tokens
    cache: Mapping[str, Any]
    """Nothing writes to it, so threads share it."""
    can_be_cut: bool
    """A recurrent state, or a window that has slid, holds only for all of its tokens."""


class Prefixes:
    def __init__(self, graph: GraphInfo) -> None:
        self.grain = _COARSE_GRAIN if graph.precision or graph.quantizes_activations() else 1
        """In low precision a cache depends on the parts in which its text was read. So prompts are
        then always read in parts of this size, and only whole parts are used again."""
        states = kv_cache.states(graph)
        self._axes = {
            name: empty.shape.index(0)
            for name, empty in kv_cache.empty_cache(graph, 1).items()
            if name not in states and not empty.size
        }
        self._kept: list[Prefix] = []
        self._turn = threading.Lock()

    def longest(self, prompt: Tokens) -> tuple[int, Mapping[str, Any]]:
        """How many tokens need no reading, and their cache. The last has to be read, for logits."""
        with self._turn:
            lengths = [self._usable(kept, prompt[:-1]) for kept in self._kept]
            if (length := max(lengths, default=0)) < _FEWEST_TOKENS:
                return 0, {}
            self._kept.append(found := self._kept.pop(lengths.index(length)))
        return length, self._cut(found.cache, length) if found.can_be_cut else found.cache

    def keep(self, tokens: Tokens, cache: Mapping[str, Any], prompt_length: int) -> None:
        """`cache` is that of all the `tokens`."""
        can_be_cut = all(
            name in self._axes and value.shape[self._axes[name]] == len(tokens)
            for name, value in cache.items()
        )
        fitting = len(tokens) * _MOST_BYTES // max(_bytes_in(cache), 1)
        length = min(len(tokens) if self.grain == 1 else prompt_length, fitting)
        length -= length % self.grain
        if length < _FEWEST_TOKENS or (length < len(tokens) and not can_be_cut):
            return
        tokens, cache = tokens[:length], self._cut(cache, length) if can_be_cut else cache
        if any(self._usable(kept, tokens) == length for kept in list(self._kept)):
            return
        # A backend may write its next results into the same memory.
        new = Prefix(tokens, {name: np.array(value) for name, value in cache.items()}, can_be_cut)
        with self._turn:
            others = (
                each for each in self._kept if self._usable(new, each.tokens) < len(each.tokens)
            )
            self._kept = [*others, new][-_MOST_TEXTS:]
            while sum(_bytes_in(each.cache) for each in self._kept) > _MOST_BYTES:
                del self._kept[0]

    def _usable(self, kept: Prefix, tokens: Tokens) -> int:
        length = min(len(kept.tokens), len(tokens))
        differing = np.flatnonzero(kept.tokens[:length] != tokens[:length])
        shared = int(differing[0]) if len(differing) else length
        return shared - shared % self.grain if kept.can_be_cut or shared == len(kept.tokens) else 0

    def _cut(self, cache: Mapping[str, Any], length: int) -> dict[str, Any]:
        return {
            name: value[(slice(None),) * self._axes[name] + (slice(length),)]
            for name, value in cache.items()
        }


def prefixes_of(context: TaskContext) -> Prefixes:
    return Prefixes(main_graph(context.model))


def _bytes_in(cache: Mapping[str, Any]) -> int:
    return sum(value.nbytes for value in cache.values())
