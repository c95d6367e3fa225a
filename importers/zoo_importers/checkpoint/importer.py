"""The `checkpoint` importer."""

from zoo.plugin import Conversion, Decline, ImportRequest, Plan, Session
from zoo_importers._transformers.loading import require_transformers, running_transformers
from zoo_importers.checkpoint.conversion import convert
from zoo_importers.checkpoint.documents import Declined
from zoo_importers.checkpoint.survey import survey


class CheckpointImporter:
    def inspect(self, request: ImportRequest) -> Plan | Decline:
        try:
            found = survey(request)
        except Declined as declined:
            return Decline(
                reason=declined.message, hint=declined.hint, recognised=declined.recognised
            )
        return Plan(files=found.files, task=found.task)

    def convert(self, request: ImportRequest, plan: Plan) -> Conversion:
        return convert(request.snapshot, survey(request))

    def original(self, request: ImportRequest, plan: Plan, graph: str) -> Session:
        require_transformers()
        with running_transformers():
            from zoo_importers.checkpoint.reference import reference_session  # It imports torch.

        return reference_session(request.snapshot, survey(request))
