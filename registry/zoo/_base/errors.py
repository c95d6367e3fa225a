"""Expected failures. The command line prints them without a traceback."""

import enum
import errno
import os
import sys

from zoo._base.addresses import scrubbed

_WHOLE = ", with the address in full"


class Trouble(enum.Enum):
    """It comes from this machine, and says nothing about a model or a runtime."""

    FULL_DISK = "full disk"
    KILLED = "killed"


def trouble_in(words: str) -> Trouble | None:
    """For a library's message as it enters: they wrap an OSError, and keep only its words."""
    if "SIGKILL" in words:  # A backend's own child, which the kernel ends when memory is short.
        return Trouble.KILLED
    codes = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
    return Trouble.FULL_DISK if any(os.strerror(code) in words for code in codes) else None


class ZooError(Exception):
    """Something could not be done. `hint` says what to do next. Addresses are masked."""

    def __init__(
        self, message: str, hint: str | None = None, *, trouble: Trouble | None = None
    ) -> None:
        self.message = scrubbed(str(message))
        self.trouble = trouble_in(self.message) or trouble
        self.hint = hint and _workable(scrubbed(hint), hint)
        super().__init__(self.message)

    def with_hint(self) -> str:
        return f"{self.message}; {self.hint}" if self.hint else self.message


def _workable(shown: str, meant: str) -> str:
    """A command with a masked address cannot be run as it stands."""
    is_masked = "`zoo import " in shown and (shown != meant or "?hidden-" in shown)
    return shown + _WHOLE if is_masked and _WHOLE not in shown else shown


class UsageError(ZooError):
    """The arguments are wrong in themselves, whatever the files hold."""


class VerificationError(ZooError):
    """A check ran and found a problem: other numbers than the reference, or a stale lock."""


class Unavailable(ZooError):
    """A runtime, device or dependency is not on this machine."""


class Broken(Unavailable):
    """A runtime is here, and fails on the simplest graph. Its GPU may only be full."""


class Unrepeatable(ZooError):
    """A graph draws random numbers, so no runtime can say what it should give."""


class UnusableData(ZooError):
    """Not one item of the user's data suits the model."""


BUG_HINT = "if the input is sound, this is a bug: ZOO_DEBUG=1 shows where"
SPACE_HINT = "free some space (`zoo remove --unused`), or point ZOO_HOME or TMPDIR at a larger disk"


def portable(error: ZooError) -> ZooError:
    """The error as one of the classes above, which any process can unpickle."""
    kinds = (
        UsageError,
        VerificationError,
        Broken,
        Unavailable,
        Unrepeatable,
        UnusableData,
        ZooError,
    )
    kind = next(kind for kind in kinds if isinstance(error, kind))
    return kind(error.message, error.hint, trouble=error.trouble)


def error_fields(error: ZooError) -> dict[str, str | None]:
    # File names that are not UTF-8 reach a message as lone surrogates, which JSON cannot hold.
    message = error.message.encode(errors="backslashreplace").decode()
    hint = error.hint and error.hint.encode(errors="backslashreplace").decode()
    return {"message": message, "hint": hint}


def print_traceback() -> None:
    """Of the exception that is being handled."""
    import traceback

    print(scrubbed(traceback.format_exc()), end="", file=sys.stderr)


def from_os_error(error: OSError) -> ZooError:
    where = f"{error.filename2 or error.filename}: " if error.filename else ""
    hints: dict[int | None, str] = {
        errno.ENOSPC: SPACE_HINT,
        errno.EDQUOT: SPACE_HINT,
        errno.EFBIG: f"raise the limit on a file's size (`ulimit -f`), or {SPACE_HINT}",
        errno.ENOENT: "check the path",
    }
    return ZooError(
        f"{where}{error.strerror or error}",
        hints.get(error.errno, "check the path and its permissions; ZOO_HOME moves the store"),
    )


class Mismatch(Exception):
    """A graph that has to hold at every size does not load, or differs at one."""
