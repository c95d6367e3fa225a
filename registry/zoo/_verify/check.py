"""Having a worker make cases, and run them on a backend. It imports neither numpy nor onnx."""

from collections.abc import Sequence
from pathlib import Path

from msgspec import Struct

from zoo._base.errors import Trouble, Unavailable, ZooError
from zoo._plugins.choice import Choice
from zoo._runtime.availability import describe_backend
from zoo._store.cases import CaseInfo
from zoo._types.model import Accuracy, GraphInfo
from zoo._types.results import Status
from zoo._types.specs import BackendSpec
from zoo._worker.worker import Worker, WorkerDied


class Outcome(Struct, frozen=True, kw_only=True):
    """How a backend fared on some cases."""

    status: Status
    backend: str
    """Its name, and its version once it has started."""
    detail: str | None = None
    hint: str | None = None
    max_error: float | None = None
    excess: float = 0.0
    """For a mismatch, how many times what is allowed the error is."""
    loaded: bool = False
    """The backend took the graph, so a refusal is of one case's inputs."""
    case: CaseInfo | None = None
    """The case that went wrong."""
    elsewhere: tuple[tuple[str, str, str], ...] = ()
    """The graph, name and device of each node that ran on another device."""
    precision: str | None = None
    """The backend's, where it computes float32 graphs more coarsely."""
    accuracy: Accuracy | None = None
    """The figures, where the cases were judged by them."""
    errors: dict[str, float] = {}
    """With the figures, each output's relative error."""
    trouble: Trouble | None = None

    @property
    def matched(self) -> bool:
        return self.status in ("ok", "fallback")

    def as_error(self) -> ZooError:
        """For a caller that needed the cases to run."""
        kind = Unavailable if self.status == "unavailable" else ZooError
        message = f"{self.backend} gave no result ({self.status}): {self.detail}"
        return kind(message, self.hint, trouble=self.trouble)


def check(
    worker: Worker,
    backend: Choice[BackendSpec],
    graphs: Sequence[GraphInfo],
    folder: Path,
    cases: Sequence[CaseInfo],
    *,
    complete: bool = False,
) -> Outcome:
    """With `complete`, cases that have only samples get the outputs that matched them."""
    from zoo._verify.judge import judge_backend

    try:
        doing = f"running the model on {backend}"
        outcome = worker.call(doing, judge_backend, backend, graphs, folder, cases, complete)
    except Unavailable as error:
        return Outcome(
            status="unavailable", backend=str(backend), detail=error.message, hint=error.hint
        )
    except WorkerDied as death:
        outcome = Outcome(
            status=death.status, backend=str(backend), detail=death.cause, trouble=death.trouble
        )
    if outcome.status in ("unsupported", "crashed", "timeout"):
        if not (info := describe_backend(worker, backend)).available:
            # After some errors, such as CUDA's illegal address, the whole process is of no use.
            worker.close()
            info = describe_backend(worker, backend)
        if not info.available:
            return Outcome(
                status="unavailable",
                backend=info.id,
                detail=info.detail,
                hint=info.hint,
                trouble=outcome.trouble,
            )
    return outcome
