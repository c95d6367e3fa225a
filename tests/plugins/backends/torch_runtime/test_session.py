"""Repeated shapes, replay, and what a session leaves as it found it."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from support.graphs import parse
from zoo.plugin import Unavailable, UsageError, ZooError

torch = pytest.importorskip("torch")

from support.torch_devices import Dataless, Recorder  # noqa: E402
from zoo_plugins.backends.torch_runtime.backend import CpuBackend, CudaBackend  # noqa: E402
from zoo_plugins.backends.torch_runtime.repeats import CAPACITY  # noqa: E402

RAMP = parse("""g (float[N] x) => (float[N] y) <int64 zero = {0}, int64 one = {1}> {
    [size] n = Size (x)
    [count] steps = Range (zero, n, one)
    [cast] ramp = Cast <to = 1> (steps)
    [add] y = Add (x, ramp)
}""")


def check_ramp(session, length, seed=0):
    x = np.random.default_rng(seed).normal(size=length).astype(np.float32)
    result = session.run({"x": x})["y"]
    np.testing.assert_array_equal(result, x + np.arange(length, dtype=np.float32))
    return result


def test_a_repeated_shape_is_replayed_on_new_values_and_old_results_stay(load):
    session = load(RAMP, device := Recorder())
    kept = [(y := check_ramp(session, 3 + seed % 2, seed), y.copy()) for seed in range(10)]
    assert (device.recordings, session.replays) == (2, 6)
    assert all(np.array_equal(*pair) for pair in kept)


def test_a_cycle_of_many_shapes_does_not_thrash_and_a_new_habit_still_gets_in(load):
    session = load(RAMP, device := Recorder())
    for _ in range(12):
        for length in range(1, 3 * CAPACITY):
            check_ramp(session, length)
    assert device.recordings == CAPACITY
    for seed in range(10):
        check_ramp(session, 100, seed)
    assert device.recordings == CAPACITY + 1


@pytest.mark.parametrize(
    "nodes",
    [
        "found = NonZero (x) y = Size (found)",
        "n = ReduceSum (x) ones = ConstantOfShape (n) y = Size (ones)",
    ],
)
def test_shapes_that_depend_on_values_are_never_recorded_or_kept(nodes, load):
    session = load(parse(f"g (int64[5] x) => (int64 y) {{ {nodes} }}"), device := Recorder())
    for count in range(5):
        assert session.run({"x": np.int64(np.arange(5) < count)})["y"] == count
    assert device.recordings == 0


def test_a_failed_recording_is_not_tried_again(load):
    class Failing(Recorder):
        def record(self, work):
            self.recordings += 1
            raise RuntimeError("operation not permitted when stream is capturing")

    session = load(RAMP, device := Failing())
    for seed in range(6):
        check_ramp(session, 3, seed)
    assert (device.recordings, session.replays) == (1, 0)


def test_threads_can_share_a_replaying_session(load):
    session = load(RAMP, Recorder())
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda seed: check_ramp(session, 5000, seed), range(100)))


def test_placement_is_where_the_results_were(load):
    class Stuck(Dataless):
        def upload(self, source, into=None):
            return source

    session = load(RAMP, Dataless())
    session.run({"x": np.float32([1, 2])})
    assert session.placement() == dict.fromkeys(["count", "cast", "add"], Dataless.name)
    session = load(parse("g (float[2] x) => (y) { [relu] y = Relu (x) }"), Stuck())
    session.run({"x": np.float32([1, 2])})
    assert session.placement() == {"relu": "cpu"}


def test_results_share_no_memory_with_inputs_or_weights(load):
    model = parse("g (float[1] x) => (y, z) <float[1] w = {7}> { y = Identity (x) z = Neg (w) }")
    session, x = load(model), np.float32([1])
    for result in session.run({"x": x}).values():
        result[:] = 0
    assert session.run({"x": x}) == {"y": [1], "z": [-7]}


def test_an_id_outside_its_table_is_refused_before_it_reaches_the_device(load):
    model = parse("g (int64[N] ids) => (y) <float[3] w = {1, 2, 3}> { y = Gather (w, ids) }")
    with pytest.raises(ZooError, match=r"ids holds 3, but the table .* has 3 rows"):
        load(model, Dataless()).run({"ids": np.int64([0, 3])})


def test_the_caller_s_precision_and_threads_hold_only_outside_a_call(load, request):
    matmul = torch.backends.mkldnn.matmul

    def settings():
        return matmul.fp32_precision, torch.is_autocast_enabled("cpu"), torch.get_num_threads()

    class Watching(Recorder):
        def download(self, tensors):
            self.seen = settings()
            return super().download(tensors)

    matmul.fp32_precision = "bf16"
    request.addfinalizer(lambda: setattr(matmul, "fp32_precision", "none"))
    threads = torch.get_num_threads()
    with torch.autocast("cpu"):
        check_ramp(load(RAMP, device := Watching(), threads=threads + 1), 2)
        assert device.seen == ("ieee", False, threads + 1)
        assert settings() == ("bf16", True, threads)


def test_tf32_is_off_for_a_gpu_and_comes_back():
    from zoo_plugins.backends.torch_runtime.settings import exact_inference

    with exact_inference(on_gpu=True, threads=0):
        assert torch.backends.cudnn.conv.fp32_precision == "ieee"
    assert torch.backends.cudnn.allow_tf32


@pytest.mark.parametrize(("built", "reason"), [(False, "without CUDA"), (True, "no CUDA device")])
def test_without_a_gpu_there_is_no_quiet_run_on_the_cpu(built, reason, monkeypatch):
    monkeypatch.setattr(torch.backends.cuda, "is_built", lambda: built)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(Unavailable, match=reason) as refusal:
        CudaBackend()
    assert "NVIDIA GPU" in refusal.value.hint


def test_the_cpu_has_no_memory_of_its_own(load):
    assert load(RAMP).device_memory() is None


def test_a_negative_number_of_threads_is_wrong_usage():
    with pytest.raises(UsageError, match="-1 threads"):
        CpuBackend(threads=-1)
