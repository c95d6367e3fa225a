"""A decoder is timed as it is used: a prompt, and then steps that read the cache."""

import numpy as np
import pytest

from zoo._timing.generation import generate, steps_after
from zoo._timing.sizes import shapes_for, steps_for
from zoo._timing.stopwatch import seeded_inputs
from zoo._types.kv_cache import carried
from zoo._types.model import DimRange, GraphInfo, TensorInfo

PAST, PRESENT = "past_key_values.0.key", "present.0.key"


def tensor(name, *shape, dtype="int64"):
    return TensorInfo(name=name, dtype=dtype, shape=shape)


def decoder(context=2048):
    return GraphInfo(
        name="decoder",
        path="",
        inputs=(
            tensor("input_ids", "batch", "sequence"),
            tensor("attention_mask", "batch", "total_sequence"),
            tensor("position_ids", "batch", "sequence"),
            tensor(PAST, "batch", 2, "past_sequence", 4, dtype="float32"),
        ),
        outputs=(tensor(PRESENT, "batch", 2, "total_sequence", 4, dtype="float32"),),
        dims={"total_sequence": DimRange(1, context), "past_sequence": DimRange(0, context - 1)},
    )


class Recorder(list):
    def run(self, inputs):
        past, new = inputs[PAST].shape[2], inputs["input_ids"].shape[1]
        self.append((past, new, inputs["attention_mask"].shape[1], inputs["position_ids"][0, -1]))
        return {PRESENT: np.zeros((1, 2, past + new, 4), np.float32)}


@pytest.mark.parametrize(
    ("context", "dims", "prompt", "steps"),
    [
        (2048, {}, 128, 32),
        (64, {}, 32, 32),
        (2048, {"sequence": 9}, 9, 32),
        (64, {"sequence": 60}, 60, 4),
    ],
)
def test_each_step_follows_from_the_last_and_fits_the_context(context, dims, prompt, steps):
    graph, calls = decoder(context), Recorder()
    assert steps_for([graph], dims) == steps
    inputs = seeded_inputs(graph, shapes_for([graph], dims, steps)[0])
    generate(calls, carried(graph), inputs, steps_after(graph, inputs, steps))
    assert calls[0][:3] == (0, prompt, prompt)
    assert calls[1:] == [(past, 1, past + 1, past) for past in range(prompt, prompt + steps)]


def test_a_cache_that_the_user_sized_is_timed_as_given():
    assert steps_for([decoder()], {"sequence": 1, "past_sequence": 31}) == 0
