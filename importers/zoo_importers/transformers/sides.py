"""Keeping a picture's height and width free in models whose code would bake them into a graph.

Segmentation and depth models get each picture in its own proportions.
"""

import inspect
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any
from unittest import mock

import torch
from torch.nn.functional import pad


@contextmanager
def free_sides(model: Any) -> Iterator[None]:
    with ExitStack() as stack:
        for owner, name, replacement in list(_replacements(model)):
            stack.enter_context(mock.patch.object(owner, name, replacement))
        yield


def _replacements(model: Any) -> Iterator[tuple[Any, str, Any]]:
    for module in model.modules():
        kind = type(module).__name__
        if kind == "DepthAnythingDepthEstimationHead":
            yield inspect.getmodule(type(module)), "int", lambda size: size
        elif kind == "Mask2FormerPixelDecoder":
            yield torch, "tensor", partial(_table_of_sizes, torch.tensor)
        elif kind.endswith("Backbone") and "Swin" in kind:
            parts = (part for part in module.modules() if hasattr(part, "maybe_pad"))
            yield from ((part, "maybe_pad", _always_padding(part)) for part in parts)


def _table_of_sizes(make: Callable[..., Any], data: Any, **options: Any) -> Any:
    """To the tracer a size is a tensor, and `torch.tensor` would copy its value."""
    if isinstance(data, list) and data and isinstance(data[0], list):
        sizes = [size for row in data for size in row]
        if all(map(torch.is_tensor, sizes)):
            return torch.stack(sizes).view(len(data), -1).to(options.get("dtype"))
    return make(data, **options)


def _always_padding(part: Any) -> Callable[[Any, Any, Any], Any]:
    """Swin pads, and crops again, only where it has to. Padding by nothing is the same."""
    original = part.maybe_pad

    def to_patches(pixels: Any, height: Any, width: Any) -> Any:
        down, across = part.patch_size
        return pad(
            pixels, (0, (across - width % across) % across, 0, (down - height % down) % down)
        )

    def to_pairs(hidden: Any, height: Any, width: Any) -> Any:
        return pad(hidden, (0, 0, 0, width % 2, 0, height % 2))

    def to_windows(hidden: Any, height: Any, width: Any) -> Any:
        padded, amounts = original(hidden, height, width)
        return padded, [1] * len(amounts)  # They are only asked whether to crop.

    if hasattr(part, "window_size"):
        return to_windows
    return to_patches if hasattr(part, "patch_size") else to_pairs
