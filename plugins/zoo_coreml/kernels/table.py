"""The table that each family of kernels adds to."""

from collections.abc import Callable
from typing import Any, TypeVar

from numpy.typing import NDArray

Array = NDArray[Any]
Kernel = TypeVar("Kernel", bound=Callable[..., Any])

KERNELS: dict[str, Callable[..., Any]] = {}


def kernel(function: Kernel) -> Kernel:
    """Compute the operation that the function is named for. Its parameters are the operation's."""
    KERNELS[function.__name__] = function
    return function
