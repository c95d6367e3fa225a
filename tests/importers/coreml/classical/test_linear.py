from statistics import NormalDist

import numpy as np
import pytest
from numpy.testing import assert_allclose

from support.coreml_tables import (
    DOUBLE,
    INTEGER,
    array,
    classifier,
    model,
    run,
    shares,
    sigmoid,
)
from zoo import ZooError

RANDOM = np.random.default_rng(0)
X, W, B = RANDOM.normal(size=(20, 4)), RANDOM.normal(size=(3, 4)), RANDOM.normal(size=3)
SCORES = X @ W.T + B
probit = np.vectorize(NormalDist().cdf)


def weights(rows):
    return {"weights": [{"value": row} for row in W[:rows].tolist()], "offset": B[:rows].tolist()}


@pytest.mark.parametrize(
    ("name", "transform"), [("NoTransform", np.array), ("Logit", sigmoid), ("Probit", probit)]
)
def test_a_regressor_reads_its_inputs_side_by_side(name, transform):
    inputs = {"a": DOUBLE, "b": array(3)}
    spec = model("glmRegressor", inputs, {"y": DOUBLE}, postEvaluationTransform=name, **weights(1))
    found = run(spec, {"a": X[:, 0], "b": X[:, 1:]})["y"]
    assert_allclose(found, transform(SCORES[:, 0]), atol=1e-6)


@pytest.mark.parametrize(
    ("encoding", "transform", "rows", "expected"),
    [
        ("OneVsRest", "Logit", 1, sigmoid(SCORES[:, :1] * [-1, 1])),
        ("ReferenceClass", "Logit", 1, sigmoid(SCORES[:, :1] * [-1, 1])),
        ("ReferenceClass", "Probit", 1, probit(SCORES[:, :1] * [-1, 1])),
        ("OneVsRest", "Logit", 3, shares(sigmoid(SCORES))),
        ("ReferenceClass", "Logit", 3, shares(np.c_[np.ones(20), np.exp(SCORES)])),
    ],
)
def test_a_classifier_follows_its_encoding(encoding, transform, rows, expected):
    classes = ["é", "b", "c", "d"][: expected.shape[1]]
    settings = {"classEncoding": encoding, "postEvaluationTransform": transform, **weights(rows)}
    found = run(classifier("glmClassifier", {"x": array(4)}, classes, **settings), {"x": X})
    assert_allclose(found["p"], expected, atol=1e-6)
    assert list(found["label"]) == [classes[best] for best in expected.argmax(1)]


def test_saturated_sigmoids_still_name_the_best_class():
    spec = model(
        "glmClassifier",
        {"x": DOUBLE},
        {"label": INTEGER},
        weights=[{"value": [1]}, {"value": [3]}, {"value": [2]}],
        offset=[0, 0, 0],
        classEncoding="OneVsRest",
        int64ClassLabels={"vector": [7, 8, 9]},
    )
    assert run(spec, {"x": [1e4, -1e4]})["label"].tolist() == [8, 7]


def test_weights_of_another_width_are_refused():
    with pytest.raises(ZooError, match="weights do not fit its 3 features"):
        run(model("glmRegressor", {"x": array(3)}, {"y": DOUBLE}, **weights(1)), {})
