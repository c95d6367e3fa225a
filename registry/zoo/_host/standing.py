"""One worker that is kept between calls, for work that is too small to start a process for."""

import atexit
import os
import sys
import threading
from collections.abc import Collection
from typing import Any

from zoo._host.worker import Worker


class StandingWorker:
    """It is replaced when the import path or the environment changes, but for `ignored`."""

    def __init__(self, ignored: Collection[str] = ()) -> None:
        self._ignored = ignored
        self._setting: object = None
        self._worker = Worker(timeout=0)
        self._turn = threading.Lock()
        atexit.register(self.close)

    def call(self, timeout: float, function: str, /, *arguments: Any) -> Any:
        variables = {name: text for name, text in os.environ.items() if name not in self._ignored}
        with self._turn:
            if (setting := (list(sys.path), variables)) != self._setting:
                self.close()
            self._setting, self._worker.timeout = setting, timeout
            return self._worker.call("it", function, *arguments)

    def close(self) -> None:
        self._worker.close()
