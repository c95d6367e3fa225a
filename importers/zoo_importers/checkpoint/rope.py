"""Rotary positions: how config.json spells them, and the frequencies that follow from it."""

import math
from collections.abc import Callable, Mapping
from typing import Annotated, Any

import msgspec
import numpy as np
from msgspec import Meta, Struct

from zoo_importers._pretrained.weights.stored import Floats
from zoo_importers.checkpoint.keys import unsupported

_GROUPS = ("rope_scaling", "rope_parameters")
ROPE_KEYS = (*_GROUPS, "rope_theta", "partial_rotary_factor", "original_max_position_embeddings")

_Positive = Annotated[float, Meta(gt=0, le=1e18)]
_NotNegative = Annotated[float, Meta(ge=0, le=1e18)]


class Rope(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """The names are those of transformers' `rope_parameters`."""

    rope_type: str = "default"
    rope_theta: Annotated[float, Meta(gt=1, le=1e18)] = 10000.0
    partial_rotary_factor: Annotated[float, Meta(gt=0, le=1)] = 1.0
    factor: _Positive = 1.0
    original_max_position_embeddings: _Positive

    # Llama 3
    low_freq_factor: _Positive = 1.0
    high_freq_factor: _Positive = 4.0

    # YaRN
    attention_factor: _Positive | None = None
    beta_fast: _NotNegative = 0.0
    beta_slow: _NotNegative = 0.0
    mscale: _NotNegative = 0.0
    mscale_all_dim: _NotNegative = 0.0
    truncate: bool = True
    finetuned: bool = False
    """Left by YaRN's own code. transformers does not read it."""
    attn_factor: float | None = None
    """For vLLM, in DeepSeek's Qwen3. transformers does not read it either."""

    # LongRoPE
    short_factor: tuple[_Positive, ...] = ()
    long_factor: tuple[_Positive, ...] = ()

    @property
    def switch(self) -> int | None:
        """The length past which the long factors take over."""
        return int(self.original_max_position_embeddings) if self.rope_type == "longrope" else None

    @property
    def reach(self) -> int:
        """The length that the scaling stretches the trained one to, where the config omits it."""
        stretches = self.rope_type in ("linear", "yarn")
        return int(self.original_max_position_embeddings * self.factor) if stretches else 0

    @property
    def gain(self) -> float:
        """What queries and keys are multiplied by as they turn."""
        if self.rope_type not in ("yarn", "longrope"):
            return 1.0
        if self.attention_factor is not None:
            return self.attention_factor
        if self.switch:
            return math.sqrt(1 + math.log(max(self.factor, 1), max(self.switch, 2)))
        growth = 0.1 * math.log(max(self.factor, 1))
        if self.mscale and self.mscale_all_dim:
            return (1 + growth * self.mscale) / (1 + growth * self.mscale_all_dim)
        return 1 + growth

    def width(self, head_size: int) -> int:
        """How many of a head's numbers turn: the first ones."""
        return int(head_size * self.partial_rotary_factor)

    def frequencies(self, head_size: int, *, long: bool = False) -> Floats:
        """Radians for each position, for each pair of a head's numbers."""
        # Rounded where transformers rounds: far positions multiply the last bit into a real angle.
        width = self.width(head_size)
        exponents = np.arange(0, width, 2, dtype=np.float32) / np.float32(width)
        periods = (self.rope_theta ** exponents.astype(np.float64)).astype(np.float32)
        if self.switch:
            periods *= np.array(self.long_factor if long else self.short_factor, np.float32)
        plain = np.reciprocal(periods)
        slowed = _SLOWED_SHARES[self.rope_type](self, plain)
        return np.asarray(plain / self.factor * slowed + plain * (1 - slowed), np.float32)


def read_rope(document: Mapping[str, Any], max_positions: int, file: str) -> Rope:
    """The old spelling and the new, with the precedence that transformers gives them."""
    key = next((key for key in _GROUPS if document.get(key)), None)
    group = document[key] if key else {}
    if not isinstance(group, dict):
        raise unsupported(file, str(key), group)
    outer = {name: document.get(name) for name in ("rope_theta", "partial_rotary_factor")}
    given = _without_nulls(outer) | _without_nulls(group)
    kind = given.setdefault("rope_type", given.pop("type", "default"))
    if not isinstance(kind, str) or kind not in _SLOWED_SHARES:
        raise unsupported(file, f"{key}.rope_type", kind)
    if trained := document.get("original_max_position_embeddings"):
        given["original_max_position_embeddings"] = trained
    given.setdefault("original_max_position_embeddings", max_positions)
    if absent := [name for name in _REQUIRED.get(kind, ()) if name not in given]:
        raise unsupported(file, str(key), f"{kind} without {', '.join(absent)}")
    try:
        rope = msgspec.convert(given, Rope)
    except msgspec.ValidationError as error:
        raise unsupported(file, "rotary settings", error) from None
    if kind == "llama3" and rope.high_freq_factor <= rope.low_freq_factor:
        raise unsupported(file, f"{key}.high_freq_factor", rope.high_freq_factor)
    if kind in ("yarn", "longrope") and "factor" not in given:
        factor = max_positions / rope.original_max_position_embeddings
        return msgspec.structs.replace(rope, factor=factor)
    return rope


def _without_nulls(settings: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in settings.items() if value is not None}


def _llama3(rope: Rope, plain: Floats) -> Floats:
    """Pairs that turned seldom over the trained length are slowed, and busy ones are not."""
    turns = rope.original_max_position_embeddings * plain / (2 * math.pi)
    band = rope.high_freq_factor - rope.low_freq_factor
    return np.clip((rope.high_freq_factor - turns) / band, 0, 1)


def _yarn(rope: Rope, plain: Floats) -> Floats:
    """As for Llama 3, but the ramp is straight over the pairs' places."""
    pairs = len(plain)

    def pair_that_makes(turns: float) -> float:
        period = rope.original_max_position_embeddings / (2 * math.pi * turns)
        return pairs * math.log(period, rope.rope_theta)

    first, last = pair_that_makes(rope.beta_fast or 32), pair_that_makes(rope.beta_slow or 1)
    if rope.truncate:
        first, last = math.floor(first), math.ceil(last)
    first, last = max(first, 0), min(last, 2 * pairs - 1)
    return np.clip((np.arange(pairs, dtype=np.float32) - first) / (last - first or 0.001), 0, 1)


# For each pair, how far its frequency goes towards being divided by `factor`: from 0 to 1.
_SLOWED_SHARES: dict[str, Callable[[Rope, Floats], Floats]] = {
    "default": lambda rope, plain: np.zeros_like(plain),
    "linear": lambda rope, plain: np.ones_like(plain),
    "llama3": _llama3,
    "yarn": _yarn,
    "longrope": lambda rope, plain: np.zeros_like(plain),
}
_REQUIRED = {
    "linear": ("factor",),
    "longrope": ("short_factor", "long_factor"),
    "llama3": ("factor", "low_freq_factor", "high_freq_factor"),
}
