"""Which backends there are at each place where work is done, and the columns that they make."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from functools import partial

from msgspec import structs

from zoo._base.errors import UsageError, ZooError
from zoo._base.events import progress
from zoo._base.hashes import value_hash
from zoo._jobs.station import Station
from zoo._jobs.team import Task, Team
from zoo._plugins.choice import choose
from zoo._plugins.discovery import discover
from zoo._probes.cache import InstalledBackend, ResultCache, installed_backend
from zoo._report.identities import Runtime, natural_order, runtime_of, telling_ids
from zoo._runtime.availability import all_backends
from zoo._types.results import BackendInfo
from zoo._types.specs import BackendSpec


@dataclass(frozen=True)
class Column:
    """One column of the report, and the places that can fill it."""

    info: BackendInfo
    backend: str
    """As `--backend` takes it. The id may add a version or device."""
    installed: dict[str, InstalledBackend] = field(default_factory=dict)
    """By place: this machine, or a worker of a cluster."""
    stamps: dict[str, str] = field(default_factory=dict)
    """By place, all that a result from there depends on."""

    @property
    def is_cached(self) -> bool:
        return all(installed.is_cached for installed in self.installed.values())


def report_columns(
    team: Team, backends: Sequence[str] | None, extra: Sequence[str] = (), *, cached: bool = True
) -> list[Column]:
    """Without `backends`, all that are installed anywhere, and those of `extra` that are."""
    places = team.places
    answers = team.run([Task(p, partial(_ask, backends, extra, cached), [p]) for p in places])
    offers = {}
    for place, answer in zip(places, answers, strict=True):
        if not isinstance(answer, ZooError):
            offers[place] = answer
        elif place not in team.lost or len(team.lost) == len(places):
            raise answer
    alike: dict[str, list[tuple[str, InstalledBackend, str]]] = {}
    for text in dict.fromkeys(backends or [t for found, _ in offers.values() for t in found]):
        errors = []
        for place, (found, plugins) in offers.items():
            if isinstance(installed := found.get(text), InstalledBackend):
                alike.setdefault(installed.id, []).append((place, installed, plugins))
            elif installed is not None:
                errors.append(installed)
        if backends is not None and len(errors) == len(offers):
            raise errors[0]
    columns = [column for backend, group in alike.items() for column in _columns_of(backend, group)]
    team.greet_others(places, partial(_admit, columns, backends, extra, cached))
    return columns


def missing_backends(columns: Sequence[Column], named: Sequence[str] | None) -> list[str]:
    """A report that was asked for a backend, and could not try it, has checked nothing."""
    return [
        f"{info.id} is unavailable: {info.detail}" + (f"; {info.hint}" if info.hint else "")
        for info in (column.info for column in columns)
        if named and not info.available
    ]


def column_groups(columns: Sequence[Column], *, singly: bool) -> list[list[Column]]:
    """The theirs that one task takes together: those that the same places can fill."""
    groups: dict[object, list[Column]] = {}
    for column in columns:
        alone = column.info.id if singly and column.info.available else None
        groups.setdefault((frozenset(column.installed), alone), []).append(column)
    return list(groups.values()) or [[]]


def places_of(group: Sequence[Column]) -> Collection[str] | None:
    """It grows as workers join."""
    return group[0].installed if group else None


def _admit(
    columns: Sequence[Column],
    backends: Sequence[str] | None,
    extra: Sequence[str],
    cached: bool,
    station: Station,
) -> None:
    """A worker that joins late helps with each group of which it has every runtime."""
    found, plugins = _ask(backends, extra, cached, station)
    offered = {
        (runtime_of(installed.info), installed.info.available): installed
        for installed in found.values()
        if isinstance(installed, InstalledBackend)
    }
    for group in column_groups(columns, singly=False):
        wanted = [next(iter(column.installed.values())).info for column in group]
        theirs = [offered.get((runtime_of(info), info.available)) for info in wanted]
        # The first comes last, since tasks go by its places.
        for column, installed in reversed(list(zip(group, theirs, strict=True))):
            if installed is not None and all(theirs):
                column.stamps[station.place] = value_hash([plugins, installed.key])
                column.installed[station.place] = installed


def _columns_of(backend: str, alike: Sequence[tuple[str, InstalledBackend, str]]) -> list[Column]:
    """A backend is unavailable only if it is so everywhere."""
    working = [each for each in alike if each[1].info.available]
    runtimes: dict[Runtime, Column] = {}
    for place, installed, plugins in working or alike:
        runtime = runtime_of(installed.info if working else alike[0][1].info)
        column = runtimes.setdefault(runtime, Column(installed.info, backend))
        column.installed[place], column.stamps[place] = (
            installed,
            value_hash([plugins, installed.key]),
        )
    ids = telling_ids(runtimes) if len(runtimes) > 1 else dict.fromkeys(runtimes, backend)
    return [
        Column(
            structs.replace(column.info, id=ids[runtime]), backend, column.installed, column.stamps
        )
        for runtime, column in sorted(
            runtimes.items(), key=lambda each: (natural_order(each[0].version), each[0].device)
        )
    ]


_Offer = tuple[dict[str, InstalledBackend | UsageError], str]


def _ask(
    backends: Sequence[str] | None, extra: Sequence[str], cached: bool, station: Station
) -> _Offer:
    if station.place:
        progress(f"asking {station.place} for its backends")
    return station.call(_offer, backends, extra, cached)


def _offer(
    station: Station, backends: Sequence[str] | None, extra: Sequence[str], cached: bool
) -> _Offer:
    """Each backend by the text that asked for it, and a hash of the plugins there."""
    cache = ResultCache(station.workspace.store)
    texts = [*map(str, all_backends()), *extra] if backends is None else backends
    found: dict[str, InstalledBackend | UsageError] = {}
    for text in dict.fromkeys(texts):
        try:
            choice = choose(BackendSpec, text)
        except UsageError as error:
            found[text] = error
        else:
            found[text] = installed_backend(station.worker, cache, choice, cached=cached)
    return found, value_hash(discover().loaded)
