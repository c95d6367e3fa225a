"""A source's spelling without its secrets."""

import re

from zoo._hashing import value_hash

# In `hf://gpt2@v2` the @ starts a revision.
_USER_INFO = re.compile(r"(?<=://)(?<!hf://)[^/?#]*@")


def spelling_hash(source: str) -> str:
    """A password is left out, since a short one could be guessed from its hash."""
    return value_hash(_USER_INFO.sub("", source))


def without_credentials(source: str) -> str:
    """A web address without its user, password and query. Other sources have none."""
    return re.sub(r"\?[^#]*", "", _USER_INFO.sub("", source)) if "://" in source else source
