"""Which backends there are at each place where work is done, and the columns that they make."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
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
from zoo._runtime.availability import all_backends, unavailable_error
from zoo._types.results import BackendInfo
from zoo._types.specs import BackendSpec


@dataclass(frozen=True)
class _Offer:
    """A backend that one place has."""

    backend: InstalledBackend
    stamp: str


_Offers = dict[str, _Offer | UsageError]
"""By the text that asked for the backend."""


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

    def add(self, place: str, offer: _Offer) -> None:
        self.stamps[place] = offer.stamp  # First, since a task may start once the place is known.
        self.installed[place] = offer.backend


def report_columns(
    team: Team, backends: Sequence[str] | None, extra: Sequence[str] = (), *, cached: bool = True
) -> list[Column]:
    """Without `backends`, all that are installed anywhere, and those of `extra` that are."""
    places, ask = team.places, partial(_ask, backends, extra, cached)
    answers = team.run([Task(place, ask, [place]) for place in places])
    offers = {}
    for place, answer in zip(places, answers, strict=True):
        if not isinstance(answer, ZooError):
            offers[place] = answer
        elif place not in team.lost or len(team.lost) == len(places):
            raise answer
    alike: dict[str, dict[str, _Offer]] = {}
    for text in dict.fromkeys(backends or [text for found in offers.values() for text in found]):
        errors = []
        for place, found in offers.items():
            if isinstance(offer := found.get(text), _Offer):
                alike.setdefault(offer.backend.id, {})[place] = offer
            elif offer is not None:
                errors.append(offer)
        if backends is not None and len(errors) == len(offers):
            raise errors[0]
    columns = [column for backend, each in alike.items() for column in _columns_of(backend, each)]
    team.greet_others(places, partial(_admit, columns, ask))
    return columns


def missing_backends(columns: Sequence[Column], named: Sequence[str] | None) -> list[str]:
    """A report that was asked for a backend, and could not try it, has checked nothing."""
    return [
        unavailable_error(info.id, info.detail, info.hint).with_hint()
        for info in (column.info for column in columns)
        if named and not info.available
    ]


def column_groups(columns: Sequence[Column], *, singly: bool) -> list[list[Column]]:
    """The columns that one task takes together: those that the same places can fill."""
    groups: dict[object, list[Column]] = {}
    for column in columns:
        alone = column.info.id if singly and column.info.available else None
        groups.setdefault((frozenset(column.installed), alone), []).append(column)
    return list(groups.values()) or [[]]


def places_of(group: Sequence[Column]) -> Collection[str] | None:
    """It grows as workers join."""
    return group[0].installed if group else None


def _columns_of(backend: str, offers: Mapping[str, _Offer]) -> list[Column]:
    """One for each version and device. A backend is unavailable only if it is so everywhere."""
    working = {place: offer for place, offer in offers.items() if offer.backend.info.available}
    first = next(iter(offers.values())).backend.info
    columns: dict[Runtime, Column] = {}
    for place, offer in (working or offers).items():
        info = offer.backend.info if working else first
        columns.setdefault(runtime_of(info), Column(info, backend)).add(place, offer)
    ids = telling_ids(columns) if len(columns) > 1 else dict.fromkeys(columns, backend)
    return [
        replace(columns[runtime], info=structs.replace(columns[runtime].info, id=ids[runtime]))
        for runtime in sorted(columns, key=lambda each: (natural_order(each.version), each.device))
    ]


def _admit(columns: Sequence[Column], ask: Callable[[Station], _Offers], station: Station) -> None:
    """A worker that joins late helps with each group of which it has every runtime."""
    offered = {
        (runtime_of(offer.backend.info), offer.backend.info.available): offer
        for offer in ask(station).values()
        if isinstance(offer, _Offer)
    }
    for group in column_groups(columns, singly=False):
        infos = (next(iter(column.installed.values())).info for column in group)
        wanted = [(runtime_of(info), info.available) for info in infos]
        if all(key in offered for key in wanted):
            # The first comes last, since tasks go by its places.
            for column, key in reversed(list(zip(group, wanted, strict=True))):
                column.add(station.place, offered[key])


def _ask(
    backends: Sequence[str] | None, extra: Sequence[str], cached: bool, station: Station
) -> _Offers:
    if station.place:
        progress(f"asking {station.place} for its backends")
    return station.call(_offers, backends, extra, cached)


def _offers(
    station: Station, backends: Sequence[str] | None, extra: Sequence[str], cached: bool
) -> _Offers:
    """Runs at the station's place."""
    cache, plugins = ResultCache(station.workspace.store), value_hash(discover().loaded)
    texts = [*map(str, all_backends()), *extra] if backends is None else backends
    offers: _Offers = {}
    for text in dict.fromkeys(texts):
        try:
            choice = choose(BackendSpec, text)
        except UsageError as error:
            offers[text] = error
        else:
            backend = installed_backend(station.worker, cache, choice, cached=cached)
            offers[text] = _Offer(backend, value_hash([plugins, backend.key]))
    return offers
