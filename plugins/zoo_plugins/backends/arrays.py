"""Arrays in the form that the bindings of runtimes read correctly."""

import numpy as np

PLAIN_DTYPES = frozenset(np.dtype(code) for code in "?bBhHiIlLqQefd")
"""numpy's own booleans and real numbers, as opposed to strings and the types of ml_dtypes."""


def normalised(array: np.ndarray) -> np.ndarray:
    """Text as `str` objects, and numbers in native byte order."""
    if array.dtype.kind in "OSUT":
        texts = [item.decode() if isinstance(item, bytes) else item for item in array.flat]
        return np.array(texts, dtype=object).reshape(array.shape)
    return array if array.dtype.isnative else array.astype(array.dtype.newbyteorder("="))
