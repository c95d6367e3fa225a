"""The proof from the text, picture or sound to the answer. Runs in a worker."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn

import numpy as np

from zoo._base.errors import Unavailable, UsageError, ZooError
from zoo._base.events import Event, listening, progress
from zoo._base.hashes import file_hash, value_hash
from zoo._catalog.lock import LockedAnswer, LockedAnswers
from zoo._plugins.choice import Choice
from zoo._plugins.tasks import make_task, task_spec
from zoo._runtime.answers import items_of
from zoo._runtime.cuts import collected_cuts
from zoo._runtime.inputs import bind
from zoo._runtime.local import LoadedModel
from zoo._store.cases import Answered
from zoo._types.importers import OriginalTask
from zoo._types.kv_cache import carried
from zoo._types.model import Model
from zoo._types.specs import BackendSpec
from zoo._types.tasks import Item, Task, TaskContext
from zoo._verify.likeness import brief, difference, token_difference
from zoo._verify.real_inputs import Enough, first_items
from zoo._verify.samples import feeding, first_feed


@dataclass(frozen=True)
class Question:
    item: Item
    settings: Mapping[str, Any]
    about: str
    """The item, as a message names it."""
    only_tokens: bool = False
    is_the_users: bool = False

    @property
    def key(self) -> str:
        media = (*self.item.images, *self.item.sounds)
        hashes = [file_hash(each) if isinstance(each, Path) else repr(each) for each in media]
        return value_hash([self.item.texts, hashes, dict(self.settings), *self.item.messages])[:16]


@dataclass(frozen=True)
class AnswerCheck:
    alike: int = 0
    """How many items got the original's answer."""
    difference: str | None = None
    obstacle: str | None = None
    """Why zoo gave no answer where the original has one."""


def questions(model: Model, data: Path | None) -> list[Question]:
    """The task's few hard samples, and the first of the user's items."""
    if (spec := task_spec(model.task)) is None:
        raise ZooError(f"no installed plugin answers its task, {model.task}")
    with listening(lambda _: None):
        context = TaskContext(model=model, run=_no_graph, step=_no_graph)
        samples = make_task(spec, {}).samples(context)
    settings = samples.settings
    asked = [Question(item, settings, about(item)) for item in samples.for_proof]
    asked += [Question(item, settings, "too long a text", True) for item in samples.too_long]
    for datum in first_items(data):
        with suppress(ZooError):  # The proof of the graph has named a bad item.
            asked.append(Question(items_of(model, datum), settings, datum.place, is_the_users=True))
    return asked


def original_answers(original: OriginalTask, asked: list[Question]) -> Answered:
    """Raises if the original has a word on none of them."""
    answers: dict[bool, list[LockedAnswer]] = {False: [], True: []}
    refusals = []
    for question in asked:
        progress(f"asking {original.name}")
        tokens: Mapping[str, Any] = {}
        answer = None
        try:
            tokens = original.tokens(question.item, question.settings)
            if not question.only_tokens:
                answer = brief(original.answer(question.item, question.settings))
        except ZooError as error:
            refusals.append(error.message)
        if tokens or answer is not None:
            kept = {name: tuple(ids) for name, ids in tokens.items()}
            found = LockedAnswer(item=question.key, tokens=kept, answer=answer)
            answers[question.is_the_users].append(found)
    if not any(answers.values()):
        raise ZooError(f"{original.name} gives no answer: {''.join(refusals[:1])}")
    samples = LockedAnswers(reference=original.name, items=tuple(answers[False]))
    whole = LockedAnswers(reference=original.name, items=(*samples.items, *answers[True]))
    return Answered(whole, None if getattr(original, "is_dated", False) else samples)


