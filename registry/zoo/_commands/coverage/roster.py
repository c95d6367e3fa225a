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
from zoo._probes.cache import Column, ResultCache, column_for
from zoo._report.identities import Runtime, natural_order, runtime_of, telling_ids
from zoo._runtime.availability import all_backends
from zoo._types.results import BackendInfo
from zoo._types.specs import BackendSpec


@dataclass(frozen=True)
class Post:
    """One column of the report, and the places that can fill it."""

    info: BackendInfo
    backend: str
    """As `--backend` takes it. The id may add a version or device."""
    columns: dict[str, Column] = field(default_factory=dict)
    """By place."""
    stamps: dict[str, str] = field(default_factory=dict)
    """By place, all that a result from there depends on."""

    @property
    def is_cached(self) -> bool:
        return all(column.is_cached for column in self.columns.values())


def roster(
    team: Team, backends: Sequence[str] | None, extra: Sequence[str] = (), *, cached: bool = True
) -> list[Post]:
    """Without `backends`, all that are installed anywhere, and those of `extra` that are."""
    places = team.places
    answers = team.run([Task(p, partial(_ask, backends, extra, cached), [p]) for p in places])
    offers = {}
    for place, answer in zip(places, answers, strict=True):
        if not isinstance(answer, ZooError):
            offers[place] = answer
        elif place not in team.lost or len(team.lost) == len(places):
            raise answer
    alike: dict[str, list[tuple[str, Column, str]]] = {}
    for text in dict.fromkeys(backends or [t for found, _ in offers.values() for t in found]):
        errors = []
        for place, (found, plugins) in offers.items():
            if isinstance(column := found.get(text), Column):
                alike.setdefault(column.id, []).append((place, column, plugins))
            elif column is not None:
                errors.append(column)
        if backends is not None and len(errors) == len(offers):
            raise errors[0]
    posts = [post for backend, group in alike.items() for post in _posts(backend, group)]
    team.greet_others(places, partial(_admit, posts, backends, extra, cached))
    return posts


def missing_backends(posts: Sequence[Post], named: Sequence[str] | None) -> list[str]:
    """A report that was asked for a backend, and could not try it, has checked nothing."""
    return [
        f"{info.id} is unavailable: {info.detail}" + (f"; {info.hint}" if info.hint else "")
        for info in (post.info for post in posts)
        if named and not info.available
    ]


def shares(posts: Sequence[Post], *, singly: bool) -> list[list[Post]]:
    """The columns that one task takes together: those that the same places can fill."""
    groups: dict[object, list[Post]] = {}
    for post in posts:
        alone = post.info.id if singly and post.info.available else None
        groups.setdefault((frozenset(post.columns), alone), []).append(post)
    return list(groups.values()) or [[]]


def places_of(share: Sequence[Post]) -> Collection[str] | None:
    """It grows as workers join."""
    return share[0].columns if share else None


def _admit(
    posts: Sequence[Post],
    backends: Sequence[str] | None,
    extra: Sequence[str],
    cached: bool,
    station: Station,
) -> None:
    """A worker that joins late helps with each share of which it has every runtime."""
    found, plugins = _ask(backends, extra, cached, station)
    offered = {
        (runtime_of(column.info), column.info.available): column
        for column in found.values()
        if isinstance(column, Column)
    }
    for share in shares(posts, singly=False):
        wanted = [next(iter(post.columns.values())).info for post in share]
        columns = [offered.get((runtime_of(info), info.available)) for info in wanted]
        # The first comes last, since tasks go by its places.
        for post, column in reversed(list(zip(share, columns, strict=True))):
            if column is not None and all(columns):
                post.stamps[station.place] = value_hash([plugins, column.key])
                post.columns[station.place] = column


def _posts(backend: str, group: Sequence[tuple[str, Column, str]]) -> list[Post]:
    """A backend is unavailable only if it is so everywhere."""
    working = [each for each in group if each[1].info.available]
    runtimes: dict[Runtime, Post] = {}
    for place, column, plugins in working or group:
        runtime = runtime_of(column.info if working else group[0][1].info)
        post = runtimes.setdefault(runtime, Post(column.info, backend))
        post.columns[place], post.stamps[place] = column, value_hash([plugins, column.key])
    ids = telling_ids(runtimes) if len(runtimes) > 1 else dict.fromkeys(runtimes, backend)
    return [
        Post(structs.replace(post.info, id=ids[runtime]), backend, post.columns, post.stamps)
        for runtime, post in sorted(
            runtimes.items(), key=lambda each: (natural_order(each[0].version), each[0].device)
        )
    ]


_Offer = tuple[dict[str, Column | UsageError], str]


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
    found: dict[str, Column | UsageError] = {}
    for text in dict.fromkeys(texts):
        try:
            choice = choose(BackendSpec, text)
        except UsageError as error:
            found[text] = error
        else:
            found[text] = column_for(station.worker, cache, choice, cached=cached)
    return found, value_hash(discover().loaded)
