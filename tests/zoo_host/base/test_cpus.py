"""Threads follow the CPUs that the process may use."""

import os
import sys

import pytest

from zoo._base import cpus
from zoo._worker.worker import Worker
from zoo.plugin import thread_limit


@pytest.fixture
def host(tmp_path, monkeypatch):
    """Lays out a host of 64 CPUs, with files as the kernel's manual of cgroups gives them."""

    def lay_out(files, allowed=range(64)):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text + "\n")
        monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(allowed), raising=False)

    monkeypatch.setattr(os, "cpu_count", lambda: 64)
    monkeypatch.setattr(cpus, "_MEMBERSHIP", tmp_path / "cgroup")
    monkeypatch.setattr(cpus, "_GROUPS", tmp_path)
    monkeypatch.setattr(cpus, "_CPUS", tmp_path)
    return lay_out


FIRST_VERSION = {"cgroup": "5:cpuset:/\n4:cpu,cpuacct:/docker/a", "cpu/cpu.cfs_period_us": "100000"}
PAIRED = {f"cpu{n}/topology/thread_siblings_list": f"{n // 2 * 2}-{n | 1}" for n in range(6)}


@pytest.mark.parametrize(
    ("files", "allowed", "limit"),
    [
        ({}, range(64), 0),
        ({}, [3, 9, 11], 3),
        (PAIRED, range(6), 3),
        ({"cgroup": "0::/", "cpu.max": "max 100000"}, range(64), 0),
        ({"cgroup": "0::/", "cpu.max": "150000 100000"}, range(64), 2),
        ({"cgroup": "0::/a/b", "a/cpu.max": "4000 1000", "a/b/cpu.max": "max 1000"}, range(8), 4),
        (FIRST_VERSION | {"cpu/cpu.cfs_quota_us": "50000"}, range(64), 1),
        (FIRST_VERSION | {"cpu/cpu.cfs_quota_us": "-1"}, range(64), 0),
    ],
)
def test_the_limit(host, files, allowed, limit):
    host(files, allowed)
    assert thread_limit() == limit


@pytest.mark.parametrize(("given", "threads"), [(0, 3), (5, 5)])
def test_onnxruntime_keeps_to_it_unless_told_a_number(host, given, threads):
    from zoo_plugins.backends.ort.backend import CpuBackend

    host({}, range(3))
    assert CpuBackend(given).session_options().intra_op_num_threads == threads


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has cgroups")
def test_openvino_keeps_to_it(host, tmp_path):
    pytest.importorskip("openvino")
    from support.graphs import parse, save
    from zoo_plugins.backends.openvino_runtime.backend import OpenVinoBackend

    host({"cgroup": "0::/", "cpu.max": "1000 1000"})
    path = save(parse("g (float[2] x) => (float[2] y) { y = Relu (x) }"), tmp_path / "model.onnx")
    assert OpenVinoBackend().load(path)._compiled.get_property("INFERENCE_NUM_THREADS") == 1


def test_a_workers_libraries_are_told(host, monkeypatch):
    host({}, range(3))
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    with Worker(60) as worker:
        assert worker.call("asking", os.getenv, "OMP_NUM_THREADS") == "3"
