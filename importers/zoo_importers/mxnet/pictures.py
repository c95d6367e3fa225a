"""What a picture model is for, what its classes are called, and how it wants its pixels."""

import re
from collections.abc import Mapping
from pathlib import Path

from zoo.plugin import ZooError
from zoo_importers.mxnet.params import Stored
from zoo_importers.mxnet.symbol import Node, Symbol

LABELS, PREPROCESSING = "synset.txt", "preprocessor_config.json"

_SOFTMAXES = ("SoftmaxOutput", "Softmax", "SoftmaxActivation", "softmax", "log_softmax")
_UNCHANGED = ("_copy", "identity", "Cast", "amp_cast", "transpose", "Dropout", "BlockGrad")
_FLATTENING = ("Flatten", "flatten", "Reshape")
_MEAN_PIXEL = (64, 192)


def infer_task(symbol: Symbol) -> str | None:
    convolutions = (node for node in symbol.nodes if node.op.startswith("Convolution"))
    kernels = {len(re.findall(r"\d+", node.attributes.get("kernel", ""))) for node in convolutions}
    if kernels != {2} or len(symbol.heads) > 1 or any(n.op == "Embedding" for n in symbol.nodes):
        return None
    head = _before(symbol.heads[0].node, _UNCHANGED)
    last = _before(head, (*_SOFTMAXES, *_UNCHANGED, *_FLATTENING))
    if last.op in ("BatchNorm", "L2Normalization"):
        is_dense = _before(last, ("BatchNorm", "L2Normalization")).op == "FullyConnected"
        return "image-feature-extraction" if is_dense else None
    # MobileNet V2 and SqueezeNet score their classes with a convolution.
    is_pooled = _before(last, ("Convolution", "Activation", "Dropout")).op == "Pooling"
    ends_flat = _before(head, _SOFTMAXES).op in _FLATTENING
    return (
        "image-classification" if last.op == "FullyConnected" or (is_pooled and ends_flat) else None
    )


def takes_raw_pixels(symbol: Symbol, weights: Mapping[str, Stored], name: str) -> bool:
    """Whether the first thing done to the input is to subtract a mean between 0 and 255."""
    for node in symbol.nodes:
        if node.op in _UNCHANGED or not node.inputs:
            continue
        source = _before(node.inputs[0].node, _UNCHANGED)
        if source.is_variable and source.name == name:
            return _MEAN_PIXEL[0] <= _subtracted(node, weights) <= _MEAN_PIXEL[1]
    return False


def read_labels(path: Path) -> list[str]:
    """A synset.txt, without the WordNet ids."""
    try:
        lines = path.read_text("utf-8-sig").strip().splitlines()
    except UnicodeDecodeError:
        raise ZooError(f"{path.name} is not UTF-8", "save it as UTF-8, one class a line") from None
    return [re.sub(r"^n\d{8}\s+", "", line.strip()) for line in lines]


def _subtracted(node: Node, weights: Mapping[str, Stored]) -> float:
    if node.op in ("_minus_scalar", "_MinusScalar"):
        return float(node.attributes.get("scalar", 1))
    slot = {"BatchNorm": 3, "BatchNorm_v1": 3, "broadcast_sub": 1, "broadcast_minus": 1}.get(
        node.op
    )
    mean = weights.get(node.inputs[slot].node.name) if slot else None
    return float(mean.read().mean(dtype=float)) if mean else 0


def _before(node: Node, skipped: tuple[str, ...]) -> Node:
    while node.op in skipped and node.inputs:
        node = node.inputs[0].node
    return node
