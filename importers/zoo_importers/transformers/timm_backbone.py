"""DETR's family names a ResNet of timm's. Without timm, transformers' own ResNet stands in."""

import re
from importlib.util import find_spec
from typing import Any

from zoo.plugin import note

_DEPTHS = {
    "resnet18": ("basic", [2, 2, 2, 2]),
    "resnet34": ("basic", [3, 4, 6, 3]),
    "resnet50": ("bottleneck", [3, 4, 6, 3]),
    "resnet101": ("bottleneck", [3, 4, 23, 3]),
    "resnet152": ("bottleneck", [3, 8, 36, 3]),
}
_WEIGHT = re.compile(
    r"(?P<backbone>.*backbone\.(?:conv_encoder\.)?model)\."
    r"(?:layer(?P<stage>\d)\.(?P<block>\d+)\.)?"
    r"(?P<kind>conv|bn|downsample\.)(?P<index>\d)\.(?P<tensor>\w+)"
)
_TIMM_KEYS = ("backbone", "backbone_kwargs", "use_timm_backbone", "use_pretrained_backbone")


def without_timm(
    document: dict[str, Any], state: dict[str, Any]
) -> tuple[dict[str, Any], dict[str, Any]]:
    """The config and the weights for that ResNet, or both unchanged where it does not apply."""
    nested = document.get("backbone_config") or {}
    name = nested.get("backbone") or document.get("backbone")
    dilated = document.get("dilation") or nested.get("output_stride")
    fits = isinstance(name, str) and name in _DEPTHS and not dilated
    if not fits or find_spec("timm") or not any(map(_WEIGHT.fullmatch, state)):
        return document, state
    layer_type, depths = _DEPTHS[str(name)]
    widening = 4 if layer_type == "bottleneck" else 1
    levels = 3 if document.get("num_feature_levels", 1) > 1 else 4
    backbone = {
        "model_type": "resnet",
        "num_channels": document.get("num_channels", 3),
        "layer_type": layer_type,
        "depths": depths,
        "hidden_sizes": [width * widening for width in (64, 128, 256, 512)],
        "out_indices": [4] if document.get("num_feature_levels") == 1 else [1, 2, 3, 4][-levels:],
    }
    note(f"timm is not installed, so its {name} is run as transformers' own ResNet")
    kept = {key: value for key, value in document.items() if key not in _TIMM_KEYS}
    return kept | {"backbone_config": backbone}, {_renamed(key): t for key, t in state.items()}


def _renamed(name: str) -> str:
    found = _WEIGHT.fullmatch(name)
    if found is None:
        return name
    index, is_shortcut = int(found["index"]), found["kind"] == "downsample."
    if found["stage"] is None:
        place = "embedder.embedder"
    else:
        place = f"encoder.stages.{int(found['stage']) - 1}.layers.{found['block']}."
        place += "shortcut" if is_shortcut else f"layer.{index - 1}"
    convolves = index == 0 if is_shortcut else found["kind"] == "conv"
    part = "convolution" if convolves else "normalization"
    return f"{found['backbone']}.{place}.{part}.{found['tensor']}"
