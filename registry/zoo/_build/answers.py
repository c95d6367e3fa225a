"""The last part of a proof: the model, run as a user runs it, gives the original's answers."""

from contextlib import suppress
from pathlib import Path

from msgspec import structs

from zoo._base.errors import VerificationError, ZooError
from zoo._plugins.choice import Choice, choose
from zoo._store.cases import Answered
from zoo._types.model import Model, Verification, proving_backend
from zoo._types.specs import BackendSpec
from zoo._worker.worker import Worker


def with_answers(
    worker: Worker,
    model: Model,
    original: Answered | ZooError,
    data: Path | None,
    backend: Choice[BackendSpec] | None = None,
) -> Verification:
    """The model's verdict on its graph, widened as far as it holds. Raises for another answer."""
    proof = structs.replace(
        model.verification, covers="graph", items=0, uncovered=None, refusal=None
    )
    if model.task is None:
        return proof
    if proof.status in ("verified", "partial"):
        proof = _widened(worker, model, proof, original, data, backend)
    if proof.covers == "graph":
        from zoo._verify.answers import task_refusal

        with suppress(ZooError):
            proof = structs.replace(
                proof, refusal=worker.call("trying its task", task_refusal, model)
            )
    return proof


def _widened(
    worker: Worker,
    model: Model,
    proof: Verification,
    original: Answered | ZooError,
    data: Path | None,
    backend: Choice[BackendSpec] | None,
) -> Verification:
    if isinstance(original, ZooError):
        return structs.replace(proof, uncovered=original.message)
    from zoo._verify.answers import check_answers

    backend, expected = backend or choose(BackendSpec, proving_backend(model)), original.whole
    try:
        found = worker.call("checking the answers", check_answers, model, backend, expected, data)
    except ZooError as error:
        return structs.replace(proof, uncovered=error.message)
    if found.difference:
        raise VerificationError(
            f"{model.name} gives another answer than {expected.reference}: {found.difference}",
            "its graph is right, so zoo misreads the files around it, which is worth a bug report; "
            "--no-verify imports it unchecked",
        )
    if found.obstacle:
        return structs.replace(proof, uncovered=found.obstacle)
    references = dict.fromkeys([*str(proof.reference).split(" and "), expected.reference])
    reference = " and ".join(references)
    return structs.replace(proof, reference=reference, covers="answers", items=found.alike)
