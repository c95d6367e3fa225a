"""What every kind of check shares. Runs in a worker."""

import os
import pkgutil
import traceback
from collections.abc import Iterator
from contextlib import chdir, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Generic, Literal

from zoo._base.errors import Unavailable, ZooError
from zoo._base.events import collected_notes
from zoo._base.hashes import file_hash
from zoo._plugins.choice import Choice, choose
from zoo._plugins.declarations import missing_requirements
from zoo._plugins.discovery import S, discover
from zoo._types.model import Model

Sample = str | Path | Model | None


class Fault(BaseException):
    """The plugin broke the rule. It is no `Exception`, since those are a plugin's own."""


class Inapplicable(BaseException):
    """The rule cannot be tried on this plugin."""


@dataclass(frozen=True)
class Outcome:
    status: Literal["passed", "failed", "skipped"]
    detail: str = ""


class Checks(Generic[S]):
    """Each public method of a subclass is a check, and its docstring is the rule."""

    _kind: ClassVar[type[Any]]

    def __init__(self, choice: Choice[S], sample: Sample, folder: Path) -> None:
        self._choice, self._folder = choice, folder
        self._given = None if isinstance(sample, Model) else sample
        self._given_model = sample if isinstance(sample, Model) else None
        self._count = 0

    @classmethod
    def names(cls) -> list[str]:
        return [name for name in vars(cls) if not name.startswith("_")]

    @property
    def _sample(self) -> str | Path:
        if self._given is None:
            raise Fault("this check needs a `sample`: set it in the class, or make it a fixture")
        return self._given

    def _new_folder(self) -> Path:
        """With a space and an accent, as users' folders have."""
        self._count += 1
        folder = self._folder / f"modèle {self._count}"
        folder.mkdir()
        return folder


def perform(
    checks: type[Checks[Any]], check: str, name: str, sample: Sample, folder: Path
) -> Outcome:
    os.environ["ZOO_HOME"] = str(folder / "store")
    try:
        with chdir(folder), collected_notes():
            getattr(checks(_usable(checks._kind, name), sample, folder), check)()
    except Fault as fault:
        return Outcome("failed", str(fault))
    except (Inapplicable, Unavailable) as reason:
        return Outcome("skipped", str(reason))
    except ZooError as error:
        return Outcome("failed", f"{error.message} ({error.hint})" if error.hint else error.message)
    except BaseException:
        return Outcome("failed", f"it raised an error:\n{traceback.format_exc()}")
    return Outcome("passed")


def _usable(kind: type[S], name: str) -> Choice[S]:
    """A missing runtime skips the checks. A plugin that does not load must not."""
    if discover().get(kind, name.partition(":")[0]) is None:
        plugins = discover().loaded
        faults = [f"{plugin.name}: {plugin.error}" for plugin in plugins if plugin.error]
        faults += [f"{p.name}: ZOO_DISABLE_PLUGINS names it" for p in plugins if p.disabled]
        names = ", ".join(spec.name for spec in discover().specs(kind))
        raise Fault(
            "it is not registered: install the package (`pip install -e .`) with an entry point "
            f"in the group `zoo`, or set `name` to one of {names}"
            + "".join(f"\n  the plugin {fault}" for fault in faults)
        )
    choice = choose(kind, name)
    if missing := missing_requirements(choice.spec):
        raise Inapplicable(f"{missing.message} ({missing.hint})")
    pkgutil.resolve_name(choice.spec.target)
    return choice


def require(condition: object, fault: str) -> None:
    if not condition:
        raise Fault(fault)


@contextmanager
def only_zoo_errors(situation: str) -> Iterator[None]:
    """The block may succeed, or refuse with a `ZooError` that says something."""
    try:
        yield
    except ZooError as error:
        require(error.message, f"{situation}, its ZooError has no message")
    except Exception as error:
        raise Fault(
            f"{situation}, it raised {type(error).__name__} in place of a ZooError:\n"
            f"{traceback.format_exc()}"
        ) from error


def contents(folder: Path) -> dict[Path, str]:
    return {path: file_hash(path) for path in folder.rglob("*") if path.is_file()}


def require_untouched(before: dict[Path, str], after: dict[Path, str]) -> None:
    for path, _ in sorted(before.items() ^ after.items()):
        raise Fault(f"it {'changed' if path in before else 'wrote'} {path}")
