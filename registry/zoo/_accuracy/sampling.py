"""Sample inputs for every graph, saved with the float32 outputs. Runs in a worker."""

import copy
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

import numpy as np
from msgspec.structs import replace

from zoo._accuracy.sounds import vowels
from zoo._accuracy.text_batches import fully_masked, text_batches
from zoo._accuracy.texts import PROMPTS, SENTENCES
from zoo._contract.specs import BackendSpec
from zoo._errors import ZooError
from zoo._events import listening
from zoo._host.targets import Choice
from zoo._model import GraphInfo, Model
from zoo._running.loading import LoadedGraph, Runtime, cause_of
from zoo._tasks.files import has_tokenizer
from zoo._tasks.names import WRITING_TASKS, input_kind
from zoo._tasks.predictor import Predictor
from zoo._tasks.text_model import open_text_model
from zoo._tasks.tokenizing.settings import read_json
from zoo._verification.case_files import add_case, case_inputs
from zoo._verification.case_index import read_index
from zoo._verification.computing import computed_cases
from zoo._verification.inputs import draw
from zoo._verification.past import with_own_past

_PHOTOGRAPHS = Path(__file__).with_name("photographs")
_NEW_TOKENS = 2
_CALLS_KEPT = 2
_MOST_GIVEN = 8
# A small output needs more samples than the three usual ones to give steady figures.
_ENOUGH_VALUES, _MOST_FURTHER = 256, 24


def add_samples(
    model: Model,
    backend: Choice[BackendSpec],
    folder: Path,
    reference: str | None,
    own: Path | None,
) -> str:
    """Gives what the samples are. `own` holds the model's cases, which may have real inputs."""
    runtime = Runtime(backend)
    with ExitStack() as stack:
        try:
            loaded = {g.name: stack.enter_context(runtime.load(Path(g.path))) for g in model.graphs}
        except Exception as error:
            raise ZooError(cause_of(error)) from error
        sampler = _Sampler(model, loaded, folder, reference, runtime.label)
        with listening(lambda event: None):  # A text that is cut to fit is no news here.
            return sampler.run(own)


