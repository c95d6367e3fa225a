import operator
import os
import sys
import time

import pytest

from zoo import ZooError
from zoo._base.events import Event, listening
from zoo._worker.worker import Worker, WorkerDied, WorkerTimedOut


@pytest.fixture(params=["fresh", "forked"])
def worker(request):
    with Worker(60, start=request.param) as worker:
        yield worker


def execute(worker, code):
    worker.call("the work", exec, code, {})


@pytest.mark.parametrize(
    ("code", "cause"),
    [
        ("import ctypes; ctypes.string_at(0)", "SIGSEGV"),
        ("import os; print('bad kernel'); os.abort()", "SIGABRT.*bad kernel"),
        ("raise SystemExit(7)", "status 7"),
        ("import os, time; os.abort() if os.fork() else time.sleep(600)", "SIGABRT"),
    ],
)
def test_a_crash_is_an_error_and_the_next_call_works(worker, code, cause):
    with pytest.raises(WorkerDied, match=f"the work crashed: .*{cause}"):
        execute(worker, code)
    assert worker.call("adding", operator.add, 2, 3) == 5


def test_a_hang_is_a_timeout_that_ends_the_process(worker):
    pid = worker.call("asking", os.getpid)
    with worker.limited_to(0.2), pytest.raises(WorkerTimedOut):
        worker.call("sleeping", time.sleep, 600)
    with pytest.raises(ProcessLookupError):
        os.kill(pid, 0)


def test_an_exception_keeps_the_worker(worker):
    pid = worker.call("asking", os.getpid)
    with pytest.raises(ZooError, match="the work failed: ZeroDivisionError"):
        execute(worker, "1 / 0")
    assert worker.call("asking", os.getpid) == pid


def test_a_result_that_only_the_worker_can_read_is_an_error(worker):
    execute(worker, "import __main__; exec('class Private: pass', vars(__main__))")
    with pytest.raises(ZooError, match="cannot be read"):
        worker.call("making", eval, "__import__('__main__').Private()")
    assert worker.call("adding", operator.add, 2, 3) == 5


def test_printing_and_prompting_do_not_reach_the_pipes(worker):
    execute(worker, "import os, sys; print('x'); os.write(1, b'y'); assert not sys.stdin.read()")
    assert worker.call("adding", operator.add, 2, 3) == 5


def test_progress_from_a_librarys_thread_reaches_the_caller(worker):
    events = []
    with listening(events.append):
        execute(
            worker,
            "import threading, zoo.plugin\n"
            "thread = threading.Thread(target=zoo.plugin.progress, args=('fetching', 1, 2))\n"
            "thread.start(); thread.join()",
        )
    assert events == [Event("progress", "fetching", 1, 2)]


@pytest.mark.parametrize("variable", ["ORT_DISABLE_TELEMETRY", "HF_HUB_DISABLE_TELEMETRY"])
def test_telemetry_is_off(worker, monkeypatch, variable):
    monkeypatch.setenv(variable, "0")
    assert worker.call("asking", os.getenv, variable) == "1"


def test_modules_in_the_working_directory_are_not_imported(worker, tmp_path, monkeypatch):
    (tmp_path / "pickle.py").write_text("raise SystemExit")
    monkeypatch.chdir(tmp_path)
    assert worker.call("adding", operator.add, 2, 3) == 5


LOADED = "__import__('sys').modules.__contains__"
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="workers are forked only on Linux")


@on_linux
def test_a_later_worker_finds_a_library_imported_and_nothing_else_of_an_earlier(monkeypatch):
    monkeypatch.setenv("A_SETTING_OF_ITS_OWN", "1")
    with Worker(60) as worker:
        execute(worker, "import pygments, numpy; numpy.marked = True")
    with Worker(60) as worker:
        assert worker.call("asking", eval, f"{LOADED}('numpy'), {LOADED}('pygments')") == (
            True,
            False,
        )
        assert not worker.call("asking", eval, "hasattr(__import__('numpy'), 'marked')")


@on_linux
@pytest.mark.parametrize(("imports", "is_kept"), [("json", True), ("its_runtime", False)])
def test_a_plugins_module_is_kept_unless_it_brings_an_unknown_library(
    tmp_path, monkeypatch, imports, is_kept
):
    (tmp_path / "its_runtime.py").touch()
    (tmp_path / "acme.py").write_text(f"import {imports}")
    monkeypatch.syspath_prepend(tmp_path)
    with Worker(60, plugins=frozenset({"acme"})) as worker:
        execute(worker, "import acme")
        worker.close()
        assert worker.call("asking", eval, f"{LOADED}('acme')") == is_kept


@on_linux
def test_a_forked_worker_has_the_folder_and_the_variables_of_the_moment(tmp_path, monkeypatch):
    for name in ("first", "second"):
        (tmp_path / name).mkdir()
        monkeypatch.chdir(tmp_path / name)
        with Worker(60, {"ZOO_HOME": name}) as worker:
            assert worker.call("asking", os.getcwd) == str(tmp_path / name)
            assert worker.call("asking", os.getenv, "ZOO_HOME") == name


@on_linux
def test_a_forked_worker_has_the_umask_and_the_limits_of_the_moment():
    import resource

    def inherited():
        with Worker(60) as worker:
            limit = worker.call("asking", resource.getrlimit, resource.RLIMIT_NOFILE)
            return worker.call("asking", os.umask, 0), limit

    inherited()
    umask, usual = os.umask(0o077), resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (usual[0] - 1, usual[1]))
    try:
        assert inherited() == (0o077, (usual[0] - 1, usual[1]))
    finally:
        os.umask(umask)
        resource.setrlimit(resource.RLIMIT_NOFILE, usual)


@on_linux
def test_a_fork_of_the_caller_leaves_its_worker_alone(worker):
    pid = worker.call("asking", os.getpid)
    if (child := os.fork()) == 0:
        try:
            with worker.limited_to(20), worker:
                os._exit(int(worker.call("asking", os.getpid) == pid))
        finally:
            os._exit(2)
    assert os.waitpid(child, 0)[1] == 0
    assert worker.call("asking", os.getpid) == pid


@on_linux
def test_a_killed_server_costs_one_call_at_most():
    with Worker(60) as worker:
        os.kill(worker.call("asking", os.getppid), 9)
        with pytest.raises(WorkerDied, match="SIGKILL"):
            worker.call("sleeping", time.sleep, 600)
        assert worker.call("adding", operator.add, 2, 3) == 5
