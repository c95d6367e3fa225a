"""Stopping the command before it is done."""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from support.acme import install_acme, save_difference
from zoo import Zoo

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")


@pytest.fixture
def stuck_import(tmp_path):
    """The command and the id of its worker, which hangs in a pass."""
    mark, temporary = tmp_path / "worker.pid", tmp_path / "tmp"
    temporary.mkdir()
    arguments = ["import", save_difference(tmp_path), "--pass", f"sign:then_hang={mark}", "--json"]
    with subprocess.Popen(
        [sys.executable, "-m", "zoo", *arguments],
        env=os.environ | install_acme(tmp_path / "site") | {"TMPDIR": str(temporary)},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        # A test run in the background of a shell inherits an ignored SIGINT.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as command:
        while not mark.exists():
            assert command.poll() is None, command.stderr.read()
            time.sleep(0.05)
        yield command, int(mark.read_text())
        command.kill()


def ends(pid):
    for _ in range(600):
        try:
            if "(zombie)" in Path(f"/proc/{pid}/status").read_text():
                return True
        except (FileNotFoundError, ProcessLookupError):
            return True
        time.sleep(0.05)
    os.kill(pid, signal.SIGKILL)
    return False


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interruption_leaves_nothing(stuck_import, number, own_store, tmp_path):
    command, worker = stuck_import
    command.send_signal(number)
    out, err = command.communicate(timeout=60)
    assert command.returncode == 128 + number
    assert json.loads(out)["error"]["message"] == "interrupted"
    assert "Traceback" not in err
    assert ends(worker)
    assert {path.name for path in own_store.rglob("*") if path.is_file()} <= {"store.lock"}
    assert not list((tmp_path / "tmp").iterdir())


def test_no_worker_outlives_kill_9(stuck_import, own_store):
    command, worker = stuck_import
    command.kill()
    command.wait()
    assert ends(worker)
    assert not any(model.imported for model in Zoo().list_models())
    Zoo().remove_unused()
    assert not list((own_store / "staging").iterdir())


def test_a_closed_pipe_is_no_failed_check():
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run(
        [sys.executable, "-m", "zoo", "list"], stdout=writer, stderr=subprocess.PIPE
    )
    os.close(writer)
    assert (done.returncode, done.stderr) == (128 + signal.SIGPIPE, b"")
