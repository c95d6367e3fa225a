"""Commands take turns to change zoo.yaml or zoo.lock, so that none loses another's entry."""

import hashlib
import os
import tempfile
from pathlib import Path

from filelock import FileLock


def turn_to_write(path: Path) -> FileLock:
    """Hold it from reading the file to replacing it. The lock file stays out of the project."""
    key = hashlib.sha256(os.fsencode(os.path.realpath(path))).hexdigest()[:16]
    return FileLock(Path(tempfile.gettempdir(), f"zoo-save-{key}.lock"), mode=0o666)
