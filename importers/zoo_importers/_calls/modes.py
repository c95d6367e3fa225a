"""Operators whose result no graph can be held to: those left in training mode, and random ones."""

from collections.abc import Collection, Mapping
from typing import Any

from zoo.plugin import ZooError

_SWITCHES = ("train", "training", "use_input_stats", "dropout_p")


def check_mode(operator: str, arguments: Mapping[str, Any], file: str) -> None:
    """`arguments` are by name. One that is not a constant may stand as any object."""
    switch = next((arguments[name] for name in _SWITCHES if name in arguments), False)
    if not isinstance(switch, bool | float) or not switch:
        return
    # Without running statistics or a rate of dropout, training changes nothing.
    if "norm" in operator and arguments.get("running_mean") is None:
        return
    if arguments.get("p", arguments.get("dropout")) != 0:
        raise ZooError(
            f"{file} was recorded in training mode, which is now part of its code: {operator} "
            "runs as in training",
            "call `model.eval()`, then trace, script or export it again",
        )


def is_always_random(may_be_random: bool, argument_names: Collection[str]) -> bool:
    """torch also marks dropout, attention and recurrent layers, which are random in training."""
    return may_be_random and not any(name in argument_names for name in _SWITCHES)
