"""Starting workers by forking a server, so that each does not import onnx or torch anew.

A server only imports: it runs no model and calls no plugin, and so starts no thread that a fork
would lose. Each worker is still a process of its own, which nothing outlives.
"""

import atexit
import gc
import importlib
import os
import pickle
import re
import select
import signal
import socket
import subprocess
import sys
import threading
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, NoReturn

from zoo._base.errors import print_traceback
from zoo._worker.loop import command_for, serve

# These are known to bear a fork once they are imported. OpenVINO and tract are not.
_LIBRARIES = frozenset(
    {"zoo", "numpy", "ml_dtypes", "google", "onnx", "onnx_ir", "onnxscript", "onnxruntime"}
    | {"msgspec", "safetensors", "tokenizers", "PIL", "jinja2", "packaging", "platformdirs"}
    | {"filelock", "huggingface_hub"}
)
_FRAMEWORKS = frozenset({"torch", "transformers"})
# No library reads these as it is imported, so one server does for all their values.
_UNREAD = ("ZOO_HOME", "_ZOO_", "PYTEST_CURRENT_TEST", "PWD", "OLDPWD")
_PROCESS_FILES = ("status", "limits", "cgroup")
_INHERITED = re.compile(rb"(?m)^(?:Umask|Uid|Gid|Groups|NoNewPrivs|Seccomp|Cpus_allowed):.*")
_MOST_SERVERS = 4
_IDLE_SECONDS = 120


class Kind(NamedTuple):
    """Workers that begin with a function of one module go on to import much the same."""

    module: str
    converts: bool
    plugins: frozenset[str] = frozenset()
    """The packages of the plugins that answer for their own faults."""


class _Order(NamedTuple):
    modules: Sequence[str]
    environment: Mapping[str, str]
    folder: str
    scratch: str


class Forked:
    """The server writes the worker's number to `news`, and at its end its status."""

    def __init__(self, news: int) -> None:
        self._news = os.fdopen(news, "rb")
        self.pid = int(self._news.readline() or 0)
        self.returncode: int | None = None
        if not self.pid:
            self._news.close()

    def wait(self) -> int:
        with self._news:
            # Without a word the server itself was killed, and the worker is about to be.
            self.returncode = int(self._news.readline() or -signal.SIGKILL)
        return self.returncode


_imported: dict[tuple[object, Kind], dict[str, None]] = {}
_servers: dict[object, "_Server"] = {}
_turn = threading.Lock()


def setting_of(environment: Mapping[str, str]) -> object:
    """All that bears on what an import does, or that a worker inherits. Each has its own server."""
    read = sorted(pair for pair in environment.items() if not pair[0].startswith(_UNREAD))
    return (*sys.path, *read, *_inherited())


def _inherited() -> Sequence[object]:
    """The umask, user, CPUs, limits, cgroup and niceness of this process, as they are now."""
    if sys.platform != "linux":
        return ()
    try:
        status, *others = (Path("/proc/self", name).read_bytes() for name in _PROCESS_FILES)
    except OSError:
        return [object()]  # Nothing shows that a server is still like this process.
    return [*_INHERITED.findall(status), *others, os.getpriority(os.PRIO_PROCESS, 0)]


def learn(setting: object, kind: Kind, modules: Sequence[str]) -> None:
    """What one worker has imported so far, the next of its kind finds imported."""
    allowed = _LIBRARIES | _FRAMEWORKS if kind.converts else _LIBRARIES
    harmless = allowed | kind.plugins | sys.stdlib_module_names
    # A plugin's module may be what imported a library that bears no fork.
    if all(name.partition(".")[0] in harmless for name in modules):
        allowed = harmless
    names = dict.fromkeys(name for name in modules if name.partition(".")[0] in allowed)
    _imported[setting, kind] = _imported.get((setting, kind), {}) | names


def fork(
    kind: Kind, environment: Mapping[str, str], descriptors: Sequence[int], scratch: str
) -> Forked | None:
    """None where there is no server to be had. The descriptors are 0, 1, 2 and the lifeline."""
    if sys.platform != "linux":
        return None
    learn(setting := setting_of(environment), kind, [kind.module, *["onnx_ir"] * kind.converts])
    modules = list(_imported[setting, kind])
    setting = (setting, _FRAMEWORKS.isdisjoint(modules))
    with suppress(OSError):
        order = _Order(modules, dict(environment), os.getcwd(), scratch)  # noqa: PTH109
        for _ in range(2):  # One that was idle for long has left.
            with _turn:
                server = _servers.pop(setting) if setting in _servers else _Server(environment)
                _servers[setting] = server
                for old in list(_servers)[:-_MOST_SERVERS]:
                    _servers.pop(old).dismiss()
                news = server.ask(order, descriptors)
            if (forked := Forked(news)).pid:
                return forked
            with _turn:
                server.dismiss()
                if _servers.get(setting) is server:
                    del _servers[setting]
    return None


