import numpy as np
import pytest

from zoo import GraphInfo, TensorInfo, ZooError
from zoo._runtime.inputs import Binder, bind
from zoo._types.model import DimRange

ROWS = ("batch", "sequence")
TEXT = GraphInfo(
    name="model",
    path="",
    inputs=(TensorInfo("input_ids", "int64", ROWS), TensorInfo("attention_mask", "int64", ROWS)),
    outputs=(TensorInfo("logits", "float32"),),
    dims={"sequence": DimRange(1, 8)},
)
IDS = np.ones((1, 3), np.int64)


def bound(value, dtype):
    return bind(GraphInfo("model", "", (TensorInfo("x", dtype),), ()), {"x": value})["x"]


@pytest.mark.parametrize(
    ("value", "dtype", "expected"),
    [
        (np.int32([-1, 7]), "int64", [-1, 7]),
        (np.float64([0.5, np.nan, np.inf]), "float32", [0.5, np.nan, np.inf]),
        (np.float32([2]), "int64", [2]),
        (np.array([True, False]), "int64", [1, 0]),
        (np.array([1.5], ">f4"), "float32", [1.5]),
        ([0.1], "float32", np.float32([0.1])),
        (np.array(["é".encode()]), "string", ["é"]),
        (np.array([b"a", "b"], object), "string", ["a", "b"]),
    ],
)
def test_a_type_changes_where_no_value_does(value, dtype, expected):
    result = bound(value, dtype)
    assert result.dtype == (object if dtype == "string" else dtype)
    np.testing.assert_array_equal(result, expected)


@pytest.mark.parametrize(
    ("value", "dtype"),
    [
        (np.float64([0.1]), "float32"),
        (np.float32([1.5]), "int64"),
        (np.float32([np.nan]), "int64"),
        (np.int64([2**24 + 1]), "float32"),
        (np.int64([2**53 + 1]), "float64"),
        (np.int64([-1]), "uint64"),
        (np.int64([2]), "bool"),
        (np.float32([1e6]), "float8_e4m3fn"),
        (np.array(["1"]), "int64"),
        (np.array([1], object), "string"),
        ([[1], [1, 2]], "int64"),
    ],
)
def test_a_change_of_value_is_refused(value, dtype):
    with pytest.raises(ZooError, match=r"^x is"):
        bound(value, dtype)


@pytest.mark.parametrize(
    ("changes", "message", "hint"),
    [
        ({"input_ids": None, "input_id": IDS}, "no input called input_id", "mean input_ids?"),
        ({"token_type_ids": IDS}, "no input called token_type_ids", "return_token_type_ids=False"),
        ({"input_ids": None, "arr_0": IDS}, "no input called arr_0", "name each array"),
        ({"attention_mask": None}, "no value is given for attention_mask", "all ones"),
        ({"input_ids": IDS[0]}, r"\[3\], and the model takes int64\[batch", "input_ids[None]"),
        ({"attention_mask": IDS[:, :2]}, "2 in attention_mask but 3 in input_ids", "same sequence"),
        ({"input_ids": np.ones((1, 9))}, "at most 8", "cut"),
    ],
)
def test_a_wrong_name_or_shape_is_explained(changes, message, hint):
    given = {"input_ids": IDS, "attention_mask": IDS} | changes
    with pytest.raises(ZooError, match=message) as caught:
        bind(TEXT, {name: value for name, value in given.items() if value is not None})
    assert hint in caught.value.hint


def test_outputs_are_passed_over_so_that_a_bundle_can_be_fed():
    given = {"logits": IDS, "attention_mask": IDS, "input_ids": IDS}
    assert list(bind(TEXT, given)) == ["input_ids", "attention_mask"]


TABLE = GraphInfo(
    name="model",
    path="",
    inputs=(
        TensorInfo("age", "float64", ("batch",)),
        TensorInfo("words", "float64", ("batch", "entries")),
        TensorInfo("words.keys", "string", ("entries",)),
    ),
    outputs=(),
)


@pytest.mark.parametrize(
    ("given", "ages", "counts", "keys"),
    [
        ({"age": 0.1, "words": {"a": 2, "b": 0.5}}, [0.1], [[2, 0.5]], ["a", "b"]),
        ({"age": 3, "words": {}}, [3], [[]], []),
        ({"age": [1, 2], "words": [{"a": 2}, {"b": 3}]}, [1, 2], [[2, 0], [0, 3]], ["a", "b"]),
        ({"age": np.array(1), "words": np.ones(1), "words.keys": ["a"]}, [1], [[1]], ["a"]),
    ],
)
def test_a_table_takes_lone_values_and_dictionaries(given, ages, counts, keys):
    found = {name: array.tolist() for name, array in bind(TABLE, given).items()}
    assert found == {"age": ages, "words": counts, "words.keys": keys}


def test_values_without_their_keys_are_explained():
    with pytest.raises(ZooError) as raised:
        bind(TABLE, {"age": 1, "words": [[1]]})
    assert "its keys as NAME.keys" in raised.value.hint


def test_a_call_that_fitted_excuses_no_other():
    binder = Binder(TEXT)
    for _ in range(2):
        assert binder({"input_ids": IDS, "attention_mask": IDS})["input_ids"] is IDS
        narrow = binder({"input_ids": IDS.astype(np.int32), "attention_mask": IDS})
        assert narrow["input_ids"].dtype == np.int64
        assert "logits" not in binder({"input_ids": IDS, "attention_mask": IDS, "logits": IDS})
        with pytest.raises(ZooError, match="sequence is 2"):
            binder({"input_ids": IDS, "attention_mask": IDS[:, :2]})
