"""A cached result does not outlive the code that gave it."""

import pytest

from support.command_line import install_plugin, zoo
from support.graphs import parse, save
from support.importing import write_scaling
from zoo._plugins.versions import code_stamp


@pytest.mark.parametrize(
    ("target", "edited", "noticed"),
    [
        ("engine.backend:B", "engine/backend.py", True),
        ("engine.backend:B", "engine/kernels/add.py", True),
        ("engine:B", "engine/backend.py", True),
        ("engine.backend:B", "single.py", False),
        ("single:B", "single.py", True),
        ("single:B", "engine/backend.py", False),
    ],
)
def test_an_edit_in_a_backends_package_is_noticed(tmp_path, monkeypatch, target, edited, noticed):
    (tmp_path / "engine/kernels").mkdir(parents=True)
    for name in ("engine/__init__", "engine/backend", "engine/kernels/add", "single"):
        (tmp_path / f"{name}.py").touch()
    monkeypatch.syspath_prepend(tmp_path)
    before = code_stamp(target)
    (tmp_path / edited).write_text("mended = True")
    assert (code_stamp(target) != before) == noticed


WEDGING = """
import os
from zoo.plugin import BackendSpec, hookimpl

@hookimpl
def zoo_register_backends():
    yield BackendSpec(name="loose", target="faulty_backend:Faulty")
    yield BackendSpec(name="gpu", target="wedging:Gpu", device="cuda", self_contained=True)
    yield BackendSpec(name="cramped", target="wedging:Cramped", self_contained=True)

class Cramped:
    def load(self, path):
        from faulty_backend import Faulty
        if b"Mul" in path.read_bytes() and os.environ.get("TROUBLE") == "disk":
            raise RuntimeError("cannot write the plan: No space left on device")
        if b"Mul" in path.read_bytes() and os.environ.get("TROUBLE") == "kill":
            os.kill(os.getpid(), 9)
        return Faulty().load(path)

class Gpu:
    is_wedged = False

    def load(self, path):
        from faulty_backend import Faulty
        Gpu.is_wedged |= b"Mul" in path.read_bytes() and "WEDGE" in os.environ
        if Gpu.is_wedged:
            raise RuntimeError("an illegal memory access was encountered")
        return Faulty().load(path)
"""


@pytest.fixture
def statuses(no_project, tmp_path, monkeypatch):
    install_plugin(tmp_path / "site", "wedging", WEDGING)
    monkeypatch.syspath_prepend(tmp_path / "site")
    write_scaling("mul.onnx")
    save(parse("g (float[n] x) => (float[n] y) { y = Neg (x) }"), "neg.onnx")

    def report(backend, *flags, **env):
        arguments = ("mul.onnx", "neg.onnx", "--backend", backend, "--json", *flags)
        models = zoo("coverage", "report", *arguments, env=env, expect=None).json["models"]
        return [model["results"][backend]["status"] for model in models]

    return report


def test_a_backend_that_may_depend_on_anything_is_measured_each_time(statuses):
    assert statuses("loose") == ["ok", "ok"]
    assert statuses("loose", FAULTY_FAULT="skew=Mul") == ["mismatch", "ok"]


@pytest.mark.parametrize("flags", [("--no-cache",), ("--baseline", "before.json")])
def test_a_flag_and_a_baseline_skip_the_cache(statuses, flags):
    statuses("faulty", "-o", "before.json")
    assert statuses("faulty", FAULTY_FAULT="skew=Mul") == ["ok", "ok"]
    assert statuses("faulty", *flags, FAULTY_FAULT="skew=Mul") == ["mismatch", "ok"]


def test_a_wedged_device_fails_no_later_model_and_no_later_report(statuses):
    assert statuses("gpu", WEDGE="1") == ["unsupported", "ok"]
    assert statuses("gpu") == ["ok", "ok"]


def test_a_result_of_a_full_disk_or_a_kill_is_not_cached(statuses):
    assert statuses("cramped", TROUBLE="disk") == ["unsupported", "ok"]
    assert statuses("cramped", TROUBLE="kill") == ["crashed", "ok"]
    assert statuses("cramped") == ["ok", "ok"]
