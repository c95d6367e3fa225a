"""Whether the distributions that a spec `requires` are installed."""

import shlex
from importlib.metadata import PackageNotFoundError, version

from zoo._contract.specs import Spec
from zoo._errors import Unavailable


def missing_requirements(spec: Spec) -> Unavailable | None:
    """The error to give, with the line that installs them, if distributions are missing."""
    missing = [text for text in spec.requires if not _is_met(text)]
    if not missing:
        return None
    return Unavailable(
        f"{spec.name} needs {' and '.join(missing)}", f"pip install {shlex.join(missing)}"
    )


def _is_met(text: str) -> bool:
    from packaging.requirements import InvalidRequirement, Requirement

    try:
        requirement = Requirement(text)
        if requirement.marker is not None and not requirement.marker.evaluate():
            return True
        return requirement.specifier.contains(version(requirement.name), prereleases=True)
    except (InvalidRequirement, PackageNotFoundError):
        return False
