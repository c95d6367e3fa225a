"""Photographs, and recordings of speech."""

from pathlib import Path

from zoo.plugin import Item, Samples

_HERE = Path(__file__).parent


def photographs() -> Samples:
    items = [Item(images=(path,)) for path in sorted(_HERE.glob("photographs/*.jpg"))]
    odd = ("photographs/cat.jpg", "odd/grey.jpg", "odd/palette.png")
    hard = [Item(images=(_HERE / name,)) for name in odd]
    return Samples(items=items, description=f"{len(items)} photographs", hard=hard)


def speech() -> Samples:
    items = [Item(sounds=(path,)) for path in sorted(_HERE.glob("speech/*.ogg"))]
    return Samples(items=items, description=f"{len(items)} spoken sentences", hard=items[1:6:4])
