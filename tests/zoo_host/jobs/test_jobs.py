import os
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import pytest
import yaml

from support.acme import install_acme
from support.importing import factor_of, write_scaling
from zoo import UsageError, Zoo, ZooError
from zoo._base.errors import BUG_HINT
from zoo._jobs.team import Task, team_for


def run(tasks, jobs):
    with team_for(Zoo()._workspace(), jobs, None) as team:
        return team.run(tasks)


def test_tasks_overlap_and_their_results_keep_the_order():
    second_is_done = threading.Event()
    tasks = [
        Task("waits", lambda _: second_is_done.wait(30)),
        Task("has a bug", lambda _: 1 / 0),
        Task("sets", lambda _: second_is_done.set()),
    ]
    waited, error, last = run(tasks, 2)
    assert (waited, error.hint, last) == (True, BUG_HINT, None)


def test_tasks_that_touch_one_thing_take_turns():
    order, other_is_done = [], threading.Event()
    tasks = [
        Task("a", lambda _: other_is_done.wait(30) and order.append("parent"), touches=["m"]),
        Task("b", lambda _: order.append("variant"), touches=["m"]),
        Task("c", lambda _: other_is_done.set()),
    ]
    run(tasks, 3)
    assert order == ["parent", "variant"]


@pytest.mark.parametrize("jobs", [0, -1, 100_000])
def test_the_number_of_jobs_is_checked(jobs):
    with pytest.raises(UsageError, match="number of jobs"):
        Zoo().import_models([], jobs=jobs)


def test_failures_stop_no_other_import_and_no_report(tmp_path):
    write_scaling("a.onnx", 2), write_scaling("b.onnx", 3), write_scaling("other/a.onnx", 4)
    Path("broken.onnx").write_bytes(b"\xff" * 40)
    Path("zoo.yaml").write_text("models:\n  odd: {source: ./b.onnx, passes: [nonesuch]}\n")
    sources = ["odd", "./a.onnx", "./broken.onnx", "./other/a.onnx", write_scaling("c.onnx", 5)]
    zoo, heard = Zoo(), []
    results = zoo.import_models(
        sources, jobs=3, save=True, verify=False, on_result=lambda name, _: heard.append(name)
    )
    assert heard == list(results) == list(map(str, sources))
    odd, a, broken, namesake, c = results.values()
    assert isinstance(odd, UsageError) and isinstance(broken, ZooError)
    assert "already has a" in namesake.message or "is taken" in namesake.message
    assert (factor_of(a), factor_of(c)) == (2, 5)
    assert list(yaml.safe_load(Path("zoo.yaml").read_text())["models"]) == ["odd", "a", "c"]

    Path(a.graphs[0].path).write_bytes(b"")
    with pytest.warns(UserWarning, match="a could not be measured"):
        report = zoo.coverage(backends=["onnxruntime"], jobs=2)
    damaged, whole = (model.results["onnxruntime"] for model in report.models)
    assert (damaged.status, whole.status) == ("unknown", "ok")
    assert "zoo import a --force" in damaged.detail


def test_ctrl_c_ends_every_worker(tmp_path):
    marks = [tmp_path / f"{name}.pid" for name in "ab"]
    entries = {
        mark.stem: {
            "source": f"./{write_scaling(f'{mark.stem}.onnx', 2)}",
            "passes": [f"sign:then_hang={mark}"],
        }
        for mark in marks
    }
    Path("zoo.yaml").write_text(yaml.safe_dump({"models": entries}))
    command = [sys.executable, "-m", "zoo", "import", "--all", "-j", "2"]
    environment = os.environ | install_acme(tmp_path / "site")
    with subprocess.Popen(
        command,
        env=environment,
        stderr=subprocess.PIPE,
        text=True,
        # A shell's background job would hand on an ignored SIGINT.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        while not all(mark.exists() for mark in marks):
            assert process.poll() is None, process.stderr.read()
            time.sleep(0.05)
        process.send_signal(signal.SIGINT)
        said = process.communicate(timeout=60)[1]
    assert process.returncode == 130 and "crashed" not in said and "Traceback" not in said
    assert "converting a" in said and "converting b" in said
    for mark in marks:
        with pytest.raises(ProcessLookupError):
            os.kill(int(mark.read_text()), 0)
    assert not list(Path(os.environ["ZOO_HOME"], "staging").glob("*"))
