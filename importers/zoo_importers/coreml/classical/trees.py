"""Tree ensembles: decision trees, random forests and boosted trees."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np
import onnx_ir as ir

from zoo_importers.coreml.classical.predictions import (
    against_reference,
    classes_of,
    classified,
    with_complement,
)
from zoo_importers.coreml.classical.stage import DOUBLE, MAX_COLUMNS, Stage
from zoo_importers.coreml.features import Message, Values, enum_name

# In the order of Core ML's TreeNodeBehavior.
_MODES = ("BRANCH_LEQ", "BRANCH_LT", "BRANCH_GTE", "BRANCH_GT", "BRANCH_EQ", "BRANCH_NEQ", "LEAF")
_LEAF = _MODES.index("LEAF")


def regressor(stage: Stage) -> Values:
    return stage.result(*_transformed(stage, *_sums(stage)))


def classifier(stage: Stage) -> Values:
    classes = len(classes_of(stage))
    scores, count = _transformed(stage, *_sums(stage))
    if (classes, count) == (2, 1) and _transform(stage) != "Classification_SoftMax":
        return classified(stage, with_complement(stage, scores))
    stage.require(
        count == classes, f"{_transform(stage)} gives {count} scores for {classes} classes"
    )
    return classified(stage, scores)


def _transform(stage: Stage) -> str:
    return enum_name(stage.parameters, "postEvaluationTransform")


def _transformed(stage: Stage, sums: ir.Value, count: int) -> tuple[ir.Value, int]:
    match _transform(stage):
        case "Regression_Logistic":
            return stage.op.Sigmoid(sums), count
        case "Classification_SoftMax":
            return stage.op.Softmax(sums, axis=1), count
        case "Classification_SoftMaxWithZeroClassReference":
            return against_reference(stage, sums), count + 1
    return sums, count


def _sums(stage: Stage) -> tuple[ir.Value, int]:
    """The base prediction plus the leaves that each row reaches, and how many values that is."""
    ensemble = stage.parameters.treeEnsemble
    base = list(ensemble.basePredictionValue)
    count = ensemble.numPredictionDimensions or len(base)
    stage.require(0 < count <= MAX_COLUMNS, f"it predicts {count} values")
    stage.require(len(base) in (0, count), f"{len(base)} base values for {count} dimensions")
    stage.require(ensemble.nodes, "it has no trees")
    features, width = stage.all_rows()

    trees: dict[int, dict[int, Message]] = defaultdict(dict)
    for node in ensemble.nodes:
        trees[node.treeId][node.nodeId] = node
    stage.require(sum(map(len, trees.values())) == len(ensemble.nodes), "two nodes have one id")
    nodes: list[tuple[Any, ...]] = []
    leaves: list[tuple[Any, ...]] = []
    for number, tree in enumerate(trees.values()):
        places = {node_id: place for place, node_id in enumerate(_from_the_root(stage, tree))}
        for node_id, place in places.items():
            node = tree[node_id]
            if node.nodeBehavior == _LEAF:
                nodes.append((number, place, "LEAF", 0, 0, 0, 0, 0.0))
                leaves += [(number, place, *added) for added in _leaf_values(node).items()]
            else:
                nodes.append((number, place, *_branch(node, places)))

    *node_columns, thresholds = map(list, zip(*nodes, strict=True))
    *leaf_columns, weights = map(list, zip(*leaves, strict=True))
    names = ["treeids", "nodeids", "modes", "featureids", "truenodeids", "falsenodeids"]
    names = [f"nodes_{name}" for name in (*names, "missing_value_tracks_true")]
    names += ["target_treeids", "target_nodeids", "target_ids"]
    attributes = dict(zip(names, node_columns + leaf_columns, strict=True))
    stage.require(
        max(attributes["nodes_featureids"]) < width, f"a branch reads past its {width} features"
    )
    stage.require(max(attributes["target_ids"]) < count, f"a leaf adds past its {count} dimensions")
    sums = stage.ml(
        "TreeEnsembleRegressor",
        features,
        n_targets=count,
        nodes_values_as_tensor=_doubles(thresholds),
        target_weights_as_tensor=_doubles(weights),
        **attributes,
    )
    # The operator's result is float32, so a large base is added after that rounding.
    return stage.op.Add(stage.op.Cast(sums, to=DOUBLE), stage.weight(base or [0], "base")), count


def _from_the_root(stage: Stage, tree: dict[int, Message]) -> Iterator[int]:
    """The ids of a tree's nodes, parents first. Core ML allows any order and any ids."""
    children = {
        node_id: (node.trueChildNodeId, node.falseChildNodeId)
        for node_id, node in tree.items()
        if node.nodeBehavior != _LEAF
    }
    unseen = set(tree)
    waiting = list(unseen.difference(*children.values()))
    stage.require(len(waiting) == 1, f"a tree has {len(waiting)} roots")
    while waiting:
        node_id = waiting.pop()
        stage.require(node_id in unseen, f"the node {node_id} is missing, or has two parents")
        unseen.remove(node_id)
        yield node_id
        waiting += children.get(node_id, ())
    stage.require(not unseen, "a tree has nodes that its root does not lead to")


def _branch(node: Message, places: dict[int, int]) -> tuple[str, int, int, int, int, float]:
    mode, missing = _MODES[node.nodeBehavior], node.missingValueTracksTrueChild
    yes, no = places[node.trueChildNodeId], places[node.falseChildNodeId]
    if mode == "BRANCH_NEQ":
        # NaN differs from everything, so ONNX would ignore where it is meant to go.
        mode, missing, yes, no = "BRANCH_EQ", not missing, no, yes
    return mode, node.branchFeatureIndex, yes, no, int(missing), node.branchFeatureValue


def _leaf_values(node: Message) -> dict[int, float]:
    """By dimension, each at most once: of several, onnxruntime may read only the first."""
    values: dict[int, float] = defaultdict(float)
    for added in node.evaluationInfo:
        values[added.evaluationIndex] += added.evaluationValue
    return values or {0: 0.0}


def _doubles(values: list[float]) -> ir.TensorProtocol:
    return ir.tensor(np.array(values, np.float64))
