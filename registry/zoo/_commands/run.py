"""Opening a stored model on a backend, for a session or for one answer."""

import weakref
from collections.abc import Callable, Mapping
from contextlib import closing, nullcontext
from dataclasses import replace
from functools import partial
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any

from zoo._base.errors import Unavailable, UsageError, ZooError, error_fields
from zoo._base.events import progress, receiving_text
from zoo._plugins.choice import Choice, name_of
from zoo._plugins.discovery import discover
from zoo._plugins.tasks import task_spec
from zoo._runtime.answers import Answered, check_batch_size, in_windows, placed
from zoo._runtime.availability import backend_for, missing_backend
from zoo._runtime.data import Source, count_of, read_data
from zoo._runtime.datum import Datum, plain_extras
from zoo._runtime.request import Request, check_has_task, checked_texts, make_request
from zoo._runtime.results_file import check_suffix, results_file
from zoo._runtime.session import Engine, Session
from zoo._store.integrity import intact_model
from zoo._store.record import Record
from zoo._store.workspace import Workspace
from zoo._types.model import Model
from zoo._types.results import BatchResult, RunResult
from zoo._types.specs import BackendSpec, ImporterSpec
from zoo._types.tasks import OnText
from zoo._worker.worker import WorkerDied

if TYPE_CHECKING:
    from zoo._runtime.local import LocalSession

_SINGLE_INPUTS = ("text", "text_pair", "image", "audio", "messages", "inputs")
_MOST_LISTED = 1000
_MOST_DEATHS_AT_FIRST = 3


def open_session(
    workspace: Workspace, record: Record, backend: str | None, isolated: bool
) -> Session:
    return Session(*_opened(workspace, record, backend, isolated))


def _opened(
    workspace: Workspace, record: Record, backend: str | None, isolated: bool
) -> tuple[Model, str, Engine]:
    model, choice = intact_model(record, cases=False), backend_for(record.model, backend)
    outdated = _is_outdated(record)
    try:
        if isolated:
            return model, str(choice), _IsolatedSession(workspace, model, choice, outdated)
        from zoo._runtime.local import LocalSession

        return model, str(choice), LocalSession(model, choice, outdated)
    except Unavailable as error:
        if backend or model.backend is None:
            raise
        raise missing_backend(model, error) from None


def run_model(
    workspace: Workspace,
    record: Record,
    backend: str | None,
    asked: Mapping[str, Any],
    inputs: Path | None,
    output: Path | None,
    on_text: OnText | None,
) -> RunResult:
    """`asked` holds the arguments of `Session.predict`."""
    from zoo._runtime.once import run_once

    kinds = ("text", "messages", "image", "audio")
    if any(asked.get(kind) is not None for kind in kinds) == (inputs is not None):
        raise UsageError(
            "give one of --text, --messages, --image, --audio, --inputs and --data",
            f"`zoo show {record.model.name}` shows its task and inputs",
        )
    if inputs and any(value is not None for key, value in asked.items() if key != "top_k"):
        raise UsageError(
            "--inputs runs the graph once, so it takes no --text-pair, --label, --max-new-tokens "
            "or --set",
            "leave them out, or give --text",
        )
    model, choice = intact_model(record, cases=False), backend_for(record.model, backend)
    request = None if inputs else make_request(model, **asked)
    with workspace.worker() as worker, receiving_text(on_text):
        try:
            result = worker.call(
                f"running {model.name} on {choice}",
                run_once,
                model,
                choice,
                request,
                inputs,
                output,
                _is_outdated(record),
            )
        except WorkerDied as death:
            if death.status == "timeout":
                raise
            hint = f"`zoo coverage report {model.name} --backend {choice}` finds the operator"
            raise ZooError(death.message, hint) from None
        except Unavailable as error:
            from zoo._runtime.availability import describe_backend

            # What is missing may also be the task's, such as a decoder of sound.
            if backend or model.backend is None or describe_backend(worker, choice).available:
                raise
            raise missing_backend(model, error) from None
    return result


