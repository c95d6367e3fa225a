"""A station's worker. It is apart, so that a command which starts none does not import it."""

from threading import Event
from typing import Any

from zoo._host.passing_over import ForgivingWorker
from zoo._scheduling.stations import Stopped
from zoo._workspace import Workspace


class StoppableWorker(ForgivingWorker):
    def __init__(self, workspace: Workspace, stopped: Event) -> None:
        super().__init__(workspace.timeout, {"ZOO_HOME": str(workspace.store.home)})
        self._stopped = stopped

    def _request(self, *arguments: Any, **options: Any) -> Any:
        if self._stopped.is_set():
            raise Stopped
        try:
            return super()._request(*arguments, **options)
        finally:
            # A process that we ended has not crashed, and must not be recorded as if it had.
            if self._stopped.is_set():
                raise Stopped
