"""The side of a Dask worker: one call, with this machine's own store and plugins."""

import pickle
import threading

from distributed import get_worker
from distributed.worker import thread_state  # type: ignore[attr-defined]

from zoo._catalog.catalog import builtin_catalog
from zoo._errors import BUG_HINT, ZooError, from_os_error, portable
from zoo._events import Event, listening
from zoo._host.worker import Stopped
from zoo._scheduling.messages import packed
from zoo._scheduling.stations import Station
from zoo._store.store import Store, default_home
from zoo._workspace import Workspace

_SECONDS_BETWEEN_LOOKS = 0.2


def serve(request: bytes) -> bytes:
    """Bytes both ways, so that the scheduler needs no zoo and no log shows what they hold."""
    timeout, function, args, kwargs = pickle.loads(request)
    station = Station(Workspace(None, builtin_catalog(), Store(default_home()), timeout))
    said: list[Event] = []
    done = threading.Event()
    task = get_worker().state.tasks[thread_state.key]

    def stop_when_unwanted() -> None:
        # Dask cannot interrupt a thread: it only marks the task when its client has left.
        while not done.wait(_SECONDS_BETWEEN_LOOKS):
            if task.state == "cancelled":
                station.stop()

    threading.Thread(target=stop_when_unwanted, daemon=True).start()
    try:
        with listening(lambda event: None if event.kind == "progress" else said.append(event)):
            result = function(station, *args, **kwargs)
    except ZooError as error:
        result = portable(error)
    except OSError as error:
        result = from_os_error(error)
    except (Exception, Stopped) as error:
        result = ZooError(f"{type(error).__name__}: {error}", BUG_HINT)
    finally:
        done.set()
        station.stop()
    return packed((result, said))
