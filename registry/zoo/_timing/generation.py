"""What a decoder's user waits for: a prompt, and then steps that each read the cache."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from zoo._types.backends import Session
from zoo._types.kv_cache import BRANCH, carried
from zoo._types.model import GraphInfo
from zoo._verify.sizes import dim_roles

Inputs = Mapping[str, Any]


def steps_after(graph: GraphInfo, prompt: Inputs, count: int) -> list[dict[str, Any]]:
    """The inputs of each step but for its cache. The prompt's last token is repeated."""
    roles, cache = dim_roles(graph), carried(graph)
    steps = []
    for number in range(1, count + 1 if cache else 0):
        step = {name: value for name, value in prompt.items() if name not in cache}
        for info in (info for info in graph.inputs if info.name in step):
            for axis, dim in enumerate(info.shape or ()):
                value, role = step[info.name], roles.get(str(dim))
                if role == "length":
                    last = np.take(value, [-1], axis)
                    is_place = "position" in info.name
                    step[info.name] = (
                        np.full_like(last, value.shape[axis] + number - 1) if is_place else last
                    )
                elif role == "total":
                    widths = [(0, number * (each == axis)) for each in range(value.ndim)]
                    step[info.name] = np.pad(value, widths, mode="edge")
        if BRANCH in step:
            step[BRANCH] = np.ones_like(step[BRANCH])
        steps.append(step)
    return steps


def generate(
    session: Session, pairs: Mapping[str, str], prompt: Inputs, steps: list[dict[str, Any]]
) -> None:
    """`pairs` has each input of the cache, with the output that it comes from."""
    outputs, cache = session.run(prompt), dict[str, Any]()
    for step in steps:
        # optimum's decoders give the encoder's keys once, and empty arrays after that.
        cache |= {past: outputs[new] for past, new in pairs.items() if np.size(outputs[new])}
        outputs = session.run({**prompt, **step, **cache})
