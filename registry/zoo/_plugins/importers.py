"""Asking the importers about a source: which takes it, and with which files. Runs in a worker."""

import itertools
import posixpath
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from pathlib import Path

from zoo._base.addresses import masked
from zoo._base.errors import Unavailable, ZooError
from zoo._base.events import note
from zoo._base.hashes import file_hash
from zoo._plugins.assets import TOKENIZER_FILES, has_tokenizer, preprocessing_files
from zoo._plugins.bases import over_its_base
from zoo._plugins.choice import Choice, choose
from zoo._plugins.discovery import discover
from zoo._plugins.guard import PassedOver, guarded
from zoo._plugins.sources import Located
from zoo._plugins.tasks import files_of_task
from zoo._types.importers import Decline, Importer, ImportRequest, NeededBase, Plan
from zoo._types.model import TensorInfo
from zoo._types.sources import Base, Snapshot
from zoo._types.specs import ImporterSpec


@dataclass(frozen=True)
class Acceptance:
    choice: Choice[ImporterSpec]
    importer: Importer
    request: ImportRequest
    plan: Plan
    snapshot: Snapshot
    """All of the source's files, and its base's. The request has only those of the plan."""


def request_for(
    source: Located,
    snapshot: Snapshot,
    file: str | None,
    task: str | None,
    inputs: tuple[TensorInfo, ...],
    trust: bool,
) -> ImportRequest:
    return ImportRequest(
        snapshot=snapshot,
        scratch=Path(tempfile.mkdtemp()),
        file=chosen_file(file or snapshot.file or source.location.file),
        task=task,
        inputs=inputs,
        trusted=trust or not source.location.remote,
        trusted_explicitly=trust,
    )


def files_taken(
    source: Located,
    file: str | None,
    task: str | None,
    inputs: tuple[TensorInfo, ...],
    importer: str | None,
    trust: bool,
    base: Base | None,
) -> dict[str, str]:
    """The hashes of the files that an import would take now."""
    request = request_for(source, source.snapshot(), file, task, inputs, trust)
    accepted = find_importer(source, request, importer, base)
    plan, snapshot = accepted.plan, accepted.snapshot
    assets, bundle = files_beside(snapshot, list(plan.files), tokenizer=True, task=plan.task)
    return hashes_of(snapshot, [*plan.files, *assets.values(), *bundle])


def find_importer(
    source: Located, request: ImportRequest, only: str | None, known_base: Base | None = None
) -> Acceptance:
    name, own = source.location.source, request.snapshot
    answer = _first_to_accept(name, request, only)
    if isinstance(answer, NeededBase):
        beside = preprocessing_beside(own, answer.named_by, tokenizer=True)
        both = over_its_base(
            source, own, answer, known_base, has_tokenizer=has_tokenizer(beside.__contains__)
        )
        is_local = request.trusted and not both.base_source.location.remote
        trusted = is_local or request.trusted_explicitly
        request = replace(request, snapshot=both, file=both.file, trusted=trusted)
        answer = _first_to_accept(name, request, only)
    if isinstance(answer, NeededBase):
        raise ZooError(
            f"{masked(answer.source)}, the base of {name}, holds no model that it can change",
            f"check the base that {answer.named_by} names",
        )
    return answer


def _first_to_accept(
    source: str, request: ImportRequest, only: str | None
) -> Acceptance | NeededBase:
    file, files = request.file, request.snapshot.files
    # In some formats a model is a folder, which a snapshot does not list, or a pattern.
    unlisted = file if file is not None and file not in files else None
    if unlisted is not None and not any(
        name.startswith(f"{unlisted}/") or fnmatchcase(name, unlisted) for name in files
    ):
        raise _no_such_file(source, unlisted, request.snapshot)
    choices = [choose(ImporterSpec, only)] if only else map(Choice, discover().specs(ImporterSpec))
    declines: dict[str, Decline] = {}
    for choice in choices:
        try:
            with nullcontext() if only else guarded(choice.spec):
                answer = _ask(choice, request, by_name=bool(only))
        except PassedOver as failure:
            answer = Decline(reason=f"it failed: {failure}")
        if isinstance(answer, Acceptance):
            return answer
        if answer.base is not None:
            return answer.base
        declines[choice.spec.name] = answer
    for decline in declines.values():
        if decline.recognised or only:
            raise ZooError(f"{source} cannot be imported: {decline.reason}", decline.hint)
    if unlisted is not None:
        inside = [name for name in files if name.startswith(f"{unlisted}/")]
        raise ZooError(
            f"{unlisted} is a folder of {source}, and no importer takes it whole",
            f"give --file one of its files, such as {', '.join(inside[:3])}",
        )
    reasons = "".join(f"\n  {name}: {decline.reason}" for name, decline in declines.items())
    raise ZooError(
        f"no importer takes {source}:{reasons}",
        "give a checkpoint's folder or a model file; `zoo plugins` lists the formats",
    )


def _ask(
    choice: Choice[ImporterSpec], request: ImportRequest, *, by_name: bool
) -> Acceptance | Decline:
    try:
        importer: Importer = choice.create()
    except ZooError as error:  # It is not installed, or it needs an option.
        if by_name and not isinstance(error, Unavailable):
            raise
        return Decline(reason=error.message, hint=error.hint)
    answer = importer.inspect(request)
    if isinstance(answer, Plan):
        return Acceptance(choice, importer, narrowed_to(answer, request), answer, request.snapshot)
    if not isinstance(answer, Decline):
        raise TypeError(f"inspect() gave {answer!r}, not a Plan or a Decline")
    return answer


