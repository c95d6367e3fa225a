"""Expected failures. The command line prints them without a traceback."""


class ZooError(Exception):
    """Something could not be done. `hint` says what to do next."""

    def __init__(self, message: str, hint: str | None = None) -> None:
        super().__init__(message)
        self.message = message
        self.hint = hint


class UsageError(ZooError):
    """The arguments are wrong in themselves, whatever the files hold."""


class VerificationError(ZooError):
    """A check ran and found a problem: other numbers than the reference, or a stale lock."""


class Unavailable(ZooError):
    """A runtime, device or dependency is not on this machine."""
