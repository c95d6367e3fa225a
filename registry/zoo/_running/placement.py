"""Saying which nodes ran on another device than the backend's."""

from collections import Counter
from collections.abc import Collection


def strays_in_words(devices: Collection[str], device: str) -> str:
    """`devices` has one for each node that did not run on `device`."""
    noun = "node" if len(devices) == 1 else "nodes"
    counts = Counter(devices)
    if len(counts) == 1:
        return f"{len(devices):,} {noun} ran on {min(counts)}, not on {device}"
    shares = " and ".join(f"{count:,} on {other}" for other, count in sorted(counts.items()))
    return f"{len(devices):,} {noun} did not run on {device}: {shares}"
