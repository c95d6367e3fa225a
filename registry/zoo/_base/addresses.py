"""Addresses without their secrets: the user info, the query and a path's `;parameters`.

No name tells a secret from a value that chooses the file, so a digest stands in for them all.
"""

import re
from typing import NamedTuple

from zoo._base.hashes import value_hash

# As a path, an address has lost a slash. C:/ is a drive.
_SCHEME = r"[A-Za-z](?:[A-Za-z0-9+.-]{1,30}:/+|://+)"
_ADDRESS = (
    # A scheme may wrap another. One without slashes counts only if a query follows.
    rf"(?s)((?:[\w+.-]+:(?::|//)){{0,3}}{_SCHEME}|[A-Za-z][\w+.-]+:(?=[^?#]*\?[\w.%-]+[=-]))"
    # What follows a colon and is no port is a password, whatever characters it holds.
    r"([^/?#]*@|(?!\[)[^/?#:]*:(?!\d*(?:[/?#]|$))[^@]*@)?"
    r"([^?#]*)(\?[^#]*)?(.*)"
)
_STAND_IN = r"hidden-[0-9a-f]{16}"

_IN_PROSE = (
    rf"(?<=(?P<quote>['\"]))(?P<quoted>{_SCHEME}[^\n]*?)(?=(?P=quote)(?:[\s,.:;)\]}}]|$))"
    rf"|(?P<bare>{_SCHEME}\S*[^\s'\"`,.:;?)\]>])"
    # What libraries quote of a request, and addresses that were typed without their scheme.
    rf"|(?<=[\w/])(?!\?{_STAND_IN})(?P<query>(?:\?\w|[?;][\w.%-]+=)\S*[^\s'\"`,.:;)\]>])"
    r"|(?<![^\s'\"`(/])[\w.%-]+:[^\s/]+@(?=[\w.-]+:\d|[\w.-]+\.[A-Za-z]+/|\d+(?:\.\d+){3})"
)

_unbounded: dict[str, str] = {}
"""The addresses whose end prose does not show, as when they hold a space."""


class _Parts(NamedTuple):
    scheme: str
    user_info: str
    place: str
    """The host and the path."""
    query: str
    fragment: str

    @property
    def bare_place(self) -> str:
        return re.sub(";[^/]*", "", self.place)


def is_address(text: str) -> bool:
    return "://" in text and _parts(text) is not None


def masked(source: str) -> str:
    """As it is stored and shown. Two queries stay two sources; a path or an id stays as it is."""
    if (parts := _parts(source)) is None:
        return source
    # On the web a user only grants access. In abfs://container@account it is part of the place.
    user = parts.user_info.partition(":")[0]
    if not user or parts.scheme.lower().startswith(("http:", "https:")):
        user = ""
    elif not re.fullmatch(_STAND_IN, user):
        user = _stand_in(user)
    query = parts.query
    if parts.place != parts.bare_place or (query and not re.fullmatch(_STAND_IN, query)):
        query = _stand_in(f"{parts.place.partition('/')[2]}?{query}")
    return (
        f"{parts.scheme}{user and f'{user}@'}{parts.bare_place}{query and f'?{query}'}"
        f"{parts.fragment}"
    )


def is_masked(source: str) -> bool:
    """Whether a digest stands where the address had more."""
    parts = _parts(source)
    return bool(parts and any(re.fullmatch(_STAND_IN, p) for p in (parts.user_info, parts.query)))


def without_credentials(source: str) -> str:
    """For an address whose query chooses nothing."""
    parts = _parts(source)
    return source if parts is None else f"{parts.scheme}{parts.bare_place}{parts.fragment}"


def spelling_hash(source: str) -> str:
    """A password is left out, since a short one could be guessed from its hash."""
    return value_hash(re.sub(r"(?<=://)(?<!hf://)[^/?#]*@", "", source))


def scrubbed(text: str) -> str:
    """Prose with every address in it masked."""
    if not ("?" in text or "@" in text or ";" in text):
        return text
    for address in sorted(_unbounded, key=len, reverse=True):
        text = text.replace(address, _unbounded[address])
    return re.sub(_IN_PROSE, _masked_match, text)


def watch_for(text: str) -> None:
    """Have `scrubbed` know this text whole, if it is an address."""
    if is_address(text) and scrubbed(f"{text} ") != f"{(shown := masked(text))} ":
        import shlex

        for spelling in (text, shlex.quote(text)[1:-1], repr(text)[1:-1], text.replace("//", "/")):
            _unbounded[spelling] = shown


def without_secrets_of(address: str, text: str) -> str:
    """For what a source says, which may quote a secret apart from its address."""
    from urllib.parse import unquote, unquote_plus

    if (parts := _parts(address)) is None or is_masked(address):
        return scrubbed(text)
    fields = re.split("[&;]", parts.query) + re.findall(";([^/;]*)", parts.place)
    values = [field.partition("=")[2] if "=" in field else field for field in fields]
    values += parts.user_info.split(":", 1)
    shown = masked(address)
    secrets = {read(value) for value in values for read in (str, unquote, unquote_plus)}
    text = scrubbed(text)
    for secret in sorted(secrets, key=len, reverse=True):
        # The 1 of `?v=1` is in too many sentences, and hides nothing.
        if len(secret) > 3 and secret not in shown:
            text = re.sub(rf"(?<![^\W_]){re.escape(secret)}(?![^\W_])", "***", text)
    return text


def _parts(text: str) -> _Parts | None:
    if ":" not in text or (found := re.fullmatch(_ADDRESS, text)) is None:
        return None
    scheme, user_info, place, query, fragment = found.groups("")
    if scheme.lower() == "hf://" and ":" not in user_info:  # In hf://gpt2@v2, v2 is a revision.
        user_info, place = "", user_info + place
    return _Parts(scheme, user_info[:-1], place, query[1:], fragment)


def _stand_in(secret: str) -> str:
    return f"hidden-{value_hash(ascii(secret))[:16]}"


def _masked_match(found: re.Match[str]) -> str:
    if found["quoted"]:
        # The quotes may hold a whole sentence, with further addresses.
        first, *others = re.split(rf"(?<=\s)(?={_SCHEME})", found["quoted"], maxsplit=1)
        return masked(first) + "".join(map(scrubbed, others))
    if found["bare"]:
        return masked(found["bare"])
    return f"{found['query'][0]}***" if found["query"] else ""
