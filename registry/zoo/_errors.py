"""Expected failures. The command line prints them without a traceback."""

import errno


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


BUG_HINT = "if the input is sound, this is a bug: ZOO_DEBUG=1 shows where"


def portable(error: ZooError) -> ZooError:
    """The error as one of the classes above, which any process can unpickle."""
    kinds = (UsageError, VerificationError, Unavailable, ZooError)
    return next(kind for kind in kinds if isinstance(error, kind))(error.message, error.hint)


def from_os_error(error: OSError) -> ZooError:
    where = f"{error.filename}: " if error.filename else ""
    full = "free some space (`zoo remove --unused`), or point ZOO_HOME or TMPDIR at a larger disk"
    hints: dict[int | None, str] = {
        errno.ENOSPC: full,
        errno.EDQUOT: full,
        errno.EFBIG: f"raise the limit on a file's size (`ulimit -f`), or {full}",
        errno.ENOENT: "check the path",
    }
    return ZooError(
        f"{where}{error.strerror or error}",
        hints.get(error.errno, "check the path and its permissions; ZOO_HOME moves the store"),
    )
