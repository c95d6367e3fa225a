"""Whether a model with pinned sizes still does its task. Runs in a worker."""

from contextlib import closing, suppress
from pathlib import Path

from zoo._base.errors import ZooError
from zoo._base.events import listening
from zoo._plugins.choice import Choice, choose
from zoo._plugins.tasks import make_task, task_spec
from zoo._runtime.local import LoadedModel
from zoo._types.model import Model, proving_backend
from zoo._types.specs import BackendSpec
from zoo._types.tasks import TaskContext
from zoo._verify.real_inputs import real_items

# Padding moves a score in its last digits.
_SAME_ANSWER = 1e-3


def try_task(model: Model, pinned: Model, data: Path | None, backend: Choice[BackendSpec]) -> bool:
    """False if there is nothing to try it on. Raises unless `pinned` gives the same answers."""
    if (spec := task_spec(model.task)) is None:
        return False
    with listening(lambda event: None):
        expected = []
        with (
            suppress(ZooError),
            closing(LoadedModel(model, choose(BackendSpec, proving_backend(model)))) as loaded,
        ):
            context = TaskContext(model=model, run=loaded.run, step=loaded.run_unchecked)
            task = make_task(spec, make_task(spec, {}).samples(context).settings)
            for item in real_items(model, data, context):
                with suppress(ZooError):
                    expected.append((item, task.answer(context, item)))
        if not expected:
            return False
        with closing(LoadedModel(pinned, backend)) as loaded:
            context = TaskContext(model=pinned, run=loaded.run, step=loaded.run_unchecked)
            for item, answer in expected:
                try:
                    found = task.answer(context, item)
                except ZooError as error:
                    raise ZooError(f"{spec.name} fails: {error.message}") from error
                if task.distance(answer, found) > _SAME_ANSWER:
                    raise ZooError(f"{spec.name} gives other answers")
    return True
