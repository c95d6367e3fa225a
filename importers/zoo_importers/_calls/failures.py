"""torch's errors, in a line."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from zoo.plugin import ZooError


def cause_of(error: BaseException) -> str:
    while error.__cause__ is not None:
        error = error.__cause__
    lines = [line.strip() for line in str(error).splitlines() if line.strip()]
    if not lines:
        return type(error).__name__
    # The interpreter puts a traceback of the archive's code before the cause.
    line = lines[-1] if "TorchScript interpreter" in lines[0] else lines[0]
    return re.sub(r"^(builtins\.)?\w*Error: |\s*(\[Caused by|Please feel).*", "", line)[:300]


@contextmanager
def reported(what: str, hint: str) -> Iterator[None]:
    try:
        yield
    except (ZooError, MemoryError):
        raise
    except Exception as error:  # torch raises every kind, and so may the archive's code.
        raise ZooError(f"{what}: {cause_of(error)}", hint) from error
