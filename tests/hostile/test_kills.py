"""`kill -9` at any step.

A killed process leaves the disk as it was just before its next change. So one run that copies the
folder before each change gives every state that a kill can leave, with no locks held.
"""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from support.hostile import (
    command,
    factor_in,
    fill_store,
    finish,
    leftovers,
    stored_factor,
    write_net,
)
from zoo import Zoo, ZooError
from zoo._base.outputs import deliver, workroom
from zoo._catalog.lock import read_lock
from zoo._store.integrity import changed_file
from zoo._store.store import Store
from zoo._worker.process import Process

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="it stages Linux's signals")

COPY_BEFORE_EACH_CHANGE = """
import os, shutil, sys, threading
seen, busy = [], threading.Lock()
def copy(event, arguments):
    writes = event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)
    changes = event in ("os.rename", "os.remove", "os.mkdir", "os.rmdir", "subprocess.Popen")
    if (writes or changes) and busy.acquire(blocking=False):
        state = sorted(
            (up, name, os.stat(f"{{up}}/{{name}}").st_ino)
            for up, _, names in os.walk({folder!r}) for name in names
        )
        if state not in seen:
            seen.append(state)
            shutil.copytree({folder!r}, f"{states}/{{len(seen):03}}")
        busy.release()
sys.addaudithook(copy)
"""


@pytest.fixture
def source(own_store, tmp_path_factory):
    return fill_store(own_store, tmp_path_factory)


@pytest.fixture
def states_of(tmp_path_factory):
    def run(folder, *arguments):
        states = tmp_path_factory.mktemp("states")
        watch = COPY_BEFORE_EACH_CHANGE.format(folder=str(folder), states=states)
        finish(command(*arguments, before=watch))
        return [*sorted(states.iterdir()), folder]

    return run


def tidied(home):
    """The number of folders in `objects/` once the leftovers are gone."""
    Zoo(home=home).remove_unused()
    assert not leftovers(home)
    assert all(changed_file(r, by_content=True) is None for r in Store(home).records())
    return len(list(home.glob("objects/*")))


def test_an_import_leaves_the_old_model_or_the_new(source, own_store, states_of):
    write_net(source, 3)
    states = states_of(own_store, "import", source)

    assert any(map(leftovers, states))
    assert [tidied(home) for home in states] == [2] * len(states)
    factors = [stored_factor(home) for home in states]
    assert factors == sorted(factors) and set(factors) == {2, 3}


def test_a_removal_leaves_the_whole_model_or_none(source, own_store, states_of):
    states = states_of(own_store, "remove", "net")

    assert {(Store(home).has("net"), tidied(home)) for home in states} == {(True, 2), (False, 0)}


def test_saving_and_locking_leave_whole_files(source, states_of):
    (project := Path.cwd()).joinpath("zoo.yaml").write_text("models:\n  first: acme/first\n")
    saved = states_of(project, "import", source, "--save")
    names = {tuple(yaml.safe_load((state / "zoo.yaml").read_text())["models"]) for state in saved}
    assert names == {("first",), ("first", "net")}

    locked = states_of(project, "lock", "net")
    assert {tuple(read_lock(state / "zoo.lock")) for state in locked} == {(), ("net",)}


def test_an_export_never_leaves_a_graph_without_its_files(source, states_of, tmp_path):
    def export_by_hand(folder):
        with workroom(folder) as room:
            write_net(room / "model.onnx", 5)
            (room / "io.npz").write_bytes(b"of 5")
            deliver(room, folder, "export")

    export_by_hand(tmp_path / "out")
    found = set()
    for state in states_of(tmp_path / "out", "export", "net", "-o", tmp_path / "out"):
        if (state / "model.onnx").exists():
            found.add((factor_in(state / "model.onnx"), (state / "io.npz").read_bytes()[:2]))
        export_by_hand(state)
        assert not leftovers(state) and not (state / "README.md").exists()
    assert found == {(5, b"of"), (2, b"PK")}


@pytest.mark.parametrize("step", ["convert", "add_from_backend"])
def test_a_killed_worker_is_an_error_and_changes_nothing(source, own_store, monkeypatch, step):
    send = Process.send

    def send_and_kill(child, message):
        send(child, message)
        if message.function.__name__ == step:
            os.kill(child._child.pid, signal.SIGKILL)

    monkeypatch.setattr(Process, "send", send_and_kill)
    with pytest.raises(ZooError, match="SIGKILL"):
        Zoo().import_model(write_net(source, 3))

    assert stored_factor(own_store) == 2 and not leftovers(own_store)


def test_a_suspended_worker_dies_too_and_its_temporary_files_go_later(tmp_path):
    suspend_a_worker_and_die = """
import os, signal
from zoo._worker.worker import Worker
worker = Worker(60)
worker.call("", exec, "import tempfile, os; os.write(tempfile.mkstemp()[0], b'x')", {})
print(pid := worker.call("", os.getpid), flush=True)
os.killpg(pid, signal.SIGSTOP)
os.kill(os.getpid(), 9)
"""
    # With ZOO_DEBUG a worker shares stderr, which therefore closes only once that has died.
    environment = os.environ | {"TMPDIR": str(tmp_path), "ZOO_DEBUG": "1"}
    process = command(before=suspend_a_worker_and_die, env=environment)
    pid = int(process.stdout.readline())
    try:
        process.communicate(timeout=60)
    except subprocess.TimeoutExpired:
        os.kill(pid, signal.SIGKILL)
        raise
    (theirs := tmp_path / "zoo-keeper").mkdir()
    assert leftovers(tmp_path)

    finish(command("remove", "--unused", env=environment))
    assert list(tmp_path.iterdir()) == [theirs]


def test_every_file_is_on_the_disk_before_its_name(own_store, source, monkeypatch):
    flushed, sync = [], os.fsync
    monkeypatch.setattr(os, "fsync", lambda fd: (flushed.append(os.fstat(fd).st_ino), sync(fd)))
    model = Zoo().import_model(write_net(source, 3), verify=False)

    (record,) = own_store.glob("models/*.json")
    files = {path.stat().st_ino for path in Path(model.path).iterdir() if path.is_file()}
    record_at = len(flushed) - 1 - flushed[::-1].index(record.stat().st_ino)
    assert files and files <= set(flushed[:record_at])
