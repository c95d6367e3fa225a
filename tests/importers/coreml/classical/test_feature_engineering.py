import numpy as np
import pytest
from numpy.testing import assert_allclose

from support.coreml_tables import (
    BY_INTEGER,
    BY_TEXT,
    DOUBLE,
    INTEGER,
    TEXT,
    array,
    message,
    model,
    run,
)
from zoo import ZooError
from zoo_importers.coreml.dispatch import unsupported_any

X = [[3, 4], [0, 0], [-2, 1]]
PAIR, COLOURS = array(2), {"vector": ["red", "blue"]}


def vectorizer(inputs, sizes):
    columns = [{"inputColumn": name, "inputDimensions": size} for name, size in sizes.items()]
    return model("featureVectorizer", inputs, {"y": array(sum(sizes.values()))}, inputList=columns)


@pytest.mark.parametrize(
    ("kind", "source", "target", "settings", "given", "expected"),
    [
        ("identity", PAIR, PAIR, {}, X, X),
        ("scaler", PAIR, PAIR, {"shiftValue": [1, 2], "scaleValue": [2]}, X[:1], [[8, 12]]),
        ("scaler", INTEGER, DOUBLE, {"scaleValue": [0.5]}, [3], [1.5]),
        ("normalizer", PAIR, PAIR, {"normType": "LMax"}, X[:2], [[0.75, 1], [0, 0]]),
        ("normalizer", PAIR, PAIR, {"normType": "L1"}, X[1:], [[0, 0], [-2 / 3, 1 / 3]]),
        ("normalizer", PAIR, PAIR, {"normType": "L2"}, X[:2], [[0.6, 0.8], [0, 0]]),
        ("arrayFeatureExtractor", PAIR, INTEGER, {"extractIndex": [1]}, X, [4, 0, 1]),
        ("arrayFeatureExtractor", PAIR, PAIR, {"extractIndex": [1, 0]}, X[:1], [[4, 3]]),
        ("imputer", DOUBLE, DOUBLE, {"imputedDoubleValue": 2}, [np.nan, 0], [2, 0]),
        (
            "imputer",
            INTEGER,
            INTEGER,
            {"imputedInt64Value": 2, "replaceInt64Value": 0},
            [0, 5],
            [2, 5],
        ),
        (
            "imputer",
            PAIR,
            PAIR,
            {"imputedDoubleArray": {"vector": [7, 8]}, "replaceDoubleValue": "NaN"},
            [[0, np.nan]],
            [[0, 8]],
        ),
        (
            "imputer",
            TEXT,
            TEXT,
            {"imputedStringValue": "x", "replaceStringValue": "?"},
            ["?", "a"],
            ["x", "a"],
        ),
        ("oneHotEncoder", TEXT, PAIR, {"stringCategories": COLOURS}, ["blue"], [[0, 1]]),
        (
            "oneHotEncoder",
            INTEGER,
            PAIR,
            {"int64Categories": {"vector": [5, 3]}, "handleUnknown": "IgnoreUnknown"},
            [5, 4],
            [[1, 0], [0, 0]],
        ),
        (
            "categoricalMapping",
            TEXT,
            INTEGER,
            {"stringToInt64Map": {"map": {"a": 4}}, "int64Value": -7},
            ["a", "b"],
            [4, -7],
        ),
        (
            "categoricalMapping",
            INTEGER,
            TEXT,
            {"int64ToStringMap": {"map": {"4": "a", "9": "b"}}},
            [9, 4],
            ["b", "a"],
        ),
    ],
)
def test_a_stage_of_one_feature(kind, source, target, settings, given, expected):
    found = run(model(kind, {"x": source}, {"y": target}, **settings), {"x": given})["y"]
    if target in (TEXT, INTEGER):
        assert found.tolist() == expected
    else:
        assert_allclose(found, np.array(expected, float), strict=True)


def test_an_unknown_category_is_an_error_where_the_model_says_so():
    spec = model("oneHotEncoder", {"colour": TEXT}, {"y": PAIR}, stringCategories=COLOURS)
    with pytest.raises(Exception, match="unknown category in colour"):
        run(spec, {"colour": ["green"]})


def test_a_pipeline_replaces_features_by_name_as_create_ml_does():
    inputs = {"colour": TEXT, "words": BY_TEXT, "ids": BY_INTEGER, "age": INTEGER}
    sparse = dict.fromkeys(["colour", "words", "ids"], BY_INTEGER)
    stages = [
        model(
            "oneHotEncoder",
            {"colour": TEXT},
            {"colour": BY_INTEGER},
            stringCategories=COLOURS,
            outputSparse=True,
        ),
        model(
            "dictVectorizer",
            {"words": BY_TEXT},
            {"words": BY_INTEGER},
            stringToIndex={"vector": list("abc")},
        ),
        vectorizer(inputs | sparse, {"age": 1, "words": 3, "colour": 2, "ids": 2}),
    ]
    inner = model("pipeline", inputs, {"y": array(8)}, models=stages)
    given = {
        "colour": ["blue", "red"],
        "words": [[1, 2, 3], [4, 5, 6]],
        "words.keys": ["c", "unseen", "a"],
        "ids": [[7], [8]],
        "ids.keys": [1],
        "age": [30, 40],
    }
    found = run(model("pipeline", inputs, {"y": array(8)}, models=[inner]), given)
    assert found["y"].tolist() == [[30, 3, 0, 1, 0, 1, 0, 7], [40, 6, 0, 4, 1, 0, 0, 8]]


def test_a_network_can_stand_between_other_stages():
    relu = {"name": "relu", "input": ["y"], "output": ["z"], "activation": {"ReLU": {}}}
    inputs = {"a": DOUBLE, "b": DOUBLE}
    stages = [
        vectorizer(inputs, {"a": 1, "b": 1}),
        model("neuralNetwork", {"y": PAIR}, {"z": PAIR}, layers=[relu]),
        model(
            "glmRegressor", {"z": PAIR}, {"sum": DOUBLE}, weights=[{"value": [1, 10]}], offset=[1]
        ),
    ]
    spec = model("pipelineRegressor", inputs, {"sum": DOUBLE}, pipeline={"models": stages})
    assert run(spec, {"a": [-5], "b": [2]})["sum"].tolist() == [21]


def test_a_feature_that_no_stage_computes_is_named():
    spec = model(
        "pipeline", {"x": DOUBLE}, {"y": array(1)}, models=[vectorizer({"q": DOUBLE}, {"q": 1})]
    )
    with pytest.raises(ZooError, match="nothing computes q"):
        run(spec, {})


def test_every_obstacle_is_named_at_once():
    stages = [
        model("visionFeaturePrint", {}, {}),
        model("textClassifier", {}, {}),
        model("customModel", {}, {}, className="Sharpen"),
        model("glmRegressor", {}, {}, postEvaluationTransform=9),
    ]
    found = unsupported_any(message(model("pipeline", {}, {}, models=stages)))
    assert [name.split(" (")[0] for name in found] == [
        "visionFeaturePrint",
        "textClassifier",
        "customModel Sharpen",
        "glmRegressor with postEvaluationTransform 9",
    ]
