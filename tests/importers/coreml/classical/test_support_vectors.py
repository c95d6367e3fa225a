import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose

from support.coreml_tables import DOUBLE, TEXT, array, classifier, model, run, sigmoid

RANDOM = np.random.default_rng(0)
X, VECTORS = RANDOM.normal(size=(30, 3)), RANDOM.normal(size=(6, 3))
ALPHAS, RHO = RANDOM.normal(size=(2, 6)), RANDOM.normal(size=3)
DOTS = X @ VECTORS.T
MACHINE = {
    "kernel": {"linearKernel": {}},
    "denseSupportVectors": {"vectors": [{"values": row} for row in VECTORS.tolist()]},
    "numberOfSupportVectorsPerClass": [1, 2, 3],
    "coefficients": [{"alpha": row} for row in ALPHAS.tolist()],
    "rho": RHO.tolist(),
}
PAIRS = list(itertools.combinations(range(3), 2))
DECISIONS = (
    np.c_[
        DOTS[:, :3] @ ALPHAS[0, :3],
        DOTS[:, :1] @ ALPHAS[1, :1] + DOTS[:, 3:] @ ALPHAS[0, 3:],
        DOTS[:, 1:] @ ALPHAS[1, 1:],
    ]
    - RHO
)


@pytest.mark.parametrize(
    ("kernel", "expected"),
    [
        ({"linearKernel": {}}, DOTS),
        ({"rbfKernel": {"gamma": 0.3}}, np.exp(-0.3 * ((X[:, None] - VECTORS) ** 2).sum(2))),
        ({"polyKernel": {"gamma": 0.3, "c": -1, "degree": 3}}, (0.3 * DOTS - 1) ** 3),
        ({"sigmoidKernel": {"gamma": 0.3, "c": 1}}, np.tanh(0.3 * DOTS + 1)),
    ],
)
def test_a_regressor_with_sparse_vectors(kernel, expected):
    vectors = [
        {"nodes": [{"index": i, "value": v} for i, v in enumerate(row, 1)]} for row in VECTORS
    ]
    spec = model(
        "supportVectorRegressor",
        {"x": array(3)},
        {"y": DOUBLE},
        kernel=kernel,
        sparseSupportVectors={"vectors": vectors},
        coefficients={"alpha": ALPHAS[0].tolist()},
        rho=0.5,
    )
    assert_allclose(run(spec, {"x": X})["y"], expected @ ALPHAS[0] - 0.5, atol=1e-6)


def test_the_pairs_of_classes_vote():
    labels = {"vector": list("abc")}
    spec = model(
        "supportVectorClassifier", {"x": array(3)}, {"y": TEXT}, stringClassLabels=labels, **MACHINE
    )
    winners = np.where(DECISIONS > 0, *np.transpose(PAIRS))
    expected = ["abc"[np.bincount(row).argmax()] for row in winners]
    assert list(run(spec, {"x": X})["y"]) == expected


def test_probabilities_couple_the_pairs():
    platt = {"probA": [-1, -0.5, -2], "probB": [0.1, 0, -0.2]}
    spec = classifier("supportVectorClassifier", {"x": array(3)}, "abc", **MACHINE, **platt)
    chances = sigmoid(-(DECISIONS * platt["probA"] + platt["probB"]))
    for found, row in zip(run(spec, {"x": X})["p"], chances, strict=True):
        r = np.zeros((3, 3))
        for (i, j), chance in zip(PAIRS, row, strict=True):
            r[i, j], r[j, i] = chance, 1 - chance
        q = np.diag((r**2).sum(0)) - r * r.T
        lagrangian = np.block([[q, np.ones((3, 1))], [np.ones(3), 0]])
        assert_allclose(found, np.linalg.solve(lagrangian, [0, 0, 0, 1])[:3], atol=1e-6)
