"""Running the model at a few sizes, to learn which inputs it takes and which sizes are free."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from zoo.plugin import ZooError
from zoo_importers.transformers.calls import Call
from zoo_importers.transformers.patches import plain_call
from zoo_importers.transformers.signature import Signature
from zoo_importers.transformers.subject import Subject

Shape = tuple[int | str | None, ...]

# How much each dimension grows in the second run: far enough to change what is strided.
_GROWTH = (
    {"batch": 1},
    {"sequence": 8, "past_sequence": 3, "encoder_sequence": 7},
    {"height": 32, "width": 64},
    {"samples": 3001, "frames": 64},
)


@dataclass(frozen=True)
class Probed:
    signature: Signature
    """With a number in place of each dimension that the model takes at one size only."""
    outputs: Mapping[str, Shape]


@dataclass(frozen=True)
class _Run:
    sizes: Mapping[str, int]
    shapes: Mapping[str, tuple[int, ...]]


def probe(subject: Subject, call: Call, candidates: Iterable[Signature]) -> Probed:
    """The first candidate that the model runs. If there is none, the first failure is raised."""
    failures = []
    for candidate in candidates:
        # A classifier without a padding id takes one row at a time.
        for signature in (candidate, candidate.fixing({"batch": 1})):
            try:
                first = _run(subject, call, signature, {})
            except Exception as error:
                failures.append(error)
            else:
                return _varied(subject, call, signature, first)
    raise next(iter(failures), None) or ZooError(
        f"{subject.name} takes no tokens, pictures or sound in a form that zoo knows",
        "export it with torch.export or torch.jit.trace, and import that file",
    )


def _run(subject: Subject, call: Call, signature: Signature, changes: Mapping[str, int]) -> _Run:
    outputs = plain_call(subject, call, signature.example(**changes))
    shapes = {name: tuple(tensor.shape) for name, tensor in outputs.items()}
    return _Run(signature.sizes_with(changes), shapes)


def _varied(subject: Subject, call: Call, signature: Signature, first: _Run) -> Probed:
    runs = [first]

    def takes(changes: Mapping[str, int]) -> bool:
        try:
            runs.append(_run(subject, call, signature, changes))
        except Exception:
            return False
        return True

    sizes = signature.sizes
    groups = [{d: sizes[d] + step for d, step in group.items() if d in sizes} for group in _GROWTH]
    groups = [group for group in groups if group]
    fixed: dict[str, int] = {}
    # Fewer rows are quicker, and tell the batch from the other axes just as well.
    at_once = {dim: 1 if dim == "batch" else n for group in groups for dim, n in group.items()}
    if not takes(at_once):
        for group in groups:
            shorter = {dim: sizes[dim] - 1 for dim in group if "sequence" in dim}
            if not (takes(group) or (shorter and takes(shorter))):
                fixed |= {dim: sizes[dim] for dim in group}
    outputs = {
        name: tuple(_dimension(runs, name, axis) for axis in range(len(shape)))
        for name, shape in first.shapes.items()
    }
    return Probed(signature.fixing(fixed), outputs)


def _dimension(runs: Sequence[_Run], output: str, axis: int) -> int | str | None:
    seen = [run.shapes[output][axis] for run in runs]
    if len(set(seen)) == 1:
        return seen[0]
    return next((d for d in runs[0].sizes if seen == [run.sizes[d] for run in runs]), None)
