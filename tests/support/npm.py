"""The npm packages that `make test` installs."""

import os

import pytest

from zoo.plugin import Unavailable
from zoo_plugins.npm import find_package


def require_npm(name):
    """The package. Without it the test is skipped, unless ZOO_TEST_NPM demands it."""
    try:
        return find_package(name)
    except Unavailable as error:
        if os.environ.get("ZOO_TEST_NPM"):
            raise
        pytest.skip(str(error), allow_module_level=True)