def check_answers(
    model: Model, backend: Choice[BackendSpec], expected: LockedAnswers, data: Path | None
) -> AnswerCheck:
    by_key = {each.item: each for each in expected.items}
    asked = [(q, by_key[q.key]) for q in questions(model, data) if q.key in by_key]
    loaded, alike = LoadedModel(model, backend), 0
    try:
        asker = _Asker(model, loaded)
        for question, wanted in asked:
            progress(f"checking the answers of {model.name}")
            try:
                differences = asker.differences(question, wanted)
                if found := next(filter(None, differences), None):
                    return AnswerCheck(difference=f"for {question.about}, {found}")
            except _Incomparable:
                continue
            except ZooError as error:
                if question.is_the_users:  # The proof of the graph has named a bad item.
                    continue
                return AnswerCheck(obstacle=f"zoo run cannot answer: {error.message}")
            alike += 1
    finally:
        loaded.close()
    return AnswerCheck(alike, obstacle=None if alike else "no sample suits it and the original")


def task_refusal(model: Model) -> str | None:
    """Why the task cannot bring a sample as far as a graph. No graph is run."""
    if (spec := task_spec(model.task)) is None:
        return None
    context, graphs = feeding(model), {graph.name: graph for graph in model.graphs}
    try:
        with listening(lambda _: None), suppress(Enough):
            samples = make_task(spec, {}).samples(context)
            for item in samples.items[:4]:
                with suppress(UsageError):  # A graph of fixed sizes may take a shorter one.
                    name, inputs = first_feed(make_task(spec, samples.settings), context, item)
                    bind(graphs[name], inputs)
                    break
    except Unavailable:  # That is this machine's lack, and may be mended tomorrow.
        return None
    except ZooError as error:
        return error.message
    return None


class _Incomparable(Exception):
    """The graph's sizes do not hold the item or its answer, and zoo says so."""


class _Asker:
    """Puts questions to zoo's own task, and notes what it first feeds a graph."""

    def __init__(self, model: Model, loaded: LoadedModel) -> None:
        self._model, self._loaded = model, loaded
        self._context = TaskContext(model=model, run=self._run, step=self._run)
        self._fed: dict[str, np.ndarray] = {}
        self._stops = False

    def differences(self, question: Question, wanted: LockedAnswer) -> Iterator[str | None]:
        if len(wanted.tokens.get("input_ids", ())) > self._most_tokens():
            raise _Incomparable
        self._fed, self._stops, answer = {}, wanted.answer is None, None
        events: list[Event] = []
        with listening(events.append), collected_cuts() as cuts, suppress(Enough):
            answer = self._task(question).answer(self._context, question.item)
        if sum(event.kind == "warning" for event in events) > len(cuts):
            raise _Incomparable
        mask = self._fed.get("attention_mask")
        for name, ids in wanted.tokens.items():
            if (row := self._fed.get(name)) is not None:
                is_masked = mask is not None and mask.shape == row.shape
                fed = (row[mask != 0] if is_masked else row).tolist()
                # A decoder with a cache reads a long prompt in parts.
                in_parts = carried(self._model.graphs[0])
                yield token_difference(name, ids[: len(fed)] if in_parts else ids, fed)
            elif any(ids):
                yield f"the graph gets no {name}"
        if wanted.answer is not None:
            yield difference(wanted.answer, brief(answer))

    def _task(self, question: Question) -> Task:
        spec = task_spec(self._model.task)
        assert spec is not None
        return make_task(spec, question.settings)

    def _most_tokens(self) -> float:
        graph = self._model.graphs[0]
        shape = next((info.shape for info in graph.inputs if info.name == "input_ids"), None)
        size = shape[-1] if shape else None
        high = graph.dims[size].high if isinstance(size, str) and size in graph.dims else size
        return high if isinstance(high, int) else np.inf

    def _run(self, graph: str, inputs: Mapping[str, Any]) -> Mapping[str, Any]:
        if not self._fed:
            self._fed = {name: np.array(v[0]) for name, v in inputs.items() if np.ndim(v) == 2}
            if self._stops:
                raise Enough
        return self._loaded.run(graph, inputs)


def about(item: Item) -> str:
    media = [each.name for each in (*item.images, *item.sounds) if isinstance(each, Path)]
    text = item.texts[0] if item.texts else ""
    return "".join(media[:1]) or ascii(text if len(text) <= 40 else f"{text[:37]}...")


def _no_graph(graph: str, inputs: Mapping[str, Any]) -> NoReturn:
    raise ZooError("its task runs a graph to make its samples")
