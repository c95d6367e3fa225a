"""Sample inputs for every graph, saved with the float32 outputs. Runs in a worker."""

import copy
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from msgspec import structs

from zoo._base.errors import ZooError
from zoo._base.events import listening
from zoo._plugins.assets import has_tokenizer
from zoo._plugins.choice import Choice
from zoo._runtime.backend import LoadedGraph, Runtime, cause_of
from zoo._store.cases import read_index
from zoo._tasks import cache, feature_extraction, text_graph
from zoo._tasks.names import WRITING_TASKS, input_kind
from zoo._tasks.predictor import Predictor
from zoo._tasks.text_model import TextModel, open_text_model
from zoo._tasks.tokenizing.settings import read_json
from zoo._tasks.tokenizing.tokenizer import Row
from zoo._types.model import GraphInfo, Model
from zoo._types.specs import BackendSpec
from zoo._verify.case_files import add_case, case_inputs
from zoo._verify.inputs import draw, with_own_past
from zoo._verify.references import computed_cases
from zoo._verify.tolerance import Array

SENTENCES = (
    "Thank you very much.",
    "The film was a delight from beginning to end.",
    "Our train left Lisbon forty minutes late, and nobody told us why.",
    "Water boils at 100 degrees Celsius at sea level, and at about 70 on Mount Everest.",
    "I would not stay at this hotel again: the room was dirty and the staff were rude.",
    "Marie Curie, who was born in Warsaw in 1867, won two Nobel Prizes.",
    "Could you send me the report before Friday?",
    "Le marché ouvre à huit heures, même en hiver.",
    "The city council met on Tuesday to discuss the new bridge. Engineers said that the old one, "
    "built in 1932, could no longer carry heavy traffic, and that repairs would cost more than a "
    "replacement. Shop owners on both banks of the river fear that two years of work will keep "
    "their customers away, so the mayor promised a free ferry.",
)

PAIRS = (
    ("Who wrote the letter?", "The letter was written by Anna, my oldest friend."),
    ("When did the train leave?", SENTENCES[2]),
    ("Where was Marie Curie born?", SENTENCES[5]),
    ("At what temperature does water boil?", SENTENCES[3]),
    ("Did the guest like the hotel?", SENTENCES[4]),
    ("How do bees make honey?", SENTENCES[1]),
    ("A man is playing a guitar on the street.", "Someone is making music."),
    ("The shop is closed on Sundays.", "The shop is open every day."),
    ("What did the mayor promise?", SENTENCES[8]),
)

BATCHES = ((0,), (1, 2, 3), (4, 5, 6, 7), (8,))
"""Which of them go together. All but the longest of a batch are padded."""

PROMPTS = (SENTENCES[5], "The best way to learn a new language is to")

_FORMANTS = ((730, 1090, 2440), (270, 2290, 3010), (300, 870, 2240), (530, 1840, 2480))
_SYLLABLE_SECONDS = 0.25

Inputs = dict[str, np.ndarray]

_PAIR_TASKS = ("question-answering", "text-ranking", "zero-shot-classification")

_PHOTOGRAPHS = Path(__file__).with_name("photographs")
_NEW_TOKENS = 2
_CALLS_KEPT = 2
_MOST_GIVEN = 8
# A small output needs more samples than the three usual ones to give steady figures.
_ENOUGH_VALUES, _MOST_FURTHER = 256, 24


def vowels(rate: int, syllables: int, pitch: float) -> Array:
    random = np.random.default_rng(syllables)
    time = np.arange(round(rate * _SYLLABLE_SECONDS)) / rate
    parts = []
    for _ in range(syllables):
        base = pitch * random.uniform(0.85, 1.2)
        harmonics = np.arange(base, min(4000, rate / 2), base)[:, None]
        formants = np.array(_FORMANTS[random.integers(len(_FORMANTS))])
        weights = (
            (1 / (1 + ((harmonics - formants) / 90) ** 2)).sum(axis=1) * base / harmonics[:, 0]
        )
        voice = weights @ np.sin(2 * np.pi * harmonics * time * (1 - 0.2 * time))
        parts.append(voice * np.hanning(len(time)))
    sound = np.concatenate(parts)
    sound = 0.3 * sound / np.abs(sound).max() + random.normal(0, 0.003, len(sound))
    return np.asarray(sound, np.float32)


def text_batches(model: TextModel) -> Iterator[Inputs]:
    rows = [_row(model, number) for number in range(len(SENTENCES))]
    allowed = text_graph.sizes(model.graph, 0)
    # A decoder's logits and cache for the longest text would fill the store.
    for numbers in BATCHES[1:2] if model.model.task in WRITING_TASKS else BATCHES:
        step = min(len(numbers), allowed.high or len(numbers))
        for start in range(0, len(numbers), step):
            chosen = range(numbers[start], numbers[start] + max(step, allowed.low))
            yield _batch(model, [rows[number % len(rows)] for number in chosen])


def fully_masked(model: TextModel, batch: Inputs) -> Inputs | None:
    """The batch with tokens that may attend to nothing, as padding on the left leaves them."""
    if (mask := text_graph.input_roles(model.graph).get("mask")) is None:
        return None
    values = batch[mask.name].copy()
    values[-1, : 2 if model.model.task in WRITING_TASKS else None] = 0
    return batch | {mask.name: values}


def _row(model: TextModel, number: int) -> Row:
    task = model.model.task
    if task in _PAIR_TASKS:
        return model.row(*PAIRS[number])
    row = feature_extraction.encode(model, [SENTENCES[number]])
    mask = model.tokenizer.special_id("mask_token")
    if task != "fill-mask" or mask is None:
        return row
    middle = len(row.ids) // 2
    return Row([*row.ids[:middle], mask, *row.ids[middle + 1 :]], row.segments, row.texts)


def _batch(model: TextModel, rows: Sequence[Row]) -> Inputs:
    graph = model.graph
    length = max(text_graph.sizes(graph, 1).low, *(len(row.ids) for row in rows))
    inputs = tuple(
        structs.replace(info, shape=(1,) if role in ("serial", "length") else (1, length))
        for role, info in text_graph.input_roles(graph).items()
    )
    one_row = replace(model, graph=structs.replace(graph, inputs=inputs))
    arrays = [one_row.arrays(row) for row in rows]
    stacked = {name: np.concatenate([each[name] for each in arrays]) for name in arrays[0]}
    return stacked | cache.empty_cache(graph, len(rows))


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
        return structs.replace(
            model, task="audio-classification" if is_sound else "image-classification"
        )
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
