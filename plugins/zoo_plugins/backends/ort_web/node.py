"""The Node process that holds the graphs, as one page of a browser would."""

import json
import os
import re
import signal
import subprocess
import tempfile
import threading
import weakref
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import IO, Any, cast

import numpy as np

from zoo.plugin import ZooError
from zoo_plugins.backends.ort_web.messages import readable
from zoo_plugins.backends.ort_web.values import from_message, to_message
from zoo_plugins.npm import Package

_SERVER = Path(__file__).with_name("server.cjs")
_MARK = b"zoo:"
# WebAssembly's memory never shrinks, so an idle process that has grown past this is ended.
_IDLE_BYTES = 2**29

Arrays = Mapping[str, np.ndarray]


class Node:
    """Starts when it is first needed, and again after a crash. Callers take turns."""

    def __init__(self, package: Package, threads: int) -> None:
        self._command = [str(package.node), str(_SERVER), str(package.folder), str(threads)]
        self._lock = threading.Lock()
        self._process: _Process | None = None
        self.abandoned: list[int] = []
        """Graphs whose sessions were collected, which may happen in the middle of a call."""

    def load(self, graph: Mapping[str, Any]) -> None:
        with self._lock:
            self._holding(graph)

    def run(self, graph: Mapping[str, Any], inputs: Arrays) -> dict[str, np.ndarray]:
        with self._lock:
            return self._holding(graph).ask({"verb": "run", "id": graph["id"]}, inputs)[1]

    def release(self) -> None:
        with self._lock:
            self._release()

    def _holding(self, graph: Mapping[str, Any]) -> "_Process":
        self._release()
        if self._process is None or not self._process.is_usable:
            self._process = _Process(self._command)
        if graph["id"] not in self._process.graphs:
            self._process.ask({"verb": "load", **graph}, {})
            self._process.graphs.add(graph["id"])
        return self._process

    def _release(self) -> None:
        while self.abandoned:
            number, process = self.abandoned.pop(), self._process
            if process and process.is_usable and number in process.graphs:
                process.graphs.remove(number)
                with suppress(ZooError):
                    reply, _ = process.ask({"verb": "close", "id": number}, {})
                    if not process.graphs and reply["memory"] > _IDLE_BYTES:
                        process.end()


class _Process:
    def __init__(self, command: list[str]) -> None:
        self.graphs: set[int] = set()
        self._owner = os.getpid()
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        pipe = subprocess.PIPE
        self._child = subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=self._log)
        self._requests = cast("IO[bytes]", self._child.stdin)
        self._replies = cast("IO[bytes]", self._child.stdout)
        self.end = weakref.finalize(self, _end, self._owner, self._child, self._log)

    @property
    def is_usable(self) -> bool:
        """A fork of its parent must not share the pipes."""
        return self._owner == os.getpid() and self._child.poll() is None

    def ask(self, request: Mapping[str, Any], inputs: Arrays) -> tuple[Any, dict[str, np.ndarray]]:
        tensors = [to_message(name, array) for name, array in inputs.items()]
        header = json.dumps({**request, "tensors": [listed for listed, _ in tensors]}).encode()
        try:
            self._requests.write(len(header).to_bytes(4, "little") + header)
            self._requests.writelines(data for _, data in tensors)
            self._requests.flush()
            reply, parts = self._receive()
        except (OSError, EOFError):
            raise ZooError(self._cause_of_death()) from None
        except BaseException:  # After an interrupt, the next reply would be this call's.
            self.end()
            raise
        if "error" in reply:
            if reply["trapped"]:
                self.end()
            raise ZooError(readable(reply["error"], trapped=reply["trapped"]))
        listed = zip(reply["tensors"], parts, strict=True)
        return reply, {each["name"]: from_message(each, data) for each, data in listed}

    def _receive(self) -> tuple[Any, list[bytes]]:
        while not (line := self._replies.readline()).startswith(_MARK) or line[-1:] != b"\n":
            if not line:
                raise EOFError
        reply = json.loads(line.removeprefix(_MARK))
        sizes = [each["size"] for each in reply["tensors"]]
        parts = [self._replies.read(size) for size in sizes]
        if list(map(len, parts)) != sizes:
            raise EOFError
        return reply, parts

    def _cause_of_death(self) -> str:
        with suppress(subprocess.TimeoutExpired):
            self._child.wait(5)
        self._log.seek(0)
        printed = self._log.read().decode(errors="replace")
        self.end()
        code = self._child.returncode
        how = signal.Signals(-code).name if code < 0 else f"exit code {code}"
        errors = re.findall(r"(?m)^(?:\w*Error|FATAL ERROR)\b.*", printed)
        return f"Node crashed ({how})" + (f": {errors[-1]}" if errors else "")


def _end(owner: int, child: "subprocess.Popen[bytes]", log: IO[bytes]) -> None:
    if owner == os.getpid():
        child.kill()
        with suppress(OSError), child, log:  # That closes the pipes, and waits.
            pass
        child.wait()