class _Server:
    def __init__(self, environment: Mapping[str, str]) -> None:
        self._socket, theirs = socket.socketpair()
        with theirs:
            self.process = subprocess.Popen(
                command_for(_serve_orders),
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=None if os.environ.get("ZOO_DEBUG") else subprocess.DEVNULL,
                env=environment,
                pass_fds=[theirs.fileno()],
                start_new_session=True,
            )
            assert self.process.stdin is not None
            with self.process.stdin as stdin:
                stdin.write(pickle.dumps(sys.path) + pickle.dumps(theirs.fileno()))
        self._sent: set[str] = set()

    def ask(self, order: _Order, descriptors: Sequence[int]) -> int:
        """Gives the descriptor on which the answer comes."""
        new = [name for name in order.modules if name not in self._sent]
        self._sent.update(new)
        message = pickle.dumps(order._replace(modules=new))
        news, theirs = os.pipe()
        try:
            with suppress(OSError):  # It has left, which the silence will tell.
                socket.send_fds(self._socket, [len(message).to_bytes(8)], [theirs, *descriptors])
                self._socket.sendall(message)
        finally:
            os.close(theirs)
        return news

    def dismiss(self) -> None:
        """It leaves after the last of its workers."""
        self._socket.close()
        threading.Thread(target=self.process.wait, daemon=True).start()

    def end(self) -> None:
        self._socket.close()
        self.process.kill()
        self.process.wait()


@atexit.register
def _end_servers() -> None:
    for server in _servers.values():
        server.end()


def _leave_the_parents_servers() -> None:
    global _turn
    _servers.clear()
    _turn = threading.Lock()


if sys.platform == "linux":
    os.register_at_fork(after_in_child=_leave_the_parents_servers)


def _serve_orders() -> NoReturn:
    """Runs in the server."""
    orders = socket.socket(fileno=pickle.load(sys.stdin.buffer))
    deaths, alarm = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
    signal.set_wakeup_fd(alarm, warn_on_full_buffer=False)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    gc.disable()  # Imports make no garbage.
    workers: dict[int, int] = {}
    watched = select.poll()
    for descriptor in (orders.fileno(), deaths):
        watched.register(descriptor, select.POLLIN)
    is_open = True
    while is_open or workers:
        ready = dict(watched.poll(None if workers else 1000 * _IDLE_SECONDS))
        if deaths in ready:
            os.read(deaths, 4096)
            _report_deaths(workers)
        elif not ready or (received := _next_order(orders)) is None:
            is_open = False
            watched.unregister(orders)
        else:
            order, (news, *descriptors) = received
            _import(order.modules)
            if (pid := os.fork()) == 0:
                inherited = [news, orders.detach(), deaths, alarm, *workers.values()]
                _become_a_worker(order, descriptors, inherited)
            for descriptor in descriptors:
                os.close(descriptor)
            workers[pid] = news
    os._exit(0)


def _next_order(orders: socket.socket) -> tuple[_Order, list[int]] | None:
    with suppress(OSError, EOFError, pickle.UnpicklingError):
        size, descriptors, *_ = socket.recv_fds(orders, 8, 5)
        if size:
            message = b""
            while (left := int.from_bytes(size) - len(message)) and (more := orders.recv(left)):
                message += more
            return pickle.loads(message), descriptors
    return None


def _import(modules: Sequence[str]) -> None:
    for name in modules:
        if name not in sys.modules:
            with suppress(Exception):  # The worker will meet the error, if it needs the module.
                importlib.import_module(name)
    gc.freeze()  # Or each worker's collector would copy every page.


def _report_deaths(workers: dict[int, int]) -> None:
    for pid in list(workers):
        ended, status = os.waitpid(pid, os.WNOHANG)
        if ended:
            with suppress(OSError), os.fdopen(workers.pop(pid), "w") as news:
                print(os.waitstatus_to_exitcode(status), file=news)


def _become_a_worker(order: _Order, descriptors: Sequence[int], inherited: list[int]) -> NoReturn:
    code = 1
    try:
        os.setsid()  # Before the caller hears of it, and may want to end its group.
        os.write(inherited[0], b"%d\n" % os.getpid())
        signal.set_wakeup_fd(-1)
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        *streams, lifeline = descriptors
        for number, descriptor in enumerate(streams):
            os.dup2(descriptor, number)
        for descriptor in (*streams, *inherited):
            os.close(descriptor)
        os.environ.clear()
        os.environ.update(order.environment)
        os.chdir(order.folder)
        importlib.invalidate_caches()
        gc.enable()
        serve(os.fdopen(0, "rb"), lifeline, order.scratch)
        code = 0
    except SystemExit as leaving:
        code = leaving.code if isinstance(leaving.code, int) else int(leaving.code is not None)
        if isinstance(leaving.code, str):
            print(leaving.code, file=sys.stderr)
    except BaseException:
        print_traceback()
    finally:
        os._exit(code)
