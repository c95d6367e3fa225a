"""Limits on the model that a config.json describes. transformers builds whatever it says."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from zoo.plugin import ZooError
from zoo_importers._json_files import containers_in

MAX_LAYERS = 1000
MAX_LABELS = 1 << 22
MAX_TENSORS = 500_000
_ALWAYS_ALLOWED_VALUES = 1 << 28
_MAX_GROWTH = 20
"""A tied table is declared once for each use, and again when it is loaded."""

_COUNTS = {
    re.compile(r"(n|num|encoder|decoder)_(\w+_)?layers?|depths?|num_blocks"): MAX_LAYERS,
    re.compile(r"_?num_labels"): MAX_LABELS,
}
_HINT = "use the config.json that was saved with these weights"


def check_counts(document: Mapping[str, Any], file: str) -> None:
    """These make lists of their length as soon as the config is read."""
    for _, section in containers_in(document):
        for key, value in section.items() if isinstance(section, dict) else ():
            limit = next((most for name, most in _COUNTS.items() if name.fullmatch(key)), None)
            counts = value if isinstance(value, list) else [value]
            if limit and any(isinstance(count, int) and count > limit for count in counts):
                raise ZooError(
                    f"{file} has {key}: {value!r:.60}, and the limit is {limit:,}", _HINT
                )


@contextmanager
def sized_by(state: Mapping[str, Any]) -> Iterator[None]:
    """Stop the building of a model that outgrows its weights, while it is only shapes."""
    import torch
    from torch.nn.modules import module

    stored = sum(tensor.numel() for tensor in state.values() if torch.is_tensor(tensor))
    limit = max(_ALWAYS_ALLOWED_VALUES, _MAX_GROWTH * stored)
    values = tensors = 0

    def count(_module: Any, _name: str, tensor: Any) -> None:
        nonlocal values, tensors
        if tensor is not None and tensor.is_meta:
            values, tensors = values + tensor.numel(), tensors + 1
        if values > limit or tensors > MAX_TENSORS:
            excess = f"{limit:,} values" if values > limit else f"{MAX_TENSORS:,} tensors"
            raise ZooError(
                f"config.json describes a model of more than {excess}, the limit for weights "
                f"of {stored:,} values",
                _HINT,
            )

    with (
        module.register_module_parameter_registration_hook(count),
        module.register_module_buffer_registration_hook(count),
    ):
        yield
