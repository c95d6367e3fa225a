"""onnxruntime-cuda where it cannot run. tests/gpu has it on a GPU."""

import ctypes
import sys

import onnxruntime
import pytest

from support.graphs import parse, save
from zoo import UsageError
from zoo._plugins import declarations
from zoo._types.specs import BackendSpec
from zoo.plugin import Unavailable
from zoo_plugins.backends.ort import cuda

pytestmark = pytest.mark.skipif(
    onnxruntime.package_name != "onnxruntime", reason="these need onnxruntime's CPU build"
)


class Driver:
    """The few calls of NVIDIA's driver that name a GPU."""

    def __init__(self, count=1, status=0, version=13000):
        self.cuInit = lambda flags: status
        self.cuDeviceGetCount = lambda out: setattr(out._obj, "value", count) or 0
        self.cuDriverGetVersion = lambda out: setattr(out._obj, "value", version) or 0
        self.cuDeviceGet = lambda out, number: 0
        self.cuDeviceGetName = lambda out, size, handle: setattr(out, "value", b"Acme 9000") or 0


@pytest.fixture
def with_driver(monkeypatch):
    """onnxruntime lists the CUDA provider, as its GPU build does whether or not that can load."""
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: [cuda.CudaBackend.provider])
    monkeypatch.setattr(onnxruntime, "cuda_version", "13.0")
    monkeypatch.setattr(cuda, "_load_libraries", lambda: "")
    return lambda driver: monkeypatch.setattr(ctypes, "CDLL", lambda name: driver)


def install(site, name, monkeypatch):
    (folder := site / f"{name.replace('-', '_')}-1.32.0.dist-info").mkdir()
    (folder / "METADATA").write_text(f"Name: {name}\nVersion: 1.32.0\n")
    monkeypatch.setattr("sys.path", [str(site), *sys.path])


def test_the_cpu_build_is_refused_with_what_replaces_it():
    with pytest.raises(Unavailable) as refusal:
        cuda.CudaBackend()
    assert refusal.value.hint.startswith("pip uninstall -y onnxruntime && pip install")


def test_the_cpu_build_on_top_of_the_gpu_build_is_explained(tmp_path, monkeypatch):
    install(tmp_path, "onnxruntime-gpu", monkeypatch)
    with pytest.raises(Unavailable, match="installed over onnxruntime-gpu"):
        cuda.CudaBackend()


def test_the_gpu_build_alone_counts_as_onnxruntime(tmp_path, monkeypatch):
    spec = BackendSpec(name="any", target="a:b", requires=("onnxruntime>=1.30",))
    declarations.missing_requirements(spec)  # It imports packaging while it still can.
    monkeypatch.setattr("sys.path", [])
    assert declarations.missing_requirements(spec) is not None
    install(tmp_path, "onnxruntime-gpu", monkeypatch)
    assert declarations.missing_requirements(spec) is None


@pytest.mark.filterwarnings("ignore:Specified provider")
def test_onnxruntimes_quiet_fallback_to_the_cpu_is_an_error(with_driver, tmp_path):
    with_driver(Driver())
    backend = cuda.CudaBackend()
    assert (backend.device, backend.precision) == ("cuda:0 (Acme 9000)", None)
    path = save(parse("g (float[2] x) => (float[2] y) { y = Relu (x) }"), tmp_path / "relu.onnx")
    with pytest.raises(Unavailable, match="CUDAExecutionProvider did not load"):
        backend.load(path)


@pytest.mark.parametrize(
    ("driver", "number", "message"),
    [
        (Driver(status=100), 0, "finds no GPU"),
        (Driver(status=803), 0, "CUDA error 803"),
        (Driver(count=2), 2, "no GPU number 2"),
        (Driver(version=12080), 0, "is for CUDA 12, and onnxruntime-gpu needs CUDA 13"),
    ],
)
def test_what_the_machine_lacks_is_named(with_driver, driver, number, message):
    with_driver(driver)
    with pytest.raises(Unavailable, match=message):
        cuda.CudaBackend(device=number)


def test_a_negative_device_is_wrong_usage():
    with pytest.raises(UsageError):
        cuda.CudaBackend(device=-1)
