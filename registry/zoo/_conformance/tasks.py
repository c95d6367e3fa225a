"""What the host relies on in a task."""

import copy
import json
import numbers
import pickle
import shutil
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from msgspec import structs

import zoo
from zoo._base.errors import UsageError, ZooError
from zoo._conformance.checks import (
    Checks,
    Fault,
    Inapplicable,
    contents,
    only_zoo_errors,
    require,
    require_untouched,
)
from zoo._plugins.choice import Choice
from zoo._plugins.tasks import make_task, settings_of
from zoo._runtime.availability import backend_for
from zoo._runtime.local import LoadedModel
from zoo._runtime.request import RESERVED
from zoo._types.model import Model
from zoo._types.specs import TaskSpec
from zoo._types.tasks import Item, Samples, Task, TaskContext

_MOST_ITEMS = 3


class TaskChecks(Checks[TaskSpec]):
    _kind = TaskSpec

    def has_settings_that_users_can_reach(self) -> None:
        """Every setting has a default, and a name that `predict` and `Zoo.run` leave free."""
        spec = self._choice.spec
        taken = RESERVED.intersection(settings_of(spec) or ())
        require(not taken, f"zoo has its own use for the name {', '.join(sorted(taken))}")
        try:
            Choice(spec).create()
        except UsageError as error:
            raise Fault(f"without settings, {error.message}") from error

    def offers_samples(self) -> None:
        """`samples` gives the same items each time, with the inputs that the spec says it takes,
        and batches that the graphs take."""
        spec, samples = self._choice.spec, self._samples
        require(samples.items and samples.description, "it has no items, or no description")
        for item in samples.items:
            parts = {"text": item.texts, "image": item.images, "audio": item.sounds}
            kinds = {kind for kind, part in parts.items() if part}
            require(
                {*spec.takes} - {"text_pair"} <= kinds <= {*spec.takes, *spec.may_take},
                f"a sample has {sorted(kinds)}, and the spec takes {list(spec.takes)}",
            )
        again = self._choice.create().samples(self._context())
        require(_state(samples.items) == _state(again.items), "it gave other items the second time")
        for batch in samples.batches:
            self._loaded.run(batch.graph, batch.inputs)

    def gives_plain_answers(self) -> None:
        """An answer is what `zoo run --json` prints: no array, no numpy number, no NaN."""
        for answer in self._answers(self._context()):
            require(_is_plain(answer), f"it gave {answer!r:.200}")

    def has_the_columns_that_it_names(self) -> None:
        """The spec's `columns` can be filled from each dict in an answer."""
        lists = [each for each in self._answers(self._context()) if isinstance(each, list)]
        for row in (row for each in lists for row in each if isinstance(row, dict)):
            for column in self._choice.spec.columns:
                try:
                    column.format_map(row)
                except (LookupError, AttributeError, TypeError, ValueError) as error:
                    raise Fault(f"{column} cannot be filled from {row!r:.200}") from error

    def keeps_no_state(self) -> None:
        """An item's answer does not depend on those before it, and the item stays as it is."""
        items, context = copy.deepcopy(self._items), self._context()
        forwards = self._answers(context, items)
        require(_state(items) == _state(self._items), "it changed an item")
        backwards = self._answers(context, self._items[::-1])[::-1]
        require(repr(forwards) == repr(backwards), "in another order, items get other answers")

    def streams_what_it_answers(self) -> None:
        """The pieces that go to `on_text`, if any do, add up to the answer."""
        for item in self._items:
            pieces: list[str] = []
            (answer,) = self._answers(replace(self._context(), on_text=pieces.append), [item])
            written = "".join(pieces)
            require(not pieces or written == answer, f"it wrote {written!r}, and gave {answer!r}")

    def tells_answers_apart(self) -> None:
        """`distance` is 0 from an answer to itself, at most 1, and above 0 to some of the answers
        of a graph whose outputs are turned around."""

        def turned(graph: str, inputs: Mapping[str, Any]) -> dict[str, Any]:
            outputs = dict(self._loaded.run(graph, inputs))
            # Two towers that are both turned would match as before.
            is_last = graph == self._model.graphs[-1].name
            return {name: _turned(out) for name, out in outputs.items()} if is_last else outputs

        distances = []
        for item, answer in zip(self._items, self._answers(self._context()), strict=True):
            own = self._distance(answer, copy.deepcopy(answer))
            require(own == 0, f"an answer is {own} away from itself")
            with suppress(ZooError):  # It may notice that the outputs make no sense.
                context = TaskContext(model=self._model, run=turned, step=turned)
                if (wrong := self._task.answer(context, item)) != answer:
                    distances.append(self._distance(answer, wrong))
        if not distances:
            raise Inapplicable("other outputs gave no other answer")
        require(any(distances), "it calls the answers of a wrong graph the same")

    def leaves_the_store_alone(self) -> None:
        """It writes nothing beside the model, nor in the working directory."""
        model = self._with_assets(copied=True)
        before = contents(self._folder)
        self._answers(self._context(model))
        require_untouched(before, contents(self._folder))

    def explains_a_missing_file(self) -> None:
        """A model may have come without the files that the task reads. That is a ZooError."""
        context, items = self._context(self._with_assets(copied=False)), self._items
        with only_zoo_errors("for the samples of a model without its files"):
            self._task.samples(context)
        with only_zoo_errors("for a model without its files"):
            self._answers(context, items)

    def explains_a_bad_item(self) -> None:
        """An empty text, and a file that is absent or no picture or sound, are answered or are a
        ZooError."""
        sample = self._items[0]
        bad = {"an empty text": replace(sample, texts=("",) * len(sample.texts))}
        for what, file in {"a damaged file": b"\0no medium", "no file": Path("/absent")}.items():
            images, sounds = (file,) * len(sample.images), (file,) * len(sample.sounds)
            bad[what] = replace(sample, images=images, sounds=sounds)
        for what, item in bad.items():
            with only_zoo_errors(f"for {what}"):
                self._answers(self._context(), [item])

    @cached_property
    def _model(self) -> Model:
        task = self._choice.spec.name
        if self._given_model is not None:
            return structs.replace(self._given_model, task=task)
        return zoo.Zoo().import_model(str(self._sample), name="sample", task=task, verify=False)

    @cached_property
    def _loaded(self) -> LoadedModel:
        return LoadedModel(self._model, backend_for(self._model, None))

    @cached_property
    def _samples(self) -> Samples:
        samples = self._choice.create().samples(self._context())
        if not isinstance(samples, Samples):
            raise Fault(f"samples() gave {samples!r:.200}, not a Samples")
        return samples

    @cached_property
    def _items(self) -> list[Item]:
        require(self._samples.items, "it offers no samples")
        return list(self._samples.items[:_MOST_ITEMS])

    @cached_property
    def _task(self) -> Task:
        return make_task(self._choice.spec, {**self._samples.settings, **self._choice.options})

    def _context(self, model: Model | None = None) -> TaskContext:
        loaded = self._loaded
        return TaskContext(model=model or self._model, run=loaded.run, step=loaded.run_unchecked)

    def _answers(self, context: TaskContext, items: Iterable[Item] | None = None) -> list[Any]:
        return [self._task.answer(context, item) for item in items or self._items]

    def _distance(self, expected: Any, found: Any) -> float:
        distance = self._task.distance(expected, found)
        is_number = isinstance(distance, numbers.Real)
        require(is_number and 0 <= distance <= 1, f"distance() gave {distance!r}")
        return distance

    def _with_assets(self, *, copied: bool) -> Model:
        """The model in a folder of its own, with or without its preprocessing files."""
        model = structs.replace(self._model, path=str(self._new_folder()))
        model.assets.mkdir()
        if copied and self._model.assets.is_dir():
            shutil.copytree(self._model.assets, model.assets, dirs_exist_ok=True)
        return model


def _state(items: Iterable[Item]) -> list[bytes]:
    """Arrays and pictures cannot be compared as they are."""
    parts = (part for item in items for part in (*item.texts, *item.images, *item.sounds))
    return [pickle.dumps(part) for part in parts]


def _is_plain(answer: Any) -> bool:
    """numpy's float64 passes for a float with Python's encoder, but not in a repr."""
    try:
        return repr(json.loads(json.dumps(answer, allow_nan=False))) == repr(answer)
    except (TypeError, ValueError):
        return False


def _turned(output: Any) -> Any:
    """With its least and greatest values swapped, and all between."""
    if not isinstance(output, np.ndarray) or output.dtype.kind != "f" or not output.size:
        return output
    return -output if output.min() == output.max() else output.max() + output.min() - output
