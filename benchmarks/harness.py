"""Timing whole commands side by side. Linux only, since memory is read from /proc."""

import argparse
import ctypes
import os
import platform
import resource
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
ZOO = str(Path(sys.executable).with_name("zoo"))
_PR_SET_CHILD_SUBREAPER = 36

Command = Sequence[str | Path]


@dataclass(frozen=True)
class Cost:
    seconds: float
    peak_bytes: int = 0


def timed(command: Command, *, memory: bool = False, exit_code: int = 0) -> Cost:
    """With `memory`, also the peak resident size of the process and its descendants together."""
    start = time.perf_counter()
    process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    peaks: dict[int, int] = {}
    watcher = threading.Thread(target=_watch, args=(process, peaks))
    if memory:
        watcher.start()
    output, _ = process.communicate()
    seconds = time.perf_counter() - start
    if memory:
        watcher.join()
    if process.returncode != exit_code:
        sys.exit(f"{command} exited with {process.returncode}:\n{output.decode()}")
    return Cost(seconds, sum(peaks.values()))


def cpu_seconds(command: Command) -> tuple[float, str]:
    """Those of the whole process tree, with what the command printed on stdout."""

    def spent() -> float:
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        return usage.ru_utime + usage.ru_stime

    # Processes that outlive the command become ours, so that their time is counted too.
    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    before = spent()
    done = subprocess.run(command, capture_output=True, text=True)
    with suppress(ChildProcessError):
        while True:
            os.wait()
    if done.returncode:
        sys.exit(f"{command} exited with {done.returncode}:\n{done.stderr}")
    return spent() - before, done.stdout


def peak_of_tree(command: Command) -> int:
    """The most that the command and all that it started held at one moment, in resident bytes."""
    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    # In another environment it cannot use a server of workers that was running before.
    fresh = os.environ | {"BENCHMARK_BEGAN": str(time.time_ns())}
    with tempfile.TemporaryFile() as output:
        process, peak = subprocess.Popen(command, stdout=output, stderr=output, env=fresh), 0
        while process.poll() is None:
            sizes = _sizes_under(os.getpid(), "VmRSS")
            peak = max(peak, sum(sizes.values()) - sizes[os.getpid()])
            time.sleep(0.02)
        if process.returncode:
            output.seek(0)
            sys.exit(f"{command} exited with {process.returncode}:\n{output.read().decode()}")
    return peak


def medians(contenders: Mapping[str, Callable[[], Cost]], rounds: int) -> dict[str, float]:
    """Interleaved, after one round that warms the caches."""
    seconds: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(rounds + 1):
        for name, contender in contenders.items():
            seconds[name].append(contender().seconds)
    return {name: statistics.median(times[1:]) for name, times in seconds.items()}


def prepare(home: Path) -> None:
    """Use a store of the benchmark's own, and compiled bytecode as an installed wheel has."""
    os.environ["ZOO_HOME"] = str(home / "store")
    os.chdir(home)
    sources = [ROOT / name for name in ("registry", "importers", "plugins")]
    subprocess.run([sys.executable, "-m", "compileall", "-q", *sources], check=True)
    cpu = next(line for line in Path("/proc/cpuinfo").read_text().splitlines() if "name" in line)
    print(f"{cpu.partition(': ')[2]}, {os.cpu_count()} cores, Python {platform.python_version()}\n")


def parser_with_optimum(description: str | None, rounds: int = 3) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--optimum-venv", type=Path, default=ROOT / ".venv-optimum")
    parser.add_argument("--rounds", type=int, default=rounds)
    return parser


def optimum_cli(venv: Path) -> Path:
    """optimum needs an older transformers, and so a venv of its own."""
    return peer_venv(venv, "optimum-onnx[onnxruntime]") / "optimum-cli"


def peer_venv(venv: Path, *requirements: str, torch: bool = True) -> Path:
    """The `bin` folder of a venv with these, and torch. It is made if it is not there."""
    if not venv.exists():
        subprocess.run([sys.executable, "-m", "venv", venv], check=True)
    for group in [("torch==2.13.0",)] * torch + [requirements]:
        subprocess.run([venv / "bin" / "pip", "install", "--quiet", *group], check=True)
    return venv / "bin"


def report(measure: str, figures: str, ratio: float, target: str, met: bool) -> None:
    print(f"{measure:34} {figures:26} {ratio:5.2f}  {target:14} {'met' if met else 'MISSED'}")


def _watch(process: subprocess.Popen[bytes], peaks: dict[int, int]) -> None:
    """Each process's own high-water mark. Their sum is never less than the true peak."""
    while process.returncode is None:
        peaks |= _sizes_under(process.pid, "VmHWM")
        time.sleep(0.005)


def _sizes_under(root: int, measure: str) -> dict[int, int]:
    sizes, waiting = {}, [root]
    while waiting:
        pid = waiting.pop()
        with suppress(OSError, IndexError):
            status = Path(f"/proc/{pid}/status").read_text()
            sizes[pid] = 1024 * int(status.partition(f"{measure}:")[2].split()[0])
            for children in Path(f"/proc/{pid}/task").glob("*/children"):
                waiting += map(int, children.read_text().split())
    return sizes
