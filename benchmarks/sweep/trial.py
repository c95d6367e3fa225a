"""One type and task: build the model, import it, and check the verdict."""

import json
import os
import re
import tempfile
from pathlib import Path

from msgspec import structs

from .building import build
from .forking import StepFailed, forked
from .rechecking import recheck
from .results import Result, StoredGraph
from .subjects import Subject

_POSITIONS = r"(max_(encoder_|target_)?|n_)position\w+|max_seq_len|(context|model_max)_length"


def build_once(subject: Subject, work: Path) -> Result | None:
    """A result only where the model cannot be built."""
    folder = work / "models" / subject.name
    log = _log(subject, work)
    log.parent.mkdir(exist_ok=True)
    log.write_text("")
    try:
        if not folder.exists():
            forked(lambda: build(subject, folder), log)
    except StepFailed as failure:
        return Result(*subject, "not built", str(failure))
    return None


def run_trial(subject: Subject, work: Path) -> Result:
    if unbuilt := build_once(subject, work):
        return unbuilt
    start = _cpu_seconds()
    with tempfile.TemporaryDirectory(dir=work) as home:
        result = _judged(subject, work / "models" / subject.name, Path(home), _log(subject, work))
    return structs.replace(result, cpu_seconds=round(_cpu_seconds() - start, 1))


def _judged(subject: Subject, folder: Path, home: Path, log: Path) -> Result:
    def imported() -> StoredGraph:
        from .importing import import_verified

        return import_verified(subject, folder, home)

    try:
        graph = forked(imported, log)
    except StepFailed as failure:
        return Result(*subject, "not imported", str(failure).replace(str(folder), "the model"))
    found = Result(*subject, "not rechecked", graph=graph, positions=_positions(folder))
    try:
        # In a fork of its own, so that nothing that the export patched can reach it.
        second = forked(lambda: recheck(subject, folder, graph), log)
    except StepFailed as failure:
        return structs.replace(found, cause=str(failure))
    if second.difference is not None:
        return structs.replace(found, status="wrongly verified", cause=second.difference[:600])
    if not second.compared:
        return structs.replace(found, cause="transformers took none of the sweep's inputs")
    return structs.replace(found, status="verified", rechecks=second.compared)


def _positions(folder: Path) -> int | None:
    config = json.loads((folder / "config.json").read_text())
    config = config.get("text_config") or config
    return next((size for key, size in config.items() if re.fullmatch(_POSITIONS, key)), None)


def _log(subject: Subject, work: Path) -> Path:
    return work / "logs" / f"{subject.name}.log"


def _cpu_seconds() -> float:
    times = os.times()
    return times.children_user + times.children_system
