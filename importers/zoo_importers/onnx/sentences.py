"""What sentence-transformers' files, beside or above a graph, say about its use."""

from dataclasses import dataclass
from pathlib import PurePosixPath

import onnx

from zoo.plugin import Snapshot, note
from zoo_importers._pretrained.documents import Declined
from zoo_importers._pretrained.sentence_assets import module_assets
from zoo_importers._pretrained.sentence_modules import (
    cross_encoder_files,
    list_modules,
    read_modules,
)
from zoo_importers._usage.config import Config
from zoo_importers._usage.task import infer_task

_EMBEDDING_TASKS = ("feature-extraction", "sentence-similarity")
_CLASSIFYING_TASKS = ("text-classification", "text-ranking", "zero-shot-classification")
_MARKS = ("modules.json", "config_sentence_transformers.json")


@dataclass(frozen=True)
class Use:
    task: str | None
    files: tuple[str, ...] = ()
    """Those that the task's answers follow."""


def find_use(
    snapshot: Snapshot, file: str, graph: onnx.GraphProto, config: Config, asked: str | None
) -> Use:
    task, folder = asked or infer_task(graph, config), _folder(snapshot, file)
    if task in _CLASSIFYING_TASKS:
        files = cross_encoder_files(snapshot, folder)
        return Use(asked or infer_task(graph, config, cross_encoder=bool(files)), tuple(files))
    listing = list_modules(snapshot, folder) if task in _EMBEDDING_TASKS else None
    if listing is None or len(listing.modules) < 2:
        return Use(task)
    files = [listing.file]
    try:
        read_modules(snapshot, listing, files)
    except Declined as declined:
        # A graph that gives the vector has every module in it, also those that zoo lacks.
        if not any(value.name == "sentence_embedding" for value in graph.output):
            if asked != "feature-extraction":
                raise
            note(f"it gives a vector for each token: {declined.message}")
            return Use(task)
    return Use(asked or "sentence-similarity", tuple(files))


def stored_modules(snapshot: Snapshot, file: str) -> dict[str, bytes]:
    """`snapshot` has only the planned files."""
    return module_assets(snapshot, list_modules(snapshot, _folder(snapshot, file)))


def _folder(snapshot: Snapshot, file: str) -> str:
    for folder in PurePosixPath(file).parents:
        if any(str(folder / name) in snapshot.files for name in _MARKS):
            return "/".join(folder.parts)
    return ""
