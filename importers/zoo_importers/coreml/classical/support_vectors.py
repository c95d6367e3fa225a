"""Support vector machines, in libsvm's layout."""

import itertools

import numpy as np
import onnx_ir as ir

from zoo_importers.coreml.classical.predictions import classes_of, classified
from zoo_importers.coreml.classical.stage import DOUBLE, Array, Stage
from zoo_importers.coreml.features import Values

_LEAST_PROBABILITY = 1e-7


def regressor(stage: Stage) -> Values:
    model = stage.parameters
    kernel, count = _kernel(stage)
    alphas = list(model.coefficients.alpha)
    stage.require(len(alphas) == count, "its coefficients do not fit its support vectors")
    sums = stage.op.MatMul(kernel, stage.weight(np.reshape(alphas, (-1, 1)), "coefficients"))
    return stage.result(stage.op.Sub(sums, stage.number(model.rho)), 1)


def classifier(stage: Stage) -> Values:
    """There is one decision for each pair of classes, and a positive one favours the first."""
    op, model, classes = stage.op, stage.parameters, len(classes_of(stage))
    kernel, count = _kernel(stage)
    sizes = list(model.numberOfSupportVectorsPerClass)
    stage.require(
        len(sizes) == classes
        and min(sizes) >= 0
        and sum(sizes) == count
        and [len(row.alpha) for row in model.coefficients] == [count] * (classes - 1)
        and len(model.rho) == classes * (classes - 1) // 2
        and len(model.probA) == len(model.probB) in (0, len(model.rho)),
        "its coefficients do not fit its classes and support vectors",
    )
    pairs = list(itertools.combinations(range(classes), 2))
    alphas = np.array([list(row.alpha) for row in model.coefficients])
    owner = np.repeat(np.arange(classes), sizes)
    by_pair = [alphas[j - 1] * (owner == i) + alphas[i] * (owner == j) for i, j in pairs]
    sums = op.MatMul(kernel, stage.weight(np.transpose(by_pair), "coefficients"))
    decisions = op.Sub(sums, stage.weight(model.rho, "rho"))
    first, second = np.eye(classes)[np.transpose(pairs)]
    if model.probA:
        return classified(stage, _probabilities(stage, decisions, first, second))
    wins = op.Cast(op.Greater(decisions, stage.number(0)), to=DOUBLE)
    gained = op.MatMul(wins, stage.weight(first - second, "votes"))
    return classified(stage, None, ranks=op.Add(gained, stage.weight(second.sum(0), "votes")))


def _kernel(stage: Stage) -> tuple[ir.Value, int]:
    """The kernel of each row with each support vector, and how many of those there are."""
    op, kernel = stage.op, stage.parameters.kernel
    features, width = stage.all_rows()
    vectors = _vectors(stage, width)
    settings, kind = stage.chosen(kernel, "kernel"), kernel.WhichOneof("kernel")
    if kind == "rbfKernel":
        # Distances are the same from any origin, and a near one keeps their digits.
        centre = vectors.mean(0)
        features, vectors = op.Sub(features, stage.weight(centre, "centre")), vectors - centre
    result = op.MatMul(features, stage.weight(vectors.T, "support_vectors"))
    if kind == "rbfKernel":
        own = op.ReduceSum(op.Mul(features, features), op.constant([1]))
        squares = op.Add(own, stage.weight((vectors**2).sum(1), "squares"))
        distances = op.Sub(squares, op.Add(result, result))
        result = op.Exp(op.Mul(distances, stage.number(-settings.gamma)))
    elif kind != "linearKernel":
        result = op.Add(op.Mul(result, stage.number(settings.gamma)), stage.number(settings.c))
        is_power = kind == "polyKernel"
        result = op.Pow(result, stage.number(settings.degree)) if is_power else op.Tanh(result)
    return result, len(vectors)


def _vectors(stage: Stage, width: int) -> Array:
    vectors = stage.chosen(stage.parameters, "supportVectors").vectors
    if stage.parameters.HasField("denseSupportVectors"):
        return stage.matrix([vector.values for vector in vectors], width, "support vectors")
    stage.require(vectors, "it has no support vectors")
    dense = np.zeros((len(vectors), width))
    for row, vector in zip(dense, vectors, strict=True):
        for node in vector.nodes:
            stage.require(1 <= node.index <= width, f"a support vector has the index {node.index}")
            row[node.index - 1] = node.value
    return dense


def _probabilities(stage: Stage, decisions: ir.Value, first: Array, second: Array) -> ir.Value:
    """Platt's scaling, then the second coupling of Wu, Lin and Weng (2004).

    With r[i, j] the chance that i beats j, that is the p of sum 1 with the least sum of
    (r[j, i] p[i] - r[i, j] p[j])². libsvm iterates towards it, and this solves for it.
    """
    op, model, classes = stage.op, stage.parameters, first.shape[1]
    slopes, offsets = stage.weight(model.probA, "probA"), stage.weight(model.probB, "probB")
    chances = op.Sigmoid(op.Neg(op.Add(op.Mul(decisions, slopes), offsets)))
    bounds = stage.number(_LEAST_PROBABILITY), stage.number(1 - _LEAST_PROBABILITY)
    chances = op.Unsqueeze(op.Clip(chances, *bounds), op.constant([2]))
    spread = op.Mul(chances, stage.weight(first + second, "pairs"))
    terms = op.Sub(stage.weight(first, "pairs"), spread)
    squares = op.MatMul(op.Transpose(terms, perm=[0, 2, 1]), terms)
    # Ones make the matrix positive definite, so Gauss-Jordan needs no pivoting. They also give
    # the right-hand side, as a last column.
    system = op.Add(op.Pad(squares, op.constant([0, 0, 0, 0, 0, 1])), stage.number(1))
    for index, unit in enumerate(np.eye(classes)):
        at = op.constant([index])
        column = op.Gather(system, at, axis=2)
        row = op.Div(op.Gather(system, at, axis=1), op.Gather(column, at, axis=1))
        system = op.Sub(system, op.Mul(op.Sub(column, op.constant(unit[:, None], DOUBLE)), row))
    solution = op.Gather(system, op.constant(classes), axis=2)
    return op.Div(solution, op.ReduceSum(solution, op.constant([1])))
