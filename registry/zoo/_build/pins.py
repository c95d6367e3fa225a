"""What zoo.lock says about a job."""

import re
from collections.abc import Mapping

from zoo._base.errors import VerificationError, ZooError
from zoo._base.events import warn
from zoo._base.hashes import file_hash
from zoo._build.convert import Resolved
from zoo._build.job import Job, job_of_entry
from zoo._catalog.lock import Pin, changed_keys
from zoo._plugins.importers import files_beside
from zoo._plugins.sources import Located
from zoo._store.record import Record

_SENTENCE_SETTINGS = re.compile(r"(^|/)(modules\.json$|sentence_[\w-]+_config\.json$|\d+_\w+/)")


def pin_for(job: Job, *, locked: bool) -> Pin | None:
    """The job's pin, if it still holds. A flag that asks for other files simply leaves it aside."""
    if job.listed is None:
        if locked:
            raise VerificationError(
                f"{job.name} is not in zoo.yaml, so nothing locks it",
                "add it with `zoo import SOURCE --save`, then run `zoo lock`",
            )
        return None
    catalog, name = job.listed
    pin = catalog.pins.get(name)
    if pin is None:
        if locked:
            raise VerificationError(f"{name} is not in {catalog.lock_path}", _relock(job))
        return None
    if not (keys := changed_keys(pin, job.requested)):
        return pin
    if changed_keys(pin, job_of_entry(catalog, catalog.entries[name]).requested):
        _stale(job, f"its {' and '.join(keys)} changed", locked)
        return None
    # A flag may only spell out what the entry came to.
    outcome = {"revision": pin.revision, "task": pin.task, "importer": pin.importer}
    outcome["file"] = next(iter(pin.model_files), None)
    if not (keys := [key for key in keys if getattr(job.requested, key) != outcome.get(key)]):
        return pin
    if locked:
        raise VerificationError(
            f"zoo.lock pins {name} as zoo.yaml has it, and the command asks for another {keys[0]}",
            f"leave out --locked, or add --save in its place and then {_relock(job)}",
        )
    return None


def resolved_by(pin: Pin) -> Resolved:
    return Resolved(
        revision=pin.revision,
        importer=pin.importer,
        task=pin.task,
        files=pin.files,
        tokenizer_revision=pin.tokenizer_revision,
        tokenizer_files=pin.tokenizer_files,
        base=pin.base,
        model_files=pin.model_files,
    )


def pins_files_of(pin: Pin, record: Record) -> bool:
    recipe = record.recipe
    return not differing_files(pin, recipe.files) and pin.tokenizer_files == recipe.tokenizer_files


def differing_files(pin: Pin, found: Mapping[str, str]) -> list[str]:
    return [
        name
        for name in pin.files | dict(found)
        if pin.files.get(name) != found.get(name) and not _is_beyond(pin, name)
    ]


def _is_beyond(pin: Pin, name: str) -> bool:
    """Whether the release that wrote the pin would have left this file out."""
    is_older = pin.importer_revision is None and not any("modules.json" in n for n in pin.files)
    return is_older and name not in pin.files and bool(_SENTENCE_SETTINGS.search(name))


def pinned_sources(job: Job, pin: Pin | None) -> tuple[Located, Located | None]:
    if pin is None:
        return job.source, job.tokenizer
    source = job.source.at(pin.revision) if job.source.location.remote else job.source
    return source, job.tokenizer and job.tokenizer.at(pin.tokenizer_revision)


def local_files_match(job: Job, pin: Pin) -> bool:
    """Whether the pinned files on this machine are unchanged. Remote ones cannot change."""
    if pin.base and not (pin.base.remote and job.source.location.remote):
        return False  # Only reading the adapter tells where its base is now.
    for source, files in ((job.source, pin.files), (job.tokenizer, pin.tokenizer_files)):
        if source is None or source.location.remote:
            continue
        snapshot = source.snapshot()
        if source is job.source:
            taken = list(pin.model_files)
            assets, bundle = files_beside(
                snapshot, taken, tokenizer=job.tokenizer is None, task=pin.task
            )
            if not {*assets.values(), *bundle} <= files.keys():
                return False
        for name, digest in files.items():
            info = snapshot.files.get(name)
            if info is None or (info.sha256 or file_hash(snapshot.root / name)) != digest:
                return False
    return True


def check_files(job: Job, pin: Pin, resolved: Resolved, *, locked: bool) -> None:
    for source, pinned, found in (
        (job.source, pin.files, resolved.files),
        (job.tokenizer, pin.tokenizer_files, resolved.tokenizer_files),
    ):
        differing = [name for name in pinned | found if pinned.get(name) != found.get(name)]
        if source is job.source:
            differing = differing_files(pin, found)
        if source is None or not differing:
            continue
        other_bytes = [name for name in differing if name in pinned and name in found]
        base = resolved.base if source is job.source else None
        if base and not (pin.base and pin.base.named == base.named):
            other_bytes = [name for name in other_bytes if name not in base.files]
        for name in other_bytes:
            origin = base if base and name in base.files else source.location
            if not origin.remote:
                continue
            raise VerificationError(
                f"{name} from {origin.source} is not the file that zoo.lock pins: "
                f"its SHA-256 is {found[name]}, not {pinned[name]}",
                f"if you trust the source, {_relock(job)}",
            )
        _stale(job, f"{(other_bytes or differing)[0]} changed", locked)


def _stale(job: Job, why: str, locked: bool) -> None:
    problem: ZooError = VerificationError(f"zoo.lock is stale for {job.name}: {why}", _relock(job))
    if locked:
        raise problem
    warn(f"{problem.message}; {problem.hint}")


def _relock(job: Job) -> str:
    return f"run `zoo lock {job.listed[1] if job.listed else job.name}`"
