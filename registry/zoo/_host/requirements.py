"""Whether the distributions that a spec `requires` are installed."""

import shlex
from collections.abc import Iterator
from importlib.metadata import Distribution, distributions
from itertools import islice

from zoo._contract.specs import Spec
from zoo._errors import Unavailable

# Builds that are installed in a distribution's place, under the same import name.
_OTHER_BUILDS = {"onnxruntime": ("gpu", "directml", "openvino", "qnn", "migraphx")}


def installed_as(name: str) -> Iterator[Distribution]:
    """The distribution of that name, then the other builds of it."""
    for one in (name, *(f"{name}-{build}" for build in _OTHER_BUILDS.get(name, ()))):
        yield from islice(distributions(name=one), 1)


def missing_requirements(spec: Spec) -> Unavailable | None:
    """The error to give, with the line that installs them, if distributions are missing."""
    missing = [text for text in spec.requires if not _is_met(text)]
    if not missing:
        return None
    return Unavailable(
        f"{spec.name} needs {' and '.join(missing)}", f"pip install {shlex.join(missing)}"
    )


def check_spelling(spec: Spec) -> None:
    """Raises for a requirement that pip would not take."""
    from packaging.requirements import Requirement

    for text in spec.requires:
        try:
            if (marker := Requirement(text).marker) is not None:
                marker.evaluate()
        except (ValueError, KeyError):
            raise ValueError(f"{spec.name} requires {text!r}, which pip cannot read") from None


def _is_met(text: str) -> bool:
    from packaging.requirements import Requirement

    try:
        requirement = Requirement(text)
        if requirement.marker is not None and not requirement.marker.evaluate():
            return True
        return any(
            requirement.specifier.contains(found.version, prereleases=True)
            for found in installed_as(requirement.name)
        )
    except (ValueError, TypeError, KeyError):  # An installed distribution has no sound version.
        return False