class _Sampler:
    def __init__(
        self,
        model: Model,
        loaded: Mapping[str, LoadedGraph],
        folder: Path,
        reference: str | None,
        label: str,
    ) -> None:
        self._model, self._loaded, self._folder = _with_a_task(model), loaded, folder
        self._reference, self._label = reference, label
        self._graphs = {graph.name: graph for graph in model.graphs}
        self._covered: set[str] = set()

    def run(self, own: Path | None) -> str:
        what = self._real()
        kinds = [what] if what and self._covered else []
        for graph in self._model.graphs:
            if graph.name not in self._covered:
                kinds += ["its bundle's inputs"] * self._given(graph, own)
                self._seeded(graph)
                kinds.append("seeded inputs")
        return " and ".join(dict.fromkeys(kinds))

    def _real(self) -> str | None:
        model = self._model
        kind = input_kind(model.task)
        if kind == "image":
            photographs = sorted(_PHOTOGRAPHS.glob("*.jpg"))
            self._record([{"image": path} for path in photographs])
            return f"{len(photographs)} photographs"
        if kind == "audio":
            with suppress(ZooError):
                from zoo._tasks.sound.extractors import extractor_of

                rate = extractor_of(model).sampling_rate
                self._record([{"audio": (vowels(rate, *v), rate)} for v in ((6, 120), (11, 210))])
            return "2 synthetic vowel sounds"
        if not has_tokenizer(lambda name: (model.assets / name).is_file()):
            return None
        padded = self._texts()
        if model.task not in WRITING_TASKS:
            return f"{len(SENTENCES)} texts" + ", with padded rows" * padded
        self._record([{"text": prompt} for prompt in PROMPTS])
        return "prompts and steps of generation" + ", with padded rows" * padded

    def _texts(self) -> bool:
        """Gives whether any row was padded."""
        padded = False
        with suppress(ZooError):
            model = open_text_model(self._model, self._run)
            batches = list(text_batches(model))
            for batch in batches:
                self._add(model.graph, batch)
            if (masked := fully_masked(model, batches[min(1, len(batches) - 1)])) is not None:
                self._add(model.graph, masked, finite_only=True)
                masks = (v for batch in batches for name, v in batch.items() if "mask" in name)
                padded = not all(map(np.all, masks))
        return padded

    def _record(self, requests: Sequence[Mapping[str, Any]]) -> None:
        """Keep what the task feeds each graph: for a decoder, the prompt and a step after it."""
        calls: list[str] = []

        def run(graph: str, inputs: Mapping[str, Any]) -> Mapping[str, Any]:
            outputs = self._run(graph, inputs)
            calls.append(graph)
            if calls.count(graph) <= _CALLS_KEPT:
                self._save(self._graphs[graph], inputs, outputs)
            return outputs

        predictor = Predictor(self._model, run)
        for request in requests:
            calls.clear()
            with suppress(ZooError):
                predictor.predict(max_new_tokens=_NEW_TOKENS, **request)

    def _given(self, graph: GraphInfo, own: Path | None) -> bool:
        if own is None:
            return False
        cases = [c for c in read_index(own) if c.graph == graph.name and c.origin == "bundle"]
        for case in cases[:_MOST_GIVEN]:
            inputs = case_inputs(own, case)
            if all(_fits(info.shape, inputs[info.name]) for info in graph.inputs):
                self._add(graph, inputs)
        return graph.name in self._covered

    def _seeded(self, graph: GraphInfo) -> None:
        session, values = self._loaded[graph.name], 0
        cases = list(computed_cases(graph, {}, session, is_original=False))
        for case in cases:
            self._add(graph, with_own_past(graph, case.inputs, session))
            values += sum(np.size(v) if hasattr(v, "size") else 1 for v in case.outputs.values())
        if values < _ENOUGH_VALUES:
            for inputs in _like(graph, [case.inputs for case in cases]):
                self._add(graph, with_own_past(graph, inputs, session))

    def _add(self, graph: GraphInfo, inputs: Mapping[str, Any], finite_only: bool = False) -> None:
        """Inputs that the parent refuses are passed over."""
        with suppress(ZooError):
            self._save(graph, inputs, self._run(graph.name, inputs), finite_only)

    def _run(self, graph: str, inputs: Mapping[str, Any]) -> dict[str, Any]:
        try:
            return copy.deepcopy(dict(self._loaded[graph].run(copy.deepcopy(inputs))))
        except Exception as error:
            raise ZooError(cause_of(error)) from error

    def _save(
        self,
        graph: GraphInfo,
        inputs: Mapping[str, Any],
        outputs: Mapping[str, Any],
        finite_only: bool = False,
    ) -> None:
        add_case(
            self._folder,
            graph,
            inputs,
            {info.name: outputs[info.name] for info in graph.outputs},
            origin="parent",
            reference=self._reference,
            computed_by=self._label,
            transient=finite_only,
        )
        if not finite_only:
            self._covered.add(graph.name)


def _with_a_task(model: Model) -> Model:
    """A task that zoo cannot answer, such as segmentation, still has its preprocessing."""
    if input_kind(model.task) or not (path := model.assets / "preprocessor_config.json").is_file():
        return model
    with suppress(ZooError):
        is_sound = "sampling_rate" in read_json(path)
        return replace(model, task="audio-classification" if is_sound else "image-classification")
    return model


def _fits(shape: Sequence[int | str | None] | None, value: Any) -> bool:
    sizes = zip(shape or (), getattr(value, "shape", ()), strict=False)
    return all(dim == size for dim, size in sizes if isinstance(dim, int))


def _like(graph: GraphInfo, taken: Sequence[Mapping[str, Any]]) -> Iterator[dict[str, Any]]:
    """Other values at the shapes that the graph has taken."""
    if all(isinstance(value, np.ndarray) for value in taken[0].values()):
        reals = [v for inputs in taken for v in inputs.values() if v.dtype.kind == "f"]
        positive = all((value > 0).all() for value in reals)
        for seed in range(_MOST_FURTHER):
            shapes = {name: value.shape for name, value in taken[seed % len(taken)].items()}
            yield draw(graph, shapes, 100 + seed, positive=positive)
