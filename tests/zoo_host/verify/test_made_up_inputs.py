"""ONNX files that come without test data."""

import numpy as np
import pytest

from support.graphs import parse, save
from zoo import Zoo

GRAPHS = {
    "picture": """g (float[?, ?, ?, ?] x) => (float[?, ?, ?, ?] y) <int64[4] s = {2, 3, 9, 9}> {
        w = ConstantOfShape <value = float[1] {0.1}> (s)
        y = Conv <strides = [16, 16]> (x, w) }""",
    "channels last": """g (float[n, h, w, 3] x) => (float[n, 3, ?, ?] y) {
        t = Transpose <perm = [0, 3, 1, 2]> (x)
        y = MaxPool <kernel_shape = [32, 32], strides = [32, 32]> (t) }""",
    "sound": """g (float[n, 1, samples] x) => (float[n, 1, ?] y) <int64[3] s = {1, 1, 400}> {
        w = ConstantOfShape <value = float[1] {0.1}> (s)
        y = Conv <strides = [160]> (x, w) }""",
    "named decoder": """g (
        float[batch_size, sequence_length, 4] x,
        float[batch_size, "past_sequence_length + 1"] attention_mask,
        float[batch_size, past_sequence_length, 4] past_key
    ) => (float[?, ?, 4] y) <int64[1] last = {-1}> {
        keys = Concat <axis = 1> (past_key, x)
        mask = Unsqueeze (attention_mask, last)
        y = Mul (keys, mask) }""",
    "unnamed decoder": """g (
        float[?, 2, ?, 4] past_key, float[?, ?] x, float[?, ?] attention_mask
    ) => (float[?, ?] y) {
        old = ReduceMean <axes = [1, 3], keepdims = 0> (past_key)
        keys = Concat <axis = 1> (old, x)
        y = Mul (keys, attention_mask) }""",
    "lengths": """g (float[?, ?] x, float[?] sequence_lengths) => (float[?] y) {
        top = ReduceMax <axes = [1], keepdims = 0> (x)
        y = Add (top, sequence_lengths) }""",
    "scalars": """g (float[n, 5] x, float temperature, int64[1] k, bool flip) => (float[n, ?] y) {
        root = Sqrt (temperature)
        scaled = Div (x, root)
        top, places = TopK (scaled, k)
        y = Where (flip, top, root) }""",
    "strings": "g (string[n] x) => (string[?] y) { y = Concat <axis = 0> (x, x) }",
    "no batch": "g (float[?, ?] a, float[?, ?] b) => (float[?, ?] y) { y = MatMul (a, b) }",
    "positive": """g (float[n, 50] x) => (float[n, 1] y) {
        logs = Log (x)
        y = ReduceMean <axes = [1]> (logs) }""",
    "no inputs": "g () => (float[2] y) { y = Constant <value = float[2] {1, 2}> () }",
}
FIXED_BATCH = """g (float[batch, 6] x) => (float[?, 2, 3] y) <int64[3] s = {1, 2, 3}> {
    y = Reshape (x, s) }"""


def imported(tmp_path, text, **flags):
    proto = parse(text, domains={"acme": 1} if "acme" in text else None)
    return Zoo().import_model(save(proto, tmp_path / "model.onnx"), **flags)


@pytest.mark.parametrize("kind", GRAPHS)
def test_ordinary_graphs_are_verified_on_several_shapes(tmp_path, kind):
    verification = imported(tmp_path, GRAPHS[kind]).verification
    assert (verification.status, verification.detail) == ("verified", None)
    assert verification.cases == (3 if kind in ("strings", "no inputs") else 5)


def test_dimensions_that_are_named_apart_follow_a_pinned_one(tmp_path):
    text = "g (float[?, ?] x, float[?, ?] mask) => (float[?, ?] y) { y = Mul (x, mask) }"
    verification = imported(tmp_path, text, dims={"x_dim1": 10}).verification
    assert (verification.status, verification.cases) == ("verified", 5)


@pytest.mark.parametrize("bundle", [False, True])
def test_a_size_that_is_fixed_behind_its_name_is_told(tmp_path, bundle):
    if bundle:
        x = np.arange(6, dtype=np.float32)
        np.savez(tmp_path / "io.npz", x=x.reshape(1, 6), y=x.reshape(1, 2, 3))
    model = imported(tmp_path, FIXED_BATCH)
    for verification in (model.verification, Zoo().verify(model).verification):
        assert verification.status == "verified"
        assert "only with batch=1" in verification.detail


@pytest.mark.parametrize(
    ("node", "cause"),
    [
        ("acme.Unheard (x)", "Unheard"),
        ("Dropout (x, ratio, training)", "does not agree|random"),
        ("Reshape (x, s)", "eshape"),
    ],
)
def test_a_graph_that_no_reference_can_vouch_for_is_unverified(tmp_path, node, cause):
    constants = "<int64[2] s = {11, 11}, float ratio = {0.5}, bool training = {1}>"
    text = f"g (float[n, 4] x) => (float[?, ?] y) {constants} {{ y = {node} }}"
    model = imported(tmp_path, text)
    assert model.verification.status == "unverified"
    assert any(words in model.verification.detail for words in cause.split("|"))
    assert Zoo().verify(model).verification.status == "unverified"
