"""The `checkpoint` importer."""

from __future__ import annotations

from typing import TYPE_CHECKING

from zoo.plugin import Conversion, Decline, ImportRequest, OriginalTask, Plan, Session
from zoo_importers._pretrained.documents import Declined
from zoo_importers._transformers.adapters import adapted_task, require_peft
from zoo_importers._transformers.loading import require_transformers, running_transformers
from zoo_importers.checkpoint.conversion import convert
from zoo_importers.checkpoint.decoding.conversion import convert_decoder
from zoo_importers.checkpoint.decoding.survey import DecoderSurvey
from zoo_importers.checkpoint.survey import survey

if TYPE_CHECKING:
    from zoo_importers._transformers.session import TransformersSession


class CheckpointImporter:
    def __init__(self) -> None:
        self._session: TransformersSession | None = None

    def inspect(self, request: ImportRequest) -> Plan | Decline:
        self._session = None
        try:
            found = survey(request)
        except Declined as declined:
            return declined.as_decline()
        return Plan(files=found.files, task=found.task)

    def convert(self, request: ImportRequest, plan: Plan) -> Conversion:
        found = survey(request)
        if isinstance(found, DecoderSurvey):
            return convert_decoder(request.snapshot, found)
        return convert(request.snapshot, found)

    def original(self, request: ImportRequest, plan: Plan, graph: str) -> Session:
        return self._loaded(request)

    def original_task(self, request: ImportRequest, plan: Plan) -> OriginalTask:
        found = survey(request)
        listing = None if isinstance(found, DecoderSurvey) else found.listing
        return adapted_task(request, plan, self._loaded(request).model, listing, found.adapter)

    def _loaded(self, request: ImportRequest) -> TransformersSession:
        require_transformers()
        if (found := survey(request)).adapter:
            require_peft()
        with running_transformers():  # These import torch.
            from zoo_importers.checkpoint.decoding.reference import decoder_session
            from zoo_importers.checkpoint.reference import reference_session

        if self._session is None:
            if isinstance(found, DecoderSurvey):
                self._session = decoder_session(request.snapshot, found)
            else:
                self._session = reference_session(request.snapshot, found)
        return self._session
