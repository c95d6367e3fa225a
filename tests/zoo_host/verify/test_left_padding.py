"""Verification tries a decoder on a row that is padded on the left."""

from types import SimpleNamespace

import numpy as np

from zoo._types.model import GraphInfo, TensorInfo, ValueRange
from zoo._verify.inputs import drawn_inputs, with_own_past

GRAPH = GraphInfo(
    "model",
    "",
    (
        TensorInfo("input_ids", "int64", ("batch", "sequence")),
        TensorInfo("attention_mask", "int64", ("batch", "total_sequence")),
        TensorInfo("past_key_values.0.key", "float32", ("batch", 1, "past_sequence", 1)),
    ),
    (TensorInfo("present.0.key", "float32"),),
    values={"attention_mask": ValueRange(1, 1, padding=0)},
)


def test_the_cases_have_rows_that_are_padded_on_each_side():
    original = SimpleNamespace(
        run=lambda inputs: {"present.0.key": np.float32(inputs["input_ids"][:, None, :, None])}
    )
    cases = [with_own_past(GRAPH, inputs, original) for inputs in drawn_inputs(GRAPH, {})]
    ends = {(row[0], row[-1]) for case in cases for row in case["attention_mask"].tolist()}
    assert ends == {(1, 1), (1, 0), (0, 1)}
