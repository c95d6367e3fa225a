"""The `mxnet` importer. It imports no ONNX until there is something to convert."""

import posixpath

from zoo.plugin import Conversion, Decline, ImportRequest, Plan, Session, Unavailable
from zoo_importers.mxnet.choice import choose_pair
from zoo_importers.mxnet.examples import BUNDLE, SERVER_SIGNATURE
from zoo_importers.mxnet.pictures import LABELS, PREPROCESSING, infer_task
from zoo_importers.mxnet.symbol import read_symbol


class MXNetImporter:
    def inspect(self, request: ImportRequest) -> Plan | Decline:
        pair = choose_pair(request)
        if isinstance(pair, Decline):
            return pair
        snapshot, folder = request.snapshot, posixpath.dirname(pair[0])
        names = (
            posixpath.join(folder, n) for n in (LABELS, PREPROCESSING, SERVER_SIGNATURE, BUNDLE)
        )
        task = request.task or infer_task(read_symbol(snapshot.fetch(pair[0]), pair[0]))
        return Plan(files=(*pair, *(name for name in names if name in snapshot.files)), task=task)

    def convert(self, request: ImportRequest, plan: Plan) -> Conversion:
        from zoo_importers.mxnet.conversion import convert

        return convert(request, plan)

    def original(self, request: ImportRequest, plan: Plan, graph: str) -> Session:
        raise Unavailable(
            "only MXNet itself could check this conversion",
            "run the model once in MXNet, save its inputs and outputs by name with "
            "`numpy.savez`, and give that file to --bundle "
            "(docs/reference/importers/mxnet.md has a script)",
        )