def chosen_file(file: str | None) -> str | None:
    """The snapshot's name for a file as the user wrote it."""
    return file and posixpath.normpath(file.replace("\\", "/"))


def narrowed_to(plan: Plan, request: ImportRequest) -> ImportRequest:
    """A recipe follows the files in the plan, so no other file may shape the result."""
    planned = {name: request.snapshot.files[name] for name in plan.files}
    return replace(request, snapshot=replace(request.snapshot, files=planned))


def files_beside(
    snapshot: Snapshot, files: list[str], *, tokenizer: bool, task: str | None = None
) -> tuple[dict[str, str], list[str]]:
    """What the host takes besides the importer's files: preprocessing files, and test data."""
    main = next(iter(files), "")
    assets = preprocessing_beside(snapshot, main, tokenizer=tokenizer, task=task)
    # The export of a model with several graphs has a bundle for each.
    own = [f"{name.removesuffix('.onnx')}.io.npz" for name in files if name.endswith(".onnx")]
    return assets, [name for name in own if name in snapshot.files] or _shared_bundle(
        snapshot, files
    )


def _shared_bundle(snapshot: Snapshot, files: list[str]) -> list[str]:
    """A folder's test data is of its only model, or else of the one that is called `model`."""
    folder, name = posixpath.split(next(iter(files), ""))
    stem, suffix = posixpath.splitext(name)
    bundle = bundle_names(snapshot.files.__contains__, folder)
    # Another .json file is mostly settings, and no model.
    if not bundle or stem == "model" or suffix in ("", ".json"):
        return bundle
    for other in snapshot.files:
        if other.endswith(suffix) and posixpath.dirname(other) == folder and other not in files:
            note(
                f"the test data beside {name} is left out, since it may be that of "
                f"{posixpath.basename(other)}; give it with --bundle if it is this model's"
            )
            return []
    return bundle


def preprocessing_beside(
    snapshot: Snapshot, main: str, *, tokenizer: bool, task: str | None = None
) -> dict[str, str]:
    """Stored names with the snapshot's, from the main file's folder upwards. The nearest wins."""
    found: dict[str, str] = {}
    parts = main.split("/")[:-1]
    for depth in range(len(parts), -1, -1):
        folder = "/".join(parts[:depth])

        def exists(name: str, folder: str = folder) -> bool:
            return posixpath.join(folder, name) in snapshot.files

        takes_tokenizer = tokenizer and not has_tokenizer(found.__contains__)
        for name in preprocessing_files(exists, files_of_task(task)):
            if name not in TOKENIZER_FILES or (takes_tokenizer and has_tokenizer(exists)):
                found.setdefault(name, posixpath.join(folder, name))
    return found


def hashes_of(snapshot: Snapshot, names: list[str]) -> dict[str, str]:
    """Published hashes are taken on trust here, so that a stored model needs no download."""
    return {
        name: snapshot.files[name].sha256 or file_hash(snapshot.fetch(name))
        for name in dict.fromkeys(names)
    }


@contextmanager
def checked_files(snapshot: Snapshot, names: list[str]) -> Iterator[None]:
    """Fetch the files, and check their published hashes while the block does its work."""
    paths = {name: snapshot.fetch(name) for name in names}
    with ThreadPoolExecutor(max_workers=1) as pool:
        checks = [
            pool.submit(_check_hash, name, path, published)
            for name, path in paths.items()
            if (published := snapshot.files[name].sha256)
        ]
        try:
            yield
        finally:
            # Wrong bytes are the cause of whatever else went wrong.
            for check in checks:
                check.result()


def _check_hash(name: str, path: Path, published: str) -> None:
    if (actual := file_hash(path)) != published:
        raise ZooError(
            f"{name} is damaged: its SHA-256 is {actual}, and its source lists {published}",
            f"delete {path.resolve()} and import again",
        )


def _no_such_file(source: str, file: str, snapshot: Snapshot) -> ZooError:
    import difflib

    nearest = difflib.get_close_matches(file, list(snapshot.files), n=3, cutoff=0.4)
    hint = f"did you mean {' or '.join(nearest)}?" if nearest else "--file is a path in the source"
    return ZooError(f"{source} has no file {file}", hint)


def bundle_names(exists: Callable[[str], bool], folder: str = "") -> list[str]:
    """The files of the bundles in one folder, found without listing it."""
    names = [name] if exists(name := posixpath.join(folder, "io.npz")) else []
    for number in itertools.count():
        found = _data_set_names(exists, posixpath.join(folder, f"test_data_set_{number}"))
        if not found and number > 0:  # Some producers count from 1.
            break
        names += found
    return names


def given_bundle(path: Path) -> list[Path]:
    """The files that `--bundle` means: an .npz, one data set, or the folder that holds them."""
    if path.is_file():
        return [path]

    def exists(name: str) -> bool:
        return (path / name).is_file()

    names = _data_set_names(exists, "") or bundle_names(exists)
    if not names:
        raise ZooError(
            f"{path} holds no test data" if path.exists() else f"the bundle {path} does not exist",
            "give --bundle an .npz file, a test_data_set_N folder, or the folder that holds them",
        )
    return [path / name for name in names]


def _data_set_names(exists: Callable[[str], bool], folder: str) -> list[str]:
    return [
        name
        for stem in ("input", "output")
        for name in itertools.takewhile(
            exists, (posixpath.join(folder, f"{stem}_{number}.pb") for number in itertools.count())
        )
    ]
