"""Real inputs for the passes that calibrate, and which items that uses up. Runs in a worker."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from msgspec import structs

from zoo._base.errors import ZooError
from zoo._base.events import progress
from zoo._base.wording import counted
from zoo._graph.calibration import Feeds
from zoo._plugins.choice import choose
from zoo._plugins.tasks import make_task, task_spec
from zoo._runtime.answers import items_of
from zoo._runtime.data import Datum, read_data
from zoo._runtime.inputs import bind
from zoo._runtime.local import LoadedModel
from zoo._types.kv_cache import BRANCH, NEW_TOKENS, carried
from zoo._types.model import GraphInfo, Model, proving_backend
from zoo._types.specs import BackendSpec, TaskSpec
from zoo._types.tasks import Batch, Item, TaskContext
from zoo._verify.observation import as_data, given_cases, measure_of, only_progress
from zoo._verify.real_inputs import Enough, as_taken
from zoo._verify.samples import tasks_with_samples

_EVERY = 3
"""One item in this many calibrates, and the others judge."""
_FEWEST_OF_THE_USERS, _MOST_ITEMS = 4, 256
_MOST_BYTES = 256 << 20
_MOST_STEPS, _MOST_CALLS = 32, 4

T = TypeVar("T")
Feed = dict[str, Any]


@dataclass(frozen=True)
class Calibrated:
    description: str
    """Completes "calibrated on ..."."""
    places: frozenset[str]
    """Those of the items that the result must not be judged on."""


class Calibration:
    """Nothing is read or run until a pass asks. `cases` may hold a bundle's real inputs."""

    def __init__(self, model: Model, data: Path | None, cases: Path | None) -> None:
        self._model, self._data, self._cases = model, data, cases
        self._feeds: dict[str, list[Feed]] | None = None
        self.used: Calibrated | None = None

    def inputs(self, graph: str) -> Feeds:
        if self._feeds is None:
            progress(f"gathering real inputs of {self._model.name}")
            with only_progress():
                self._feeds = self._gather()
        return self._feeds.get(graph, ())

    def _gather(self) -> dict[str, list[Feed]]:
        for spec, settings, items, what in self._sources():
            with ExitStack() as stack:
                recorder, places, count = _Recorder(self._model, spec, settings, stack), set(), 0
                for item in items:
                    if recorder.size > _MOST_BYTES:
                        break
                    with suppress(ZooError):  # The judge tells of items that have no answer.
                        recorder.add(item)
                        count += 1
                        places |= {item.place} if isinstance(item, Datum) else set()
            if recorder.feeds:
                self.used = Calibrated(what.format(counted(count, "item")), frozenset(places))
                return dict(recorder.feeds)
        return {}

    def _sources(
        self,
    ) -> Iterator[tuple[TaskSpec | None, Mapping[str, Any], list[Datum | Batch], str]]:
        """The best first. A handful of the user's items is better spent on judging."""
        model, specs = self._model, tasks_with_samples(self._model)
        theirs: list[Datum | Batch] = [*_share(read_data(self._data))] if self._data else []
        users = [(spec, _settings(spec), theirs, "{} of your data") for spec in [*specs, None]]
        if len(theirs) >= _FEWEST_OF_THE_USERS:
            yield from users
        for spec in specs:
            with suppress(ZooError), ExitStack() as stack:  # It may lack its tokenizer.
                samples = make_task(spec, {}).samples(_Recorder(model, spec, {}, stack).context)
                own = [_for_calibration(each, spec) for each in samples.calibration]
                items = own or [*_share(as_data(samples.items, spec))]
                yield spec, _settings(spec) or samples.settings, items, "{} of the samples"
        yield from users
        if self._cases is not None:
            given = _share(given_cases(self._cases))
            yield None, {}, [datum for datum, _ in given], "{} that it was proved on"


def _share(items: Iterable[T]) -> Iterator[T]:
    """From the second on, so that a lone item is left to judge by."""
    return itertools.islice(items, 1, _EVERY * _MOST_ITEMS, _EVERY)


def _settings(spec: TaskSpec | None) -> Mapping[str, Any]:
    return (measure_of(spec).settings or {}) if spec else {}


