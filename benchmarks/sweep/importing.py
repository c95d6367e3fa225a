"""zoo's own import, with the workers' functions run in this process, which is already a fork."""

import tempfile
from pathlib import Path
from typing import Any

from zoo import Zoo, ZooError
from zoo._worker.worker import Worker

from .results import StoredGraph
from .subjects import Subject


def import_verified(subject: Subject, folder: Path, home: Path) -> StoredGraph:
    Worker._exchange = _answer_here
    tempfile.tempdir = str(home)
    model = Zoo(home=home).import_model(folder, name="subject", task=subject.task)
    if model.verification.status != "verified":
        raise ZooError(f"{model.verification.status}: {model.verification.detail}")
    graph = model.graphs[0]
    return StoredGraph(
        path=graph.path,
        importer=model.importer,
        dims={name: (valid.low, valid.high) for name, valid in graph.dims.items()},
        shape=graph.inputs[0].shape or (),
        has_cache=any(info.name.startswith("past_key_values") for info in graph.inputs),
        steps={name: valid.step for name, valid in graph.dims.items() if valid.step > 1},
        uncovered=model.verification.uncovered,
    )


def _answer_here(worker: Any, doing: str, request: Any) -> tuple[str, Any]:
    verb, function, arguments = request
    try:
        if verb == "ask":
            return "result", function(worker.held_here, *arguments)
        result = function(*arguments)
    except ZooError as error:
        return "error", error
    except Exception as error:
        raise ZooError(f"{doing} failed: {type(error).__name__}: {error}") from error
    if verb == "hold":
        worker.held_here, result = result, None
    return "result", result