def run_data(
    workspace: Workspace,
    record: Record,
    backend: str | None,
    source: Source,
    asked: Mapping[str, Any],
    batch_size: int | None,
    output: Path | None,
    on_result: Callable[[Any], object] | None,
) -> BatchResult:
    """`asked` holds the task's settings. The items are read here, and answered in a worker."""
    check_batch_size(batch_size)
    prompt = _common_prompt(record.model, asked.get("text"))
    given = [key for key in _SINGLE_INPUTS if asked.get(key) is not None]
    if given := [key for key in given if key != "text" or prompt is None]:
        raise UsageError(
            f"--data holds the inputs, so it takes no --{given[0].replace('_', '-')}",
            "give one or the other",
        )
    settings = {key: value for key, value in asked.items() if key not in _SINGLE_INPUTS}
    if output is not None:
        check_suffix(output)
    # What is wrong with all the data is told before the wait for the model.
    total, data = count_of(source), read_data(source)
    if prompt is not None:
        data = (_prompted(datum, prompt) for datum in data)
    if (first := next(data)).arguments:
        check_has_task(record.model)
    progress(f"loading {record.model.name}")
    model, _, engine = _opened(workspace, record, backend, isolated=True)
    kept, errors, truncated = list[Any](), list[dict[str, Any]](), list[dict[str, Any]]()
    count = failed = 0
    with closing(engine), results_file(output) if output else nullcontext() as write:
        receivers = [each for each in (write, on_result) if each] or [kept.append]
        answer = partial(engine.answer_window, settings=settings, batch_size=batch_size)
        for answered in in_windows(model, answer, chain([first], data), batch_size, total):
            for receive in receivers:
                receive(answered.fault or answered.answer)
            if answered.fault and (failed := failed + 1) <= _MOST_LISTED:
                errors.append({"item": count, **error_fields(answered.fault)})
            if len(truncated) < _MOST_LISTED:
                truncated += [{"item": count, **cut} for cut in answered.cuts]
            count += 1
    return BatchResult(
        result=kept or None,
        task=model.task if first.inputs is None else None,
        truncated=tuple(truncated),
        items=count,
        failed=failed,
        errors=tuple(errors),
    )


def _common_prompt(model: Model, text: Any) -> str | None:
    """The one text that goes with each picture or sound, for a task that takes both."""
    spec = task_spec(model.task)
    takes = {*spec.takes, *spec.may_take} if spec else set()
    if text is None or "text" not in takes or not takes & {"image", "audio"}:
        return None
    prompt, *others = checked_texts(text, "text")
    if others:
        raise UsageError(
            "--data takes one --text, for all of its items", "give each its own in a .jsonl or .csv"
        )
    return prompt


def _prompted(datum: Datum, prompt: str) -> Datum:
    if datum.inputs is not None:
        raise UsageError("--data holds rows of arrays, which take no --text", "leave it out")
    if datum.fault or datum.arguments.keys() & {"text", "messages"}:
        return datum
    return replace(datum, arguments={**datum.arguments, "text": prompt})


def _is_outdated(record: Record) -> bool:
    importer = discover().get(ImporterSpec, name := name_of(record.recipe.importer))
    built_by = record.recipe.revisions.get(f"importer {name}")
    return importer is not None and built_by not in (None, importer.revision)


class _IsolatedSession:
    """A `LocalSession` in a worker. After a crash, the next call loads the model again."""

    def __init__(
        self, workspace: Workspace, model: Model, backend: Choice[BackendSpec], outdated: bool
    ) -> None:
        from zoo._runtime.local import LocalSession

        self._worker = workspace.worker()
        self._doing = f"running {model.name} on {backend}"
        self._has_answered = False
        self.close = weakref.finalize(self, self._worker.close)
        try:
            self._session = self._worker.hold(self._doing, LocalSession, model, backend, outdated)
        except BaseException:
            self.close()
            raise

    def run(self, inputs: Mapping[str, Any], graph: str | None) -> dict[str, Any]:
        from zoo._runtime.local import LocalSession

        return dict(self._session.call(self._doing, LocalSession.run, dict(inputs), graph))

    def predict(self, request: Request, on_text: OnText | None) -> Any:
        from zoo._runtime.local import LocalSession

        with receiving_text(on_text):
            return self._session.call(self._doing, LocalSession.predict, request)

    def answer_window(
        self, data: list[Datum], settings: Mapping[str, Any], batch_size: int | None
    ) -> list[Answered]:
        """An item that crashes the runtime is found by halving, and is the only one lost."""
        answers: list[Answered] = []
        parts, deaths = [data], 0
        while parts:
            part = parts.pop()
            try:
                answers += self._answered(part, settings, batch_size)
                self._has_answered |= bool(part)
            except WorkerDied as death:
                deaths += len(part) == 1
                is_hopeless = deaths > _MOST_DEATHS_AT_FIRST and not self._has_answered
                if not part or is_hopeless or death.status == "timeout":
                    raise
                if len(part) == 1:
                    answers.append(Answered(part[0], None, None, placed(part[0], death)))
                else:
                    parts += [part[len(part) // 2 :], part[: len(part) // 2]]
        return answers

    def _answered(
        self, data: list[Datum], settings: Mapping[str, Any], batch_size: int | None
    ) -> list[Answered]:
        sent = [replace(datum, extras=plain_extras(datum)) for datum in data]
        answers = self._session.call(self._doing, _bare_answers, sent, dict(settings), batch_size)
        return [replace(each, datum=datum) for datum, each in zip(data, answers, strict=True)]


def _bare_answers(
    session: "LocalSession", data: list[Datum], settings: Mapping[str, Any], batch_size: int | None
) -> list[Answered]:
    """The caller has the pictures and sounds, so they do not travel back."""
    answers = session.answer_window(data, settings, batch_size)
    return [replace(each, datum=Datum(each.datum.place), item=None) for each in answers]
