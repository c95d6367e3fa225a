"""Which file of a snapshot is the program, and what to say of one that is something else."""

import posixpath
import re
from collections.abc import Sequence

from zoo.plugin import Decline, ImportRequest, Snapshot, ZooError
from zoo_importers._wording import choose_one
from zoo_importers.torchscript.archive import Archive, open_archive, unpacked_archive
from zoo_importers.torchscript.pickles import explain_bare_pickle, explain_pickle

_USUAL_NAME = re.compile(r".*\.(pt[h2l]?|jit|ts|torchscript|zip|bin|ckpt)", re.IGNORECASE)
_OF_A_CHECKPOINT = re.compile(
    r"(pytorch_model|adapter_model|openvino_|training_args|optimizer|scheduler|scaler|rng_state).*"
)
_UNPACKED_MAINS = ("constants.pkl", "models/model.json", "serialized_exported_program.json")
_MOST_OPENED = 2000


def choose_files(request: ImportRequest) -> Sequence[str] | Decline:
    """One archive, or all the members of one that its source has unpacked."""
    snapshot = request.snapshot
    if (given := request.file or snapshot.file) is not None:
        if given not in snapshot.files:
            return Decline(reason=f"there is no file {given}")
        return _why_not(snapshot, given) or [given]
    if main := next((name for name in _UNPACKED_MAINS if name in snapshot.files), None):
        hidden = [name for name in (".data/version",) if name in snapshot.files]
        names = list(dict.fromkeys([main, *snapshot.files, *hidden]))
        if {"version", "archive_version", ".data/version"} & set(names):
            return names
    candidates = _candidates(snapshot)
    if snapshot.download is not None and len(candidates) > 1:
        return choose_one(f"{len(candidates)} files may be TorchScript or .pt2", candidates)
    declines = {name: _why_not_among_others(snapshot, name) for name in candidates}
    programs = [name for name, decline in declines.items() if decline is None]
    if len(programs) > 1:
        return choose_one(f"{len(programs)} files are TorchScript or .pt2", programs)
    explained = (decline for decline in declines.values() if decline and decline.recognised)
    return programs or next(explained, Decline(reason="it has no TorchScript or .pt2 archive"))


def archive_of(snapshot: Snapshot, files: Sequence[str]) -> Archive:
    opened = open_archive(snapshot.fetch(files[0]), files[0]) if len(files) == 1 else None
    return opened or unpacked_archive(snapshot, files)


def _candidates(snapshot: Snapshot) -> list[str]:
    """Every file that is here already, but only likely ones of those that need a download."""
    names = [
        name
        for name in snapshot.files
        if not re.search(r"(^|/)\.", name)
        and not _OF_A_CHECKPOINT.fullmatch(posixpath.basename(name))
        and (snapshot.download is None or _USUAL_NAME.fullmatch(name))
    ]
    return sorted(names, key=lambda name: not _USUAL_NAME.fullmatch(name))[:_MOST_OPENED]


def _why_not_among_others(snapshot: Snapshot, name: str) -> Decline | None:
    """A file that is here and cannot be read does not stop the search."""
    is_usual = _USUAL_NAME.fullmatch(name) is not None
    try:
        # A folder of data may hold any number of large pickles.
        if not is_usual and open_archive(snapshot.fetch(name), name) is None:
            return Decline(reason=f"{name} is no archive")
        return _why_not(snapshot, name)
    except ZooError as error:
        if snapshot.download is not None:
            raise
        return Decline(reason=error.message, hint=error.hint, recognised=is_usual)


def _why_not(snapshot: Snapshot, name: str) -> Decline | None:
    path = snapshot.fetch(name)
    other = Decline(reason=f"{name} is no TorchScript or .pt2 archive")
    archive = open_archive(path, name)
    if archive is None:
        return explain_bare_pickle(path, name) or other
    match archive.format:
        case "torchscript" | "pt2":
            return None
        case "pickle":
            archive.check_size()
            return explain_pickle(archive.read("data.pkl"), name) or other
        case "compiled":
            return Decline(
                reason=f"{name} is an AOTInductor package: machine code, without the graph",
                hint="save the exported program itself, with `torch.export.save`",
                recognised=True,
            )
        case "obsolete":
            return Decline(
                reason=f"{name} is TorchScript from before torch 1.3, and no longer loads",
                hint="load it and save it again with torch 1.13",
                recognised=True,
            )
    return other
