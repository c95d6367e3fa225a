"""What a source's model card says about where the model comes from, and its licence."""

import re
from contextlib import suppress

import yaml

from zoo._base.errors import ZooError
from zoo._types.sources import Location, Snapshot

_CARD = "README.md"
_LARGEST = 2**20
_HUB_ID = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?")
_FRONT_MATTER = re.compile(r"\s*---\s*\n(.*?)\n---", re.DOTALL)
_FORMS = {
    "base_model": _HUB_ID,
    "license": re.compile(r"[\w.+-]+"),
    "license_name": re.compile(r"[\w.+-]+"),
    "license_link": re.compile(r"https://[^\s?@]+"),
}


def hub_id(location: Location) -> str | None:
    return location.source if location.remote and _HUB_ID.fullmatch(location.source) else None


def read_card(snapshot: Snapshot, own_id: str | None) -> dict[str, str]:
    """A card decides nothing about a build, so one that is missing or unreadable says nothing."""
    front = None
    if _CARD in snapshot.files and snapshot.files[_CARD].size <= _LARGEST:
        with suppress(ZooError, OSError, ValueError, RecursionError, yaml.YAMLError):
            found = _FRONT_MATTER.match(snapshot.fetch(_CARD).read_text(encoding="utf-8-sig"))
            front = yaml.load(found[1], yaml.BaseLoader) if found else None
    given = (front if isinstance(front, dict) else {}) | ({"base_model": own_id} if own_id else {})
    card = {}
    for key, form in _FORMS.items():
        value = given.get(key)
        value = value[0] if isinstance(value, list) and len(value) == 1 else value
        if isinstance(value, str) and form.fullmatch(value):
            card[key] = value
    return card
