"""A real `dask scheduler` and workers on loopback, which may read none of the caller's files."""

import json
import os
import subprocess
import sys
import time
from contextlib import ExitStack

from support.command_line import install_plugin

# Every Python process of a worker loads this, zoo's own subprocesses too.
_GUARD = """
import os, sys

def refuse(event, arguments, private=os.environ["CALLERS_FOLDER"]):
    if event in ("open", "os.scandir", "os.listdir") and str(arguments[0]).startswith(private):
        raise PermissionError(f"a worker read {arguments[0]}")

sys.addaudithook(refuse)
"""

_BACKENDS = """
import os, signal
from contextlib import suppress
from zoo.plugin import BackendSpec, hookimpl

@hookimpl
def zoo_register_backends():
    for name in ("shared", "versioned", os.environ["WORKER_NAME"]):
        target = f"vendor:{'Versioned' * (name == 'versioned')}Backend"
        yield BackendSpec(name=name, target=target, self_contained=True)

class Backend:
    version = "1"

    def load(self, path):
        import onnxruntime
        # It takes its Dask worker with it, once, when it meets the model that is marked.
        with suppress(FileExistsError):
            if b"fatal" in path.read_bytes():
                with open(os.environ["KILLED"], "x") as file:
                    file.write(os.environ["WORKER_NAME"])
                import psutil  # A server that forks workers may stand between the two.
                above = psutil.Process().parents()
                dask = next(each for each in above if "zoo._worker" not in str(each.cmdline()))
                os.kill(dask.pid, signal.SIGKILL)
        return Session(onnxruntime.InferenceSession(str(path)))

class VersionedBackend(Backend):
    version = os.environ["WORKER_VERSION"]

class Session:
    def __init__(self, session):
        self.session = session

    def run(self, inputs):
        names = [output.name for output in self.session.get_outputs()]
        return dict(zip(names, self.session.run(None, dict(inputs))))
"""


class LoopbackCluster(ExitStack):
    """Each worker has the backends `shared`, its own version of `versioned`, and its name."""

    def __init__(self, folder):
        super().__init__()
        self.folder, self.private = folder, folder / "caller"
        self.killed = folder / "killed"
        self.workers = 0
        self.private.mkdir()

    def start_scheduler(self):
        file = self.folder / "scheduler.json"
        options = ["--port", "0", "--dashboard-address", "127.0.0.1:0", "--scheduler-file", file]
        process = self._start("scheduler", "scheduler", options, {})
        while not (file.exists() and file.read_text().endswith("}")):
            assert process.poll() is None, (self.folder / "scheduler" / "log").read_text()
            time.sleep(0.05)
        self.address = json.loads(file.read_text())["address"]

    def start_workers(self, *names):
        from distributed import Client

        site = self.folder / "site"
        if not site.exists():
            install_plugin(site, "vendor", _BACKENDS)
            (site / "sitecustomize.py").write_text(_GUARD)
        found = {"PYTHONPATH": str(site), "CALLERS_FOLDER": str(self.private)}
        found["KILLED"] = str(self.killed)
        for name in names:
            number = self.workers = self.workers + 1
            own = {"ZOO_HOME": str(self.folder / name / "home"), "WORKER_NAME": name}
            options = [self.address, "--nthreads", "1", "--no-nanny", "--local-directory", "."]
            options += ["--dashboard-address", "127.0.0.1:0"]
            self._start("worker", name, options, found | own | {"WORKER_VERSION": f"{number}.0"})
        with Client(self.address, set_as_default=False) as client:
            client.wait_for_workers(self.workers, timeout=120)

    def _start(self, kind, name, options, environment):
        (cwd := self.folder / name).mkdir()
        command = [sys.executable, "-m", "dask", kind, "--host", "127.0.0.1", "--no-dashboard"]
        process = subprocess.Popen(
            [*command, *options],
            cwd=cwd,
            env=os.environ | environment,
            stdout=self.enter_context((cwd / "log").open("w")),
            stderr=subprocess.STDOUT,
        )
        self.callback(process.wait)
        self.callback(process.kill)
        return process
