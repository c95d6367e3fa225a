"""Loading and running a graph in ONNX Runtime."""

from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import onnxruntime

from zoo.plugin import UsageError, ZooError, kv_cache, thread_limit
from zoo_plugins._exactness.limits import FLOAT64, IN_DOUBLES, Limits, beyond
from zoo_plugins.backends.ort.growing_cache import GrowingCache, growing_pairs
from zoo_plugins.backends.ort.messages import readable
from zoo_plugins.backends.ort.values import from_ort_value, needs_ort_value, to_feed, to_ort_value
from zoo_plugins.backends.threads import check_threads

if TYPE_CHECKING:
    from zoo_plugins._exactness.guard import Guard

Level = Literal["none", "basic", "extended", "all"]

_LEVELS = {
    "none": onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL,
    "basic": onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC,
    "extended": onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED,
    "all": onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL,
}
_MAX_THREADS = 1024
_LOG_ONLY_FATAL = 4
# On the CPU, the fused kernel takes three times as long as the Add and the norm that it replaces.
_SLOWER_FUSIONS = ["SkipLayerNormFusion"]
_LIMITS = Limits(runtime="onnxruntime", operators=dict.fromkeys(IN_DOUBLES, FLOAT64))


class OrtSession:
    """A loaded graph. Threads can share it, since a run changes nothing in it."""

    def __init__(self, session: Any, model: Path, pairs: Mapping[str, str] | None = None) -> None:
        self._session, self._model = session, model
        outputs = session.get_outputs()
        self._names = [output.name for output in outputs]
        self._by_ort_value = any(needs_ort_value(output.type) for output in outputs)
        self._cache = GrowingCache(session, pairs) if pairs and not self._by_ort_value else None

    def run(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        try:
            if self._cache is not None and self._cache.suits(inputs):
                return self._cache.run(inputs)
            if self._by_ort_value:
                feed = {name: to_ort_value(value) for name, value in inputs.items()}
                results = self._session.run_with_ort_values(self._names, feed)
                outputs = [from_ort_value(result) for result in results]
            else:
                feed = {name: to_feed(value) for name, value in inputs.items()}
                outputs = self._session.run(self._names, feed)
        except Exception as error:  # onnxruntime's errors share no other base class.
            raise ZooError(readable(str(error))) from error
        # Reading the graph for this would slow every start, so it waits for a sign.
        if any(map(_is_huge, (*inputs.values(), *outputs))):
            self._guard.check(inputs)
        return dict(zip(self._names, outputs, strict=True))

    @cached_property
    def _guard(self) -> "Guard":
        from zoo_plugins._exactness.guard import Guard

        return Guard(self._model, _LIMITS)


def _is_huge(value: Any) -> bool:
    is_int64 = isinstance(value, np.ndarray) and value.dtype == np.int64
    return is_int64 and beyond(value, FLOAT64) is not None


class CpuBackend:
    """ONNX Runtime's CPU provider. With `threads=0` it uses the cores that the process may use."""

    version: str = onnxruntime.__version__
    device = "cpu"
    thread_safe = True
    providers: tuple[Any, ...] = ("CPUExecutionProvider",)

    def __init__(self, threads: int = 0, optimize: Level = "all", arena: bool = True) -> None:
        check_threads("onnxruntime", threads, _MAX_THREADS)
        if optimize not in _LEVELS:
            raise UsageError(
                f"onnxruntime has no optimisation level {optimize!r}",
                hint=f"give one of {', '.join(_LEVELS)}",
            )
        self._threads = threads or thread_limit()
        self._level, self._has_arena = _LEVELS[optimize], arena
        # The environment variable comes too late where the caller imported onnxruntime first.
        onnxruntime.disable_telemetry_events()

    def load(self, model: Path) -> OrtSession:
        try:
            session = onnxruntime.InferenceSession(
                model,
                self.session_options(),
                self.providers,
                enable_fallback=0,
                disabled_optimizers=_SLOWER_FUSIONS,
            )
        except Exception as error:
            raise ZooError(readable(str(error))) from error
        decodes = any(kv_cache.is_cache(each.name) for each in session.get_inputs())
        return OrtSession(
            session, model, growing_pairs(model) if decodes and self.device == "cpu" else None
        )

    def session_options(self) -> Any:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = self._threads
        options.graph_optimization_level = self._level
        options.enable_cpu_mem_arena = self._has_arena
        # Whatever it would log as an error, it also raises.
        options.log_severity_level = _LOG_ONLY_FATAL
        return options
