"""Stations on a Dask cluster: the caller's side, and what runs on a worker."""

import importlib.metadata
import io
import operator
import os
import pickle
import pkgutil
import threading
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path, PurePath
from typing import Any, Concatenate

from zoo._base.addresses import without_credentials
from zoo._base.errors import BUG_HINT, Unavailable, UsageError, ZooError, from_os_error, portable
from zoo._base.events import Event, emit, listening, progress, warn
from zoo._catalog.catalog import builtin_catalog
from zoo._jobs import parcels
from zoo._jobs.station import Lost, P, Station, T
from zoo._plugins.declarations import DISTRIBUTION
from zoo._store.store import Store, default_home
from zoo._store.workspace import Workspace
from zoo._worker.worker import Stopped

_SECONDS_BETWEEN_CHECKS = 0.2

_SECONDS_TO_ANSWER = 20.0
_SECONDS_FOR_A_PIECE = 60.0
_SECONDS_BETWEEN_LOOKS = 0.5
_AGAIN = "run the command again: it does only what is left"


def packed(message: object) -> bytes:
    """A pickle whose paths arrive as the reader's own kind. It could not make the other."""
    _Packer(buffer := io.BytesIO()).dump(message)
    return buffer.getvalue()


class _Packer(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        return (_own_path, (value.as_posix(),)) if isinstance(value, PurePath) else NotImplemented


def _own_path(text: str) -> Path:
    """Both systems read forward slashes, so a path that comes back means what it meant."""
    return Path(text)


def serve(request: bytes) -> bytes:
    """Bytes both ways, so that the scheduler needs no zoo and no log shows what they hold."""
    from distributed import get_worker
    from distributed.worker import thread_state  # type: ignore[attr-defined]

    timeout, function, args, kwargs = pickle.loads(request)
    station = Station(Workspace(None, builtin_catalog(), Store(default_home()), timeout))
    said: list[Event] = []
    done = threading.Event()
    task = get_worker().state.tasks[thread_state.key]

    def stop_when_unwanted() -> None:
        # Dask cannot interrupt a thread: it only marks the task when its client has left.
        while not done.wait(_SECONDS_BETWEEN_CHECKS):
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


class Cluster:
    """A connection to a scheduler, whose workers may come and go."""

    def __init__(self, workspace: Workspace, address: str) -> None:
        self._workspace, self._address = workspace, address
        self._patience = min(workspace.timeout, _SECONDS_TO_ANSWER)
        self._client = _connect(address, self._patience)
        self._sending: defaultdict[object, threading.Lock] = defaultdict(threading.Lock)
        self._met: set[str] = set()

    def first_stations(self) -> list[Station]:
        try:
            self._client.wait_for_workers(1, timeout=self._patience)
        except TimeoutError:
            raise ZooError(
                f"the cluster at {self._address} has no workers",
                f"start one with `dask worker {self._address}`",
            ) from None
        threads, faults = self._meet_new_workers()
        if faults or not threads:
            raise faults[0] if faults else self._silence()
        return self._stations(threads)

    def later_stations(self) -> list[Station]:
        """Those of the workers that have joined since. One that is unfit stops no work."""
        threads, faults = self._meet_new_workers()
        for fault in faults:
            warn(f"{fault.message}, so it gets no work")
        return self._stations(threads)

    def close(self) -> None:
        with suppress(OSError):
            self._client.close(timeout=2)

    def _meet_new_workers(self) -> tuple[dict[str, int], list[ZooError]]:
        """The number of threads of each that is fit, and what is wrong with the others."""
        try:
            threads: dict[str, int] = self._client.nthreads(callback_timeout=self._patience)
            if not (new := sorted(threads.keys() - self._met)):
                return {}, []
            versions = self._client.run(
                importlib.metadata.version,
                DISTRIBUTION,
                workers=new,
                on_error="return",
                callback_timeout=self._patience,
            )
        except OSError:
            return {}, []
        self._met |= versions.keys()
        ours = _own_version()
        return (
            {place: threads[place] for place, found in versions.items() if found == ours},
            [self._fault(place, found) for place, found in versions.items() if found != ours],
        )

    def _fault(self, place: str, version: object) -> ZooError:
        if isinstance(version, OSError):
            return self._silence()
        has = f"zoo {version}" if isinstance(version, str) else "no zoo"
        return ZooError(
            f"the worker {place} has {has}, and this is zoo {_own_version()}",
            "install the same version there and restart it, or stop that worker",
        )

    def _silence(self) -> ZooError:
        return ZooError(f"a worker of {self._address} does not answer", "restart it, or stop it")

    def _stations(self, threads: dict[str, int]) -> list[Station]:
        # Every worker's first thread comes before any second one, which spreads the work.
        return [
            ClusterStation(self._workspace, self._client, place, self._sending)
            for number in range(max(threads.values(), default=0))
            for place in sorted(threads)
            if number < threads[place]
        ]


def _connect(address: str, patience: float) -> Any:
    try:
        from distributed import Client
    except ImportError:
        raise Unavailable(
            "--cluster needs distributed, from the `cluster` extra", "pip install distributed"
        ) from None
    example = "give the address that `dask scheduler` prints, such as tcp://10.0.0.5:8786"
    if not address.strip() or {*"@?;"} & {*address}:
        shown = without_credentials(address if "://" in address else f"tcp://{address}")
        raise UsageError(f"the cluster's address is not a plain host and port: {shown}", example)
    progress(f"connecting to {address}")
    try:
        return Client(address, timeout=patience, set_as_default=False)  # type: ignore[no-untyped-call]
    except (ValueError, TypeError) as error:
        raise UsageError(f"cannot use the address {address}: {error}", example) from None
    except Exception as error:
        raise ZooError(f"no Dask scheduler answers at {address}: {error}", example) from None


def _own_version() -> str:
    return importlib.metadata.version(DISTRIBUTION)


class ClusterStation(Station):
    """Its `workspace` and `worker` are the caller's."""

    def __init__(
        self,
        workspace: Workspace,
        client: Any,
        place: str,
        sending: defaultdict[object, threading.Lock],
    ) -> None:
        super().__init__(workspace)
        self.place, self._client, self._sending = place, client, sending
        self._serve: Any = None

    def call(
        self, function: Callable[Concatenate[Station, P], T], *args: P.args, **kwargs: P.kwargs
    ) -> T:

        request = packed((self.workspace.timeout, function, args, kwargs))
        try:
            if self._serve is None:
                # By name, since the scheduler unpickles a task too, and need not have zoo.
                self._serve = self._submit(pkgutil.resolve_name, f"{__name__}:{serve.__name__}")
            reply = self._wait_for(self._submit(operator.call, self._serve, request))
        except Exception as error:  # What the call itself raised is in the reply.
            if self.workspace.stopped.is_set():
                raise Stopped from None
            if self._client.status != "running":
                raise Lost("the connection to the cluster's scheduler was lost", _AGAIN) from None
            cause = str(error).partition("\n")[0] or type(error).__name__
            raise Lost(f"the worker {self.place} was lost: {cause}", _AGAIN) from None
        result: T
        result, said = pickle.loads(reply)
        for event in said:
            emit(event)
        if isinstance(result, ZooError):
            raise result
        return result

    def send(self, folder: Path, names: Iterable[str] | None = None) -> Path:
        contents = parcels.contents_to_send(folder, names)
        with self._sending[self.place, frozenset(contents.items())]:
            there, is_whole = self.call(parcels.find_parcel, contents, os.urandom(8).hex())
            if is_whole:
                return there
            for piece in _with_progress(f"sending files to {self.place}", contents):
                self.call(
                    parcels.write_piece, there, piece, parcels.read_piece(self, folder, piece)
                )
            return self.call(parcels.seal_parcel, there, contents)

    def fetch(self, there: Path, contents: parcels.Contents, spare: Path) -> Path:
        spare.mkdir()
        for piece in _with_progress(f"fetching files from {self.place}", contents):
            parcels.write_piece(self, spare, piece, self.call(parcels.read_piece, there, piece))
        parcels.check_arrival(spare, contents)
        return spare

    def _submit(self, *call: object) -> Any:
        key = f"zoo-{os.urandom(8).hex()}"
        return self._client.submit(*call, key=key, workers=[self.place], pure=False)

    def _wait_for(self, future: Any) -> bytes:
        """Dask would wait for ever for a worker that has left."""
        try:
            while not self.workspace.stopped.is_set():
                with suppress(TimeoutError):
                    future.exception(timeout=_SECONDS_BETWEEN_LOOKS)
                    return bytes(future.result(timeout=_SECONDS_FOR_A_PIECE))
                if self.place not in self._client.nthreads(callback_timeout=_SECONDS_TO_ANSWER):
                    raise ConnectionError("it left the cluster")
            raise Stopped
        finally:
            future.release()


def _with_progress(step: str, contents: parcels.Contents) -> Iterator[parcels.Piece]:
    done, total = 0, sum(file.size for file in contents.values())
    for piece in parcels.pieces_of(contents):
        progress(step, done, total)
        yield piece
        done += sum(size for _, _, size in piece)
