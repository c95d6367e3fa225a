"""What calibration sees, what is left to judge on, and what happens below the floor."""

import numpy as np
import pytest

from support.graphs import parse, save
from support.weights import normal, with_weights
from zoo import VerificationError, Zoo
from zoo._verify.calibration import Calibration


def test_no_row_both_calibrates_and_judges(zoo, rows):
    feeds = Calibration(zoo.model("mlp"), rows, None).inputs("model")
    x = np.load(rows)["x"]
    np.testing.assert_array_equal(np.concatenate([feed["x"] for feed in feeds]), x[1::3])
    variant = zoo.import_model("mlp", dtype="int4", data=rows)
    assert variant.verification.accuracy.items == len(x) - len(feeds)
    assert any(f"calibrated on {len(feeds)} items of your data" in note for note in variant.notes)


def test_other_data_measures_a_variant_and_leaves_its_weights(zoo, rows, tmp_path):
    variant = zoo.import_model("mlp", dtype="int4", data=rows)
    np.savez(tmp_path / "more.npz", x=normal(30, 64))
    for data, items in ((tmp_path / "more.npz", 30), (rows, variant.verification.accuracy.items)):
        measured = zoo.verify("mlp:int4", data=data)
        assert (measured.digest, measured.verification.accuracy.items) == (variant.digest, items)


@pytest.fixture(scope="module")
def delicate(tmp_path_factory):
    """One feature is in other units, so that rounding its layer drowns all the rest."""
    folder = tmp_path_factory.mktemp("delicate")
    text = """g (float[n, 64] x) => (float[n, 64] y) {
        h = MatMul (x, a)  i = MatMul (h, b)  y = MatMul (i, c) }"""
    weights = {"a": normal(64, 64), "b": normal(64, 256, seed=1), "c": normal(256, 64, seed=2)}
    x = normal(60, 64, seed=3)
    weights["a"][0] *= 1e-4
    x[:, 0] *= 1e5
    np.savez(folder / "rows.npz", x=x)
    return save(with_weights(parse(text), **weights), folder / "m.onnx"), folder / "rows.npz"


def test_a_variant_below_its_floor_spares_the_costliest_layer_and_says_so(delicate):
    zoo, (source, rows) = Zoo(), delicate
    variant = zoo.import_model(source, dtype="int8", data=rows, floor=0.999)
    said = "\n".join(variant.notes)
    assert variant.verification.status == "approximate"
    assert "keeps float32 in 1 of 3 layers" in said and "--pass int8:spare=0.25" in said
    again = zoo.import_model("m", passes=["int8:spare=0.25"], name="again", data=rows, force=True)
    assert again.digest == variant.digest


def test_a_share_that_was_asked_for_is_kept(delicate):
    source, rows = delicate
    with pytest.raises(VerificationError, match="below the floor"):
        Zoo().import_model(source, passes=["int8:share=1"], data=rows)


def test_falling_back_never_ends_at_the_parent_itself(delicate):
    source, rows = delicate
    with pytest.raises(VerificationError, match="With more layers in higher precision"):
        Zoo().import_model(source, dtype="int8", data=rows, floor=1)
