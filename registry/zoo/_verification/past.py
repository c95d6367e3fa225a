"""A decoder's cache as the decoder itself fills it.

Keys that no text could give make attention so sensitive that rounding alone fails a correct graph.
"""

from typing import Any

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
    return inputs | {name: v.copy() for name, v in own.items() if v.shape == inputs[name].shape}
