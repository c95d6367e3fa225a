"""The option `threads`, which most backends take."""

from zoo.plugin import UsageError


def check_threads(
    runtime: str, threads: int, most: int, at_zero: str = "for one thread for each core"
) -> None:
    if not 0 <= threads <= most:
        raise UsageError(
            f"{runtime} cannot use {threads} threads", hint=f"give 1 to {most}, or 0 {at_zero}"
        )
