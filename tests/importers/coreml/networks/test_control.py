import numpy as np
import pytest

from support.coreml_networks import assert_close, network, noise, run, stored

X = noise(2, 3)


def layer(kind, inputs, output, **params):
    return {"name": output, "input": inputs, "output": [output], kind: params}


def computed(layers, n):
    inputs = {"x": X, "n": np.float32([n])}
    builder = network(inputs)
    for each in (layer("copy", ["x"], "y"), *layers):
        builder.nn_spec.layers.add(**each)
    return run(builder.spec, inputs)[0]


@pytest.mark.parametrize(("n", "expected"), [(0, X), (-2, np.vstack([X, X]))])
def test_a_branch_overwrites_a_blob_only_when_taken(n, expected):
    taken = {"layers": [layer("concatND", ["y", "x"], "y")]}
    assert_close(computed([{"input": ["n"], "branch": {"ifBranch": taken}}], n), expected)


@pytest.mark.parametrize(("given", "count"), [([], 2), (["n"], 3)])
def test_a_loop_counts_to_its_input_or_else_to_its_limit(given, count):
    w = noise(3, 3)
    step = layer("innerProduct", ["y"], "y", inputChannels=3, outputChannels=3, weights=stored(w))
    loop = {"maxLoopIterations": 2, "bodyNetwork": {"layers": [step]}}
    expected = X @ np.linalg.matrix_power(w.T, count)
    assert_close(computed([{"input": given, "loop": loop}], 3), expected)


@pytest.mark.parametrize("n", [0, 3])
def test_a_loop_with_a_condition_can_branch_and_grow_a_blob(n):
    sides = {
        "ifBranch": {"layers": [layer("multiply", ["x"], "row", alpha=2)]},
        "elseBranch": {"layers": [layer("multiply", ["x"], "row", alpha=-1)]},
    }
    body = [
        layer("add", ["n"], "n", alpha=-1),
        {"input": ["n"], "branch": sides},
        layer("concatND", ["y", "row"], "y"),
    ]
    loop = {
        "conditionVar": "more",
        "conditionNetwork": {"layers": [layer("greaterThan", ["n"], "more", alpha=0)]},
        "bodyNetwork": {"layers": body},
    }
    assert_close(computed([{"loop": loop}], n), np.vstack([X, 2 * X, 2 * X, -X]) if n else X)
