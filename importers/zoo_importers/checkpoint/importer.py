"""The `checkpoint` importer."""

from zoo.plugin import Conversion, Decline, ImportRequest, Plan, Session
from zoo_importers._pretrained.documents import Declined
from zoo_importers._transformers.loading import require_transformers, running_transformers
from zoo_importers.checkpoint.conversion import convert
from zoo_importers.checkpoint.decoding.conversion import convert_decoder
from zoo_importers.checkpoint.decoding.survey import DecoderSurvey
from zoo_importers.checkpoint.survey import survey


class CheckpointImporter:
    def inspect(self, request: ImportRequest) -> Plan | Decline:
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
        require_transformers()
        with running_transformers():  # These import torch.
            from zoo_importers.checkpoint.decoding.reference import decoder_session
            from zoo_importers.checkpoint.reference import reference_session

        found = survey(request)
        if isinstance(found, DecoderSurvey):
            return decoder_session(request.snapshot, found)
        return reference_session(request.snapshot, found)
