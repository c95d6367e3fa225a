"""Going on without a third party's plugin that fails where the user never asked for it.

Every importer is asked about every model, and every repair is run on it. An exception there is
caught on the spot. After a crash or a hang, the caller does the work again without that plugin.
"""

import json
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from zoo._contract.specs import Spec
from zoo._errors import ZooError
from zoo._events import Event, current_listener, emit, listening, warn
from zoo._host.declarations import KINDS, fault_of
from zoo._host.discovery import HANDED_DOWN, discover, to_hand_down
from zoo._host.worker import Worker, WorkerDied

_FATAL = "_ZOO_FATAL_PLUGINS"


class PassedOver(Exception):
    """The plugin failed, and the user has been told."""


def title_of(spec: Spec) -> str:
    return f"the {KINDS[type(spec)]} {spec.name}"


def tell_of_failure(title: str, cause: str) -> None:
    warn(f"{title} failed, and is passed over: {cause}")


@contextmanager
def uninvited(spec: Spec) -> Iterator[None]:
    """Raises `PassedOver` for a third party's bug in the block. A `ZooError` is no bug."""
    if discover().is_built_in(spec):
        yield
        return
    title = title_of(spec)
    if cause := json.loads(os.environ.get(_FATAL, "{}")).get(title):
        raise PassedOver(cause)
    _name_the_suspect(title)
    try:
        yield
    except ZooError:
        _name_the_suspect("")
        raise
    except (Exception, SystemExit) as error:
        _name_the_suspect("")
        tell_of_failure(title, fault_of(error))
        raise PassedOver(fault_of(error)) from error
    _name_the_suspect("")  # Not in a `finally`: any other exception is about to end the worker.


def _name_the_suspect(title: str) -> None:
    if _FATAL in os.environ:
        emit(Event("suspect", title))


class ForgivingWorker(Worker):
    """Tries again when it dies inside an `uninvited` block."""

    def __init__(self, timeout: float, environment: dict[str, str]) -> None:
        self._fatal: dict[str, str] = {}
        # Each new process of the worker starts with this dictionary as it then is.
        self._variables = environment | {HANDED_DOWN: to_hand_down(), _FATAL: "{}"}
        super().__init__(timeout, self._variables)

    def call(self, doing: str, function: str, /, *arguments: Any) -> Any:
        return self._forgiving(super().call, doing, function, *arguments)

    def hold(self, doing: str, factory: str, /, *arguments: Any) -> None:
        self._forgiving(super().hold, doing, factory, *arguments)

    def ask(self, doing: str, method: str, /, *arguments: Any) -> Any:
        return self._forgiving(super().ask, doing, method, *arguments)

    def _forgiving(self, request: Callable[..., Any], *arguments: Any) -> Any:
        suspect, outer = "", current_listener()

        def watch(event: Event) -> None:
            nonlocal suspect
            if event.kind == "suspect":
                suspect = event.text
            else:
                outer(event)

        while True:
            try:
                with listening(watch):
                    return request(*arguments)
            except WorkerDied as death:
                if not suspect or suspect in self._fatal:
                    raise
                tell_of_failure(suspect, death.cause)
                self._fatal[suspect], suspect = death.cause, ""
                self._variables[_FATAL] = json.dumps(self._fatal)