def _for_calibration(sample: Item | Batch, spec: TaskSpec) -> Datum | Batch:
    if isinstance(sample, Batch):
        return sample
    return Datum("a sample for calibration", next(as_data([sample], spec)).arguments)


class _Recorder:
    """Keeps what a task feeds each graph. The graphs are loaded only if one has to run."""

    def __init__(
        self, model: Model, spec: TaskSpec | None, settings: Mapping[str, Any], stack: ExitStack
    ) -> None:
        self._spec, self._settings, self._stack = spec, settings, stack
        self._graphs = {graph.name: graph for graph in model.graphs}
        self._is_lent = task_spec(model.task) is None
        self._loaded: LoadedModel | None = None
        self._calls: Counter[str] = Counter()
        self._last: dict[str, Feed] = {}
        lent = structs.replace(model, task=spec.name) if spec else model
        self.context = TaskContext(model=lent, run=self._run, step=self._run)
        self.feeds: dict[str, list[Feed]] = defaultdict(list)
        self.size = 0

    def add(self, item: Datum | Batch) -> None:
        model = self.context.model
        self._calls.clear()
        self._last.clear()
        if isinstance(item, Batch):
            self._keep(graph := self._graphs[item.graph], bind(graph, item.inputs))
        elif item.inputs is not None:
            names = item.inputs.keys()
            fitting = (g for g in model.graphs if {info.name for info in g.inputs} == names)
            graph = next(fitting, model.graphs[0])
            self._keep(graph, bind(graph, as_taken(graph, item.inputs)))
        elif self._spec is None:
            raise ZooError("no task prepares it")
        else:
            with suppress(Enough):
                make_task(self._spec, self._settings).answer(self.context, items_of(model, item))

    def _run(self, name: str, given: Mapping[str, Any]) -> Mapping[str, Any]:
        graph = self._graphs[name]
        inputs = bind(graph, given)
        self._calls[name] += 1
        if not self._joined(graph, inputs) and self._calls[name] <= _MOST_CALLS:
            self._keep(graph, inputs)
        is_all = self._is_lent or (len(self._graphs) == 1 and not carried(graph))
        if is_all or self._calls[name] >= _MOST_STEPS:
            raise Enough
        if self._loaded is None:
            model = self.context.model
            self._loaded = LoadedModel(model, choose(BackendSpec, proving_backend(model)))
            self._stack.callback(self._loaded.close)
        return self._loaded.run_unchecked(name, inputs)

    def _keep(self, graph: GraphInfo, inputs: Mapping[str, Any]) -> None:
        # A task may write into its arrays for the next step.
        feed = {name: v.copy() if isinstance(v, np.ndarray) else v for name, v in inputs.items()}
        self._last[graph.name] = feed
        self.feeds[graph.name].append(feed)
        self.size += sum(getattr(value, "nbytes", 0) for value in feed.values())

    def _joined(self, graph: GraphInfo, step: Mapping[str, Any]) -> bool:
        """Adds a decoder's new tokens to its last feed: one run then stands for all the steps."""
        last, cache = self._last.get(graph.name), carried(graph)
        ids = next((info for info in graph.inputs if info.name.endswith(NEW_TOKENS)), None)
        if last is None or ids is None or not cache or not all(np.size(step[n]) for n in cache):
            return False
        length = ids.shape[1] if ids.shape and len(ids.shape) > 1 else None
        if not isinstance(length, str) or len(last[ids.name]) != len(step[ids.name]):
            return False
        most = graph.dims[length].high if length in graph.dims else None
        if most and last[ids.name].shape[1] + step[ids.name].shape[1] > most:
            return False
        for info in graph.inputs:
            if info.name in cache or info.name == BRANCH:
                continue
            if length in (info.shape or ()) and not info.name.endswith("attention_mask"):
                parts = [last[info.name], step[info.name]]
                last[info.name] = np.concatenate(parts, (info.shape or ()).index(length))
            elif np.shape(step.get(info.name, ())) != np.shape(last.get(info.name, ())):
                last[info.name] = np.array(step[info.name])
        return True
