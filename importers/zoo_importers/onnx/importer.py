"""Takes an ONNX file as it is, with its sidecars and what its neighbours say about it."""

from collections.abc import Sequence
from pathlib import Path

import onnx

from zoo.plugin import Conversion, Decline, Graph, ImportRequest, Plan, Snapshot, Stamp, progress
from zoo_importers._usage.config import find_config, read_config
from zoo_importers._usage.task import class_labels, task_of_parts
from zoo_importers._usage.value_ranges import value_ranges
from zoo_importers.onnx.choice import choose_files
from zoo_importers.onnx.dimensions import dimension_limits, name_free_dimensions
from zoo_importers.onnx.loading import load_model
from zoo_importers.onnx.parsing import parse_model
from zoo_importers.onnx.sentences import find_use, stored_modules
from zoo_importers.onnx.weights import find_sidecars


class OnnxImporter:
    def __init__(self) -> None:
        # `inspect` has to parse the file to learn of its sidecars. `convert` takes it from here.
        self._parsed: dict[tuple[Path, str], onnx.ModelProto] = {}

    def inspect(self, request: ImportRequest) -> Plan | Decline:
        if isinstance(chosen := choose_files(request), Decline):
            return chosen
        snapshot = request.snapshot
        self._parsed = {}
        files: list[str] = []
        for file in chosen.values():
            proto = self._parsed[snapshot.root, file] = _parse(snapshot, file)
            files += [file, *find_sidecars(proto, file, snapshot).values()]
        main = self._parsed[snapshot.root, files[0]]
        config_file = find_config(snapshot, files[0])
        config = read_config(snapshot, config_file)
        task = request.task or _stamp(main, files[0]).task
        task = task or task_of_parts(list(chosen), main.graph, config)
        use = find_use(snapshot, files[0], main.graph, config, task)
        files += [config_file] if config_file else []
        files += use.files
        # Earlier locks pin the bundles of a pair that zoo exported.
        bundles = [f"{graph}.io.npz" for graph in chosen if len(chosen) > 1]
        files += [name for name in bundles if name in snapshot.files]
        return Plan(files=tuple(dict.fromkeys(files)), task=use.task)

    def convert(self, request: ImportRequest, plan: Plan) -> Conversion:
        snapshot = request.snapshot
        config = read_config(snapshot, find_config(snapshot, plan.files[0]))
        graphs = {}
        labels: Sequence[str] = ()
        chosen = choose_files(request)  # Among the planned files, which are all that it sees now.
        for name, file in (
            {"model": plan.files[0]} if isinstance(chosen, Decline) else chosen
        ).items():
            proto = self._parsed.pop((snapshot.root, file), None) or _parse(snapshot, file)
            sidecars = find_sidecars(proto, file, snapshot)
            paths = {location: snapshot.fetch(each) for location, each in sidecars.items()}
            stamp = _stamp(proto, file)
            model = load_model(proto, file, paths)
            name_free_dimensions(model)
            graphs[name] = Graph(
                model=model,
                dims=dimension_limits(model.graph, config, stamp.dims),
                conditions=stamp.conditions,
                values=value_ranges(model, config),
            )
            labels = labels or stamp.labels or class_labels(proto.graph, config, plan.task)
        return Conversion(
            graphs=graphs,
            labels=labels,
            assets=stored_modules(snapshot, plan.files[0]),
            already_onnx=True,
        )


def _parse(snapshot: Snapshot, file: str) -> onnx.ModelProto:
    path = snapshot.fetch(file)
    progress(f"reading {file}")
    return parse_model(path, file)


def _stamp(proto: onnx.ModelProto, file: str) -> Stamp:
    return Stamp.read({entry.key: entry.value for entry in proto.metadata_props}, file)
