"""Opening a stored model on a backend, for a session or for one answer."""

import weakref
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from zoo._base.errors import Unavailable, UsageError, ZooError
from zoo._base.events import receiving_text
from zoo._plugins.choice import Choice, name_of
from zoo._plugins.discovery import discover
from zoo._runtime.availability import backend_for, missing_backend
from zoo._runtime.request import Request, make_request
from zoo._runtime.session import Session
from zoo._store.integrity import intact_model
from zoo._store.record import Record
from zoo._store.workspace import Workspace
from zoo._types.model import Model
from zoo._types.results import RunResult
from zoo._types.specs import BackendSpec, ImporterSpec
from zoo._types.tasks import OnText
from zoo._worker.worker import WorkerDied


def open_session(
    workspace: Workspace, record: Record, backend: str | None, isolated: bool
) -> Session:
    model, choice = intact_model(record, cases=False), backend_for(record.model, backend)
    outdated = _is_outdated(record)
    try:
        if isolated:
            return Session(model, str(choice), _IsolatedSession(workspace, model, choice, outdated))
        from zoo._runtime.local import LocalSession

        return Session(model, str(choice), LocalSession(model, choice, outdated))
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

    if any(asked[kind] is not None for kind in ("text", "image", "audio")) == (inputs is not None):
        raise UsageError(
            "give one of --text, --image, --audio and --inputs",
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
