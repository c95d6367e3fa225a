"""The `transformers` importer. Only converting and running the original import torch."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

from zoo.plugin import (
    Conversion,
    Decline,
    ImportRequest,
    OriginalTask,
    Plan,
    Session,
    ZooError,
    progress,
)
from zoo_importers._pretrained.documents import Declined
from zoo_importers._torch.routes import Route, with_fallback
from zoo_importers._transformers.adapters import adapted_task, require_peft
from zoo_importers._transformers.loading import reference_name, running_transformers
from zoo_importers.transformers.survey import survey

if TYPE_CHECKING:
    from zoo_importers.transformers.subject import Subject


class TransformersImporter:
    def __init__(self) -> None:
        self._subjects: dict[bool, Subject] = {}

    def inspect(self, request: ImportRequest) -> Plan | Decline:
        self._subjects.clear()
        try:
            found = survey(request)
        except Declined as declined:
            return declined.as_decline()
        except ZooError as error:
            # A ready graph beside the weights is the `onnx` importer's, and needs no torch.
            if request.file is None and any(n.endswith(".onnx") for n in request.snapshot.files):
                return Decline(reason=error.message, hint=error.hint)
            raise
        return Plan(files=found.files, task=found.task)

    def convert(self, request: ImportRequest, plan: Plan) -> Conversion:
        return with_fallback(_converted(self._loaded(request), request))

    def fallback(self, request: ImportRequest, plan: Plan) -> Conversion:
        return _converted(replace(self._loaded(request), routes=(Route.TRACER,)), request)

    def original(self, request: ImportRequest, plan: Plan, graph: str) -> Session:
        subject = self._loaded(request, as_original=True)
        with running_transformers():
            from zoo_importers.transformers.reference import reference_session

            return reference_session(subject, request.snapshot, graph)

    def original_task(self, request: ImportRequest, plan: Plan) -> OriginalTask:
        subject = self._loaded(request, as_original=True)
        found = subject.survey
        return adapted_task(
            request, plan, subject.model, found.listing, found.adapter, own_code=found.own_code
        )

    def _loaded(self, request: ImportRequest, *, as_original: bool = False) -> Subject:
        """With an adapter the original is another model, since zoo's own merge proves nothing."""
        found = survey(request)
        if by_peft := as_original and found.adapter is not None:
            require_peft()
        if by_peft not in self._subjects:
            progress(f"loading {found.class_name}")
            with running_transformers(_cannot_load):
                from zoo_importers.transformers.positions import with_positions
                from zoo_importers.transformers.subject import load_subject

                subject = load_subject(request.snapshot, found, by_peft=by_peft)
                self._subjects[by_peft] = with_positions(subject)
        return self._subjects[by_peft]


def _converted(subject: Subject, request: ImportRequest) -> Conversion:
    with running_transformers(_cannot_run):
        from zoo_importers.transformers.conversion import convert

        return convert(subject, request.snapshot, request.scratch)


def _cannot_load(reason: str) -> ZooError:
    return ZooError(
        f"{reference_name()} cannot load the model: {reason}",
        "check that `from_pretrained` loads it here; it may need another package or release",
    )


def _cannot_run(reason: str) -> ZooError:
    return ZooError(
        f"{reference_name()} cannot run the model on made-up inputs: {reason}",
        "export it with torch.export or torch.jit.trace and inputs of your own, and import that",
    )
