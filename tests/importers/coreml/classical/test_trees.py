import itertools
import operator

import numpy as np
import pytest
from numpy.testing import assert_allclose

from support.coreml_tables import DOUBLE, array, classifier, model, run, shares, sigmoid
from zoo import ZooError

TESTS = {
    "BranchOnValueLessThanEqual": operator.le,
    "BranchOnValueLessThan": operator.lt,
    "BranchOnValueGreaterThanEqual": operator.ge,
    "BranchOnValueGreaterThan": operator.gt,
    "BranchOnValueEqual": operator.eq,
    "BranchOnValueNotEqual": operator.ne,
}
# The first three are one float32.
VALUES = [0.1, np.nextafter(0.1, 0), np.nextafter(0.1, 1), 1, 2, 3]
ROWS = np.array(list(itertools.product([*VALUES, np.nan], repeat=2)))


def forest(dimensions, modes=tuple(TESTS), leaves=None):
    """Shuffled nodes of 40 random trees, and what they add up to for each of ROWS."""
    random, nodes = np.random.default_rng(dimensions), []
    ids = iter(random.permutation(1000).tolist())

    def grow(tree, depth):
        node = {"treeId": tree, "nodeId": next(ids)}
        nodes.append(node)
        if depth == 0:
            values = random.choice(leaves or [-0.3, 0.2], dimensions)
            added = [{"evaluationIndex": i, "evaluationValue": v} for i, v in enumerate(values)]
            node |= {"nodeBehavior": "LeafNode", "evaluationInfo": added}
            return node["nodeId"], np.tile(values, (len(ROWS), 1))
        (yes, if_so), (no, if_not) = (grow(tree, random.integers(depth)) for _ in range(2))
        mode, column, value = random.choice(modes), int(random.integers(2)), random.choice(VALUES)
        missing = bool(random.integers(2))
        node |= {
            "nodeBehavior": str(mode),
            "branchFeatureIndex": column,
            "branchFeatureValue": value,
            "trueChildNodeId": yes,
            "falseChildNodeId": no,
            "missingValueTracksTrueChild": missing,
        }
        x = ROWS[:, [column]]
        return node["nodeId"], np.where(
            np.where(np.isnan(x), missing, TESTS[mode](x, value)), if_so, if_not
        )

    base = random.uniform(0, 0.1, dimensions)
    sums = base + sum(grow(2**40 + tree, tree % 5)[1] for tree in range(40))
    random.shuffle(nodes)
    ensemble = {
        "nodes": nodes,
        "numPredictionDimensions": dimensions,
        "basePredictionValue": list(base),
    }
    return ensemble, sums


def regressor(ensemble):
    return model("treeEnsembleRegressor", {"x": array(2)}, {"y": DOUBLE}, treeEnsemble=ensemble)


@pytest.mark.parametrize("modes", [*([mode] for mode in TESTS), list(TESTS)])
def test_every_row_takes_the_branch_of_its_double(modes):
    ensemble, sums = forest(1, modes)
    assert_allclose(run(regressor(ensemble), {"x": ROWS})["y"], sums[:, 0], atol=1e-6)


@pytest.mark.parametrize(
    ("transform", "dimensions", "probabilities"),
    [
        ("NoTransform", 1, lambda s: np.c_[1 - s, s]),
        ("NoTransform", 3, lambda s: s),
        ("Regression_Logistic", 1, lambda s: sigmoid(s * [-1, 1])),
        ("Classification_SoftMax", 2, lambda s: shares(np.exp(s))),
        ("Classification_SoftMaxWithZeroClassReference", 1, lambda s: sigmoid(s * [-1, 1])),
        (
            "Classification_SoftMaxWithZeroClassReference",
            2,
            lambda s: shares(np.exp(np.c_[0 * s[:, 0], s])),
        ),
    ],
)
def test_a_classifier_transforms_its_sums(transform, dimensions, probabilities):
    ensemble, sums = forest(dimensions, leaves=[0, 0.023] if transform == "NoTransform" else None)
    expected = probabilities(sums)
    classes = "abc"[: expected.shape[1]]
    settings = {"treeEnsemble": ensemble, "postEvaluationTransform": transform}
    found = run(
        classifier("treeEnsembleClassifier", {"x": array(2)}, classes, **settings), {"x": ROWS}
    )
    assert_allclose(found["p"], expected, atol=1e-6)
    assert list(found["label"]) == [classes[best] for best in expected.argmax(1)]


@pytest.mark.parametrize(
    ("change", "problem"),
    [
        ({"falseChildNodeId": 0}, "does not lead to"),
        ({"branchFeatureIndex": 2}, "reads past its 2 features"),
        ({"trueChildNodeId": 9}, "2 roots"),
        ({"nodeId": 1}, "one id"),
    ],
)
def test_a_broken_tree_is_refused(change, problem):
    nodes = [{"trueChildNodeId": 1, "falseChildNodeId": 2} | change]
    nodes += [{"nodeId": number, "nodeBehavior": "LeafNode"} for number in (1, 2)]
    with pytest.raises(ZooError, match=problem):
        run(regressor({"nodes": nodes, "numPredictionDimensions": 1}), {})
