"""Whether two answers to one item are the same but for rounding, and if not, where they part."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from zoo._verify.tolerance import golden_fractions

# Scores of one graph on two runtimes agree far more closely. Another token or pixel moves them
# far more.
_RELATIVE, _ABSOLUTE = 3e-3, 2e-5
_VALUES_KEPT = 24
_TOP = 5
"""A shorter list of predictions leaves nothing out."""


def brief(answer: Any) -> Any:
    """The answer as a lock keeps it: an array gives way to its shape and some of its values."""
    if isinstance(answer, Mapping):
        return {key: brief(value) for key, value in answer.items()}
    if isinstance(answer, float):
        return float(f"{answer:.6g}")
    if not isinstance(answer, list):
        return answer
    if not is_array(answer):
        return [brief(each) for each in answer]
    array = np.asarray(answer, np.float64)
    places = (np.append(0, golden_fractions(_VALUES_KEPT - 1)) * array.size).astype(int)
    values = array.ravel()[np.unique(places)].tolist()
    return {"shape": list(array.shape), "values": [brief(value) for value in values]}


def difference(expected: Any, found: Any) -> str | None:
    """Of two brief answers. Keys that only `found` has are passed over."""
    if isinstance(expected, Mapping) and isinstance(found, Mapping):
        if expected.keys() == {"shape", "values"}:
            return _of_arrays(expected, found)
        is_same = all(k in found and not difference(v, found[k]) for k, v in expected.items())
    elif isinstance(expected, list) and isinstance(found, list):
        if all(isinstance(each, Mapping) and "score" in each for each in (*expected, *found)):
            return _of_predictions(expected, found)
        if len(expected) != len(found):
            return f"it has {len(found)} parts, not {len(expected)}"
        return next(filter(None, map(difference, expected, found)), None)
    elif isinstance(expected, float) and isinstance(found, int | float):
        # A whole number in place of a real one was rounded, as a box's corner is.
        is_same = abs(expected - found) <= 1 if isinstance(found, int) else _near(expected, found)
    else:
        is_same = expected == found
    return None if is_same else f"it is {shown(found)}, not {shown(expected)}"


def token_difference(name: str, expected: Sequence[int], found: Sequence[int]) -> str | None:
    for at, (wanted, got) in enumerate(zip(expected, found, strict=False)):
        if wanted != got:
            return f"{name}[{at}] is {got}, not {wanted}"
    if len(expected) != len(found):
        return f"{name} has {len(found)} tokens, not {len(expected)}"
    return None


def _of_arrays(expected: Mapping[str, Any], found: Mapping[str, Any]) -> str | None:
    if expected["shape"] != found.get("shape"):
        return f"it has the shape {found.get('shape')}, not {expected['shape']}"
    wanted, got = np.array(expected["values"]), np.array(found["values"])
    at = int(np.abs(got - wanted).argmax())
    if abs(got[at] - wanted[at]) <= _RELATIVE * np.abs(wanted).max() + _ABSOLUTE:
        return None
    return f"it has {got[at]:g} where the original has {wanted[at]:g}"


def _of_predictions(
    expected: Sequence[Mapping[str, Any]], found: Sequence[Mapping[str, Any]]
) -> str | None:
    """Two with the same score may change places, and so may the last with one that is left out."""
    if len(expected) != len(found):
        return f"it has {len(found)} predictions, not {len(expected)}"
    for wanted, got in zip(expected, found, strict=True):
        has_partner = any(not difference(wanted, each) for each in found)
        may_be_left_out = len(found) >= _TOP and _near(wanted["score"], found[-1]["score"])
        if not _near(wanted["score"], got["score"]) or not (has_partner or may_be_left_out):
            return difference(wanted, {key: got.get(key) for key in wanted})
    return None


def _near(expected: float, found: float) -> bool:
    return math.isclose(expected, found, rel_tol=_RELATIVE, abs_tol=_ABSOLUTE)


def is_array(answer: Any) -> bool:
    while isinstance(answer, list) and answer:
        answer = answer[0]
    return isinstance(answer, float)


def shown(value: Any) -> str:
    text = repr(value)
    return text if len(text) <= 100 else f"{text[:97]}..."
