"""A decoder's key-value cache, by the names that optimum gives its inputs and outputs."""

from typing import Any

from zoo._types.model import GraphInfo, TensorInfo

_PAST, _PRESENT = "past_key_values.", "present."
_STATES = ("conv_state", "recurrent_state")

BRANCH = "use_cache_branch"
"""optimum's merged decoders take this flag, which is false while the cache is empty."""
NEW_TOKENS = ("input_ids", "inputs_embeds")
"""How the input ends that has a step's tokens along its second axis, as ids or as vectors."""


def is_cache(name: str) -> bool:
    return name.startswith(_PAST) or name == BRANCH


def as_input(output: str) -> str:
    """The input that an output of the cache is fed back to."""
    return _PAST + output.removeprefix(_PRESENT) if output.startswith(_PRESENT) else output


def carried(graph: GraphInfo) -> dict[str, str]:
    """Each input that one step hands to the next, with the output that it comes from."""
    inputs = {info.name for info in graph.inputs if info.name.startswith(_PAST)}
    return {as_input(out.name): out.name for out in graph.outputs if as_input(out.name) in inputs}


def empty_cache(graph: GraphInfo, batch: int) -> dict[str, Any]:
    """The cache before the first token."""
    import numpy as np

    names = carried(graph)
    return {
        info.name: np.zeros(_empty_shape(info, batch), info.dtype)
        for info in graph.inputs
        if info.name in names or info.name == BRANCH
    }


def _empty_shape(info: TensorInfo, batch: int) -> list[int]:
    return [
        size if isinstance(size, int) else 0 if axis else batch
        for axis, size in enumerate(info.shape or ())
    ]


def states(graph: GraphInfo) -> set[str]:
    """The carried inputs that have no sequence axis, such as those of Mamba's layers.

    A state has the batch on its first axis, and is zeros at first. It sums up all tokens so far,
    so it cannot be cut back to a prefix or padded, and a masked token after a real one alters it.
    """
    names = carried(graph)
    return {
        info.name
        for info in graph.inputs
        if info.name in names and info.name.rpartition(".")[2].startswith(_STATES)
    }
