"""Telling a state dict from a whole module by the opcodes of what `torch.save` wrote."""

import mmap
import pickletools
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any

from zoo.plugin import Decline

# What a file from before torch 1.6 starts with, in a pickle of its own.
_OLD_MAGIC = 0x1950A86A20F9469CFC6C
_MOST_OPCODES = 2_000_000
_SAVE_AGAIN = (
    "`torch.jit.trace(model.eval(), example).save('model.pt')` or "
    "`torch.export.save(torch.export.export(model.eval(), (example,)), 'model.pt2')`, "
    "and import that file; or give the model itself to `Zoo.import_model`"
)


def explain_pickle(pickled: Any, file: str, pickles: int = 1) -> Decline | None:
    """Why the last of `pickles` in a row cannot be imported. None if it holds nothing of torch."""
    words: list[Any] = []
    with suppress(Exception):  # A broken pickle can raise anything. Its start says enough.
        for _ in range(pickles):
            words = []
            for _, argument, _ in islice(pickletools.genops(pickled), _MOST_OPCODES):
                if isinstance(argument, str):
                    words.append(argument)
                if argument == "_modules" and "_buffers" in words:
                    break
    if "_modules" in words and "_buffers" in words:
        return Decline(
            reason=f"{file} is a whole pickled module, from `torch.save(model)`: it needs the "
            "Python classes that define it, and loading it would run code. Nothing was run",
            hint=f"load it where its classes are, save it with {_SAVE_AGAIN}",
            recognised=True,
        )
    if any(word.startswith(("torch._utils", "torch.storage")) for word in words):
        return Decline(
            reason=f"{file} is a state dict or a training checkpoint: weights, without the code "
            "of the model",
            hint=f"build the model, call `load_state_dict`, save it with {_SAVE_AGAIN}",
            recognised=True,
        )
    return None


def explain_bare_pickle(path: Path, file: str) -> Decline | None:
    """The same for the format from before torch 1.6, and for what `pickle.dump` wrote."""
    with path.open("rb") as stream:
        head = stream.read(32)
        if not head.startswith(b"\x80"):
            return None
        is_old_format = _OLD_MAGIC.to_bytes(10, "little") in head
        with mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) as content:
            return explain_pickle(content, file, pickles=4 if is_old_format else 1)
