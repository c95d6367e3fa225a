"""The sizes that a fix may pin. One that was made up never ends up in a model."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from zoo._store.cases import CaseInfo
from zoo._types.model import DimRange, Model
from zoo._verify.sizes import LENGTHS, USUAL, dim_roles, input_shapes, sizes_in

_USUAL_LENGTH = 128


@dataclass(frozen=True)
class SizesToPin:
    trial: dict[str, int]
    """A size for every dimension, with which to find those that have to be fixed."""
    certain: set[str]
    """Those whose size loses no input: a batch of 1, or the one size that is ever seen."""
    seen: dict[str, list[int]]
    """The sizes of the real inputs, in order."""

    def objection(self, pins: Mapping[str, int], *, answered: bool, harm: str | None) -> str | None:
        """`answered`: the task gave the same answers with these pins. `harm`: why it did not."""
        doubtful = [dim for dim in pins if dim not in self.certain]
        if harm is not None:
            return f"it runs with {', '.join(pins)} fixed, but then {harm}"
        if answered or not doubtful:
            return None
        flags = " ".join(f"--dim {dim}=SIZE" for dim in doubtful)
        ask = f"choose with `zoo export --for` and {flags}"
        if varying := next((dim for dim in doubtful if len(self.seen.get(dim, ())) > 1), None):
            least, most = self.seen[varying][0], self.seen[varying][-1]
            return f"it runs with {varying} fixed, but real inputs have {least} to {most}: {ask}"
        return (
            f"it runs with {', '.join(doubtful)} fixed, and a size that is made up would make it "
            f"useless: give real inputs with --data, or {ask}"
        )


def sizes_to_pin(model: Model, cases: Sequence[CaseInfo]) -> SizesToPin:
    """From the user's own inputs if there are any, and otherwise from the task's samples."""
    real = [case for case in cases if case.inputs_from == "data"]
    real = real or [case for case in cases if case.is_real]
    trial: dict[str, int] = {}
    certain, seen = set(), {}
    for graph in model.graphs:
        roles, own = dim_roles(graph), [case for case in cases if case.graph == graph.name]
        chosen = {}
        for dim, role in roles.items():
            seen[dim] = sorted({case.dims[dim] for case in real if dim in case.dims})
            every = [case.dims[dim] for case in own if dim in case.dims and not case.extreme]
            valid = graph.dims.get(dim, DimRange())
            is_one = set(every) == {1} and (len(every) >= len(USUAL) or bool(seen[dim]))
            if role == "batch" or is_one:
                chosen[dim] = max(1, valid.low)
                certain.add(dim)
            elif role in LENGTHS and model.task and (valid.high or seen[dim]):
                # The task pads its texts, and other texts will be longer than these.
                users = [c.dims[dim] for c in real if c.is_the_users and dim in c.dims]
                chosen[dim] = valid.nearest(max([_USUAL_LENGTH, *users]))
            elif seen[dim]:
                chosen[dim] = max(seen[dim])
                if len(seen[dim]) == 1:
                    certain.add(dim)
            elif every and role not in ("past", "total"):
                chosen[dim] = every[0]
        # A decoder's total follows from its past and its new tokens.
        chosen = {dim: size for dim, size in chosen.items() if roles[dim] != "total"}
        trial |= sizes_in(graph, input_shapes(graph, USUAL[0], chosen | trial))
    return SizesToPin(trial, certain, seen)
