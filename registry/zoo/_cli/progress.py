"""Showing work in progress on stderr: live lines in a terminal, and plain lines in a log."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import TYPE_CHECKING

import click

from zoo._base.events import Event, listening
from zoo._cli.terminal import plain, size, tell

if TYPE_CHECKING:
    from rich.progress import Progress, TaskID

_SECONDS_BETWEEN_LOG_LINES = 5


@contextmanager
def showing_progress() -> Iterator[Callable[[], AbstractContextManager[None]]]:
    """Gives a block in which to print while the work goes on."""
    display = _LiveLines() if sys.stderr.isatty() else _Log()

    @contextmanager
    def paused() -> Iterator[None]:
        display.clear()
        yield
        display.resume()

    def listen(event: Event) -> None:
        if event.kind == "text":  # The answer is about to be written where the live line is.
            display.clear()
        elif event.kind == "progress":
            display.show(event)
        elif event.kind == "finished":
            display.drop(event.job)
        else:
            with paused():
                tell(event.kind, event.text)

    try:
        with listening(listen):
            yield paused
    finally:
        display.clear()


def _amount(event: Event) -> str:
    if event.done is None:
        return ""
    if event.unit == "items":
        return f"{event.done:,}{f' of {event.total:,}' if event.total else ''} items"
    return f"{size(event.done)} of {size(event.total)}" if event.total else size(event.done)


class _Log:
    def __init__(self) -> None:
        self._steps: dict[int | None, tuple[str, float]] = {}

    def show(self, event: Event) -> None:
        now, (step, since) = time.monotonic(), self._steps.get(event.job, ("", 0.0))
        if event.text != step:
            whole = _amount(event._replace(done=event.total, total=None))
            click.echo(plain(event.text) + (f" ({whole})" if event.total else ""), err=True)
        elif event.done is not None and now - since > _SECONDS_BETWEEN_LOG_LINES:
            which = "" if event.job is None else f"{plain(step)}: "
            click.echo(f"  {which}{_amount(event)}", err=True)
        else:
            return
        self._steps[event.job] = event.text, now

    def drop(self, job: int | None) -> None:
        self._steps.pop(job, None)

    def clear(self) -> None:
        pass

    def resume(self) -> None:
        pass


class _LiveLines:
    """One for each job that is running."""

    def __init__(self) -> None:
        self._progress: Progress | None = None
        self._lines: dict[int | None, tuple[str, TaskID]] = {}

    def show(self, event: Event) -> None:
        progress = self._progress = self._progress or _new_progress()
        if event.job is not None:
            self.drop(None)
        step, line = self._lines.get(event.job, ("", None))
        if line is None or event.text != step:
            self.drop(event.job)
            line = progress.add_task(plain(event.text), total=event.total, amount=_amount(event))
            self._lines[event.job] = event.text, line
        progress.update(line, total=event.total, completed=event.done or 0, amount=_amount(event))
        progress.start()

    def drop(self, job: int | None) -> None:
        if self._progress is not None and job in self._lines:
            self._progress.remove_task(self._lines.pop(job)[1])

    def clear(self) -> None:
        if self._progress is not None and self._progress.live.is_started:
            # Stopping draws it once more, and starting again would erase as many lines.
            for line in self._progress.task_ids:
                self._progress.update(line, visible=False)
            self._progress.stop()
            self.drop(None)

    def resume(self) -> None:
        if self._progress is not None and self._lines:
            for line in self._progress.task_ids:
                self._progress.update(line, visible=True)
            self._progress.start()


def _new_progress() -> "Progress":
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

    return Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(bar_width=16),
        TextColumn("{task.fields[amount]}", markup=False),
        TimeElapsedColumn(),
        console=Console(stderr=True),
        transient=True,
        redirect_stdout=False,
    )
