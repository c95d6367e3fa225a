"""A decoder's cache as the decoder itself fills it.

Keys that no text could give make attention so sensitive that rounding alone fails a correct graph.
"""

from typing import Any

import numpy as np

from zoo._contract.backends import Session
from zoo._model import GraphInfo
from zoo._verification.case_files import dim_sizes
from zoo._verification.inputs import draw
from zoo._verification.shapes import USUAL, dim_roles, input_shapes

_LONGEST_PROMPT = 1024


def with_own_past(graph: GraphInfo, inputs: dict[str, Any], original: Session) -> dict[str, Any]:
    """The inputs, with a past from a made-up prompt. They stay as they are if that cannot be."""
    roles, sizes = dim_roles(graph), dim_sizes(graph, inputs)
    length = next((sizes[dim] for dim, role in roles.items() if role == "past"), 0)
    outputs = {info.name for info in graph.outputs}
    pairs = {name: name.replace("past_key_values", "present") for name in inputs}
    pairs = {past: present for past, present in pairs.items() if present in outputs - {past}}
    if not pairs or not 0 < length <= _LONGEST_PROMPT:
        return inputs
    changed = {"past": 0, "length": length, "total": length}
    pins = {dim: changed.get(role, sizes[dim]) for dim, role in roles.items() if dim in sizes}
    drawn = draw(graph, input_shapes(graph, USUAL[0], pins), seed=3 * length)
    prompt = inputs | {
        info.name: drawn[info.name]
        for info in graph.inputs
        if any(roles.get(str(dim)) in changed for dim in info.shape or ())
    }
    try:
        computed = original.run({name: value.copy() for name, value in prompt.items()})
    except Exception:
        return inputs
    own = {past: computed[present] for past, present in pairs.items() if present in computed}
    own = {name: v.copy() for name, v in own.items() if v.shape == inputs[name].shape}
    return _padded_on_the_left(inputs | own, length)


def _padded_on_the_left(inputs: dict[str, Any], past: int) -> dict[str, Any]:
    """The inputs, with the start of the last row's past masked, as in a batch of prompts.

    The new tokens are not, since runtimes differ on a token that has nothing to attend to.
    """
    mask = inputs.get("attention_mask")
    if mask is None or mask.ndim != 2 or len(mask) < 2 or mask.shape[1] <= past:
        return inputs
    mask = mask.copy()
    mask[-1] = np.arange(mask.shape[1]) >= (past + 1) // 2
    return inputs | {"attention_mask": mask}
