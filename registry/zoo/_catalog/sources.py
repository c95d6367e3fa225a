"""An entry with its sources located, so that it means the same from anywhere."""

from contextlib import suppress
from pathlib import Path

from zoo._base.addresses import masked, without_credentials
from zoo._base.errors import ZooError
from zoo._plugins.choice import name_of
from zoo._plugins.sources import locate


def with_dtype(passes: tuple[str, ...], dtype: str | None) -> tuple[str, ...]:
    """A dtype is the pass of its name, unless that is already there, perhaps with options."""
    if dtype in (None, "float32", *map(name_of, passes)):
        return passes
    return (*passes, str(dtype))


def tokenizer_spelling(text: str, base: Path) -> str:
    """Text that means the same tokenizer from anywhere, revision included, and holds no secret."""
    location = locate(text, base).location
    if not location.remote or not (location.revision or location.file):
        return location.source
    for plain in (text, without_credentials(text)):
        with suppress(ZooError):
            if masked(plain) == plain and locate(plain, base).location == location:
                return plain
    return masked(text)
