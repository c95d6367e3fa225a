"""Answers many items side by side, so that their calls of a graph can run as batches.

A task is written for one item. Here each item has a greenlet, which stops where the task runs a
graph, and goes on once that call's batch has run. So every task has batches, whoever wrote it.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from contextvars import copy_context
from typing import TYPE_CHECKING, Any

from greenlet import getcurrent, greenlet

from zoo._types.tasks import Run

if TYPE_CHECKING:
    from zoo._runtime.batches import Batcher

_MOST_WAITING_BYTES = 8 << 20


class _Answering(greenlet):
    """One item's work."""


def joinable(run: Run) -> Run:
    """Inside `in_lockstep` it waits for a batch. Anywhere else it is `run`."""

    def wait_or_run(graph: str, inputs: Mapping[str, Any]) -> Mapping[str, Any]:
        if isinstance(current := getcurrent(), _Answering) and current.parent is not None:
            outputs: Mapping[str, Any] = current.parent.switch(run, graph, inputs)
            return outputs
        return run(graph, inputs)

    return wait_or_run


def in_lockstep(
    works: Iterable[Callable[[], None]],
    batchers: Mapping[str, "Batcher"],
    batch_size: int | None,
    most_open: int | None,
    on_step: Callable[[], None],
) -> None:
    """Does every work. They start in waves, as many as `most_open` and their inputs allow."""
    from zoo._runtime.batches import Call

    waiting: dict[Call, _Answering] = {}

    def go_on(work: _Answering, resume: Callable[..., Any], *arguments: object) -> int:
        """Gives the bytes with which it now waits."""
        stop = resume(*arguments)
        if work.dead:
            return 0
        waiting[call := Call(*stop)] = work
        return sum(getattr(value, "nbytes", 0) for value in call.inputs.values())

    def finish_wave() -> None:
        while waiting:
            by_graph: dict[str, list[Call]] = defaultdict(list)
            for call in waiting:
                by_graph[call.graph].append(call)
            for graph, calls in by_graph.items():
                # With no other item under way, its cache needs no copy, and can grow in place.
                batcher = batchers.get(graph) if len(waiting) > 1 else None
                due = batcher.due(calls) if batcher else calls
                alone = ((call, call.alone()) for call in due)
                for call, outputs in batcher.outputs(due, batch_size) if batcher else alone:
                    work = waiting.pop(call)
                    go_on(
                        work, work.throw if isinstance(outputs, Exception) else work.switch, outputs
                    )
                    on_step()
        for batcher in batchers.values():
            batcher.release()

    try:
        held = 0
        for function in works:
            work = _Answering(function)
            work.gr_context = copy_context()
            held += go_on(work, work.switch)
            is_heavy = held > _MOST_WAITING_BYTES and len(waiting) % (batch_size or 1) == 0
            is_alone = any(batcher.is_in_vain for batcher in batchers.values())
            if is_alone or len(waiting) == most_open or (is_heavy and not most_open):
                finish_wave()
                held = 0
        finish_wave()
    finally:
        for work in list(waiting.values()):  # Their `finally` blocks run.
            work.throw()
