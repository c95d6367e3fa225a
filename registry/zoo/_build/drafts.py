"""The record of a build, first without its proof and then with it."""

from pathlib import Path
from msgspec import structs
from zoo._build.built import Built
from zoo._build.resolved import Resolved
from zoo._build.job import Job
from zoo._types.model import Model
from zoo._types.model import Verification
from zoo._store.integrity import digest_of
from zoo._store.record import Recipe
from zoo._store.record import Record





def record_of(job: Job, resolved: Resolved, built: Built, recipe: Recipe) -> Record:
    skipped = Verification(
        "unverified", detail="it was imported with --no-verify", hint=f"run `zoo verify {job.name}`"
    )
    model = Model(
        name=job.name,
        source=job.entry.source,
        revision=resolved.revision,
        importer=resolved.importer,
        task=resolved.task,
        verification=skipped,
        graphs=built.graphs,
        path=str(Path(built.graphs[0].path).parent),
        digest=digest_of(built.contents),
        size=sum(file.size for file in built.contents.values()),
        labels=built.labels,
        parent=job.parent,
        passes=job.entry.passes,
        backend=job.backend,
        repairs=built.repairs,
        notes=built.notes,
    )
    return Record(
        model=model,
        recipe=recipe,
        contents=built.contents,
        model_files=resolved.model_files,
        already_onnx=built.already_onnx,
        entry=job.entry,
        spelling=job.spelling,
    )


def with_proof(
    draft: Record,
    verification: Verification,
    cases: str | None = None,
    evidence: tuple[str, ...] = (),
) -> Record:
    model = structs.replace(draft.model, verification=verification)
    return structs.replace(draft, model=model, cases=cases, evidence=evidence)
