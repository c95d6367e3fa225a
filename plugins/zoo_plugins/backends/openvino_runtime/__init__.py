"""OpenVINO, imported without its telemetry."""

import importlib
import sys
from typing import Any

_TELEMETRY = "openvino_telemetry"


def _import_without_telemetry() -> None:
    """The import sends an event and writes a client id, unless that package fails to import."""
    modules: dict[str, Any] = sys.modules
    before = modules.get(_TELEMETRY)
    modules[_TELEMETRY] = None
    try:
        importlib.import_module("openvino")
    finally:
        if before is None:
            del modules[_TELEMETRY]
        else:
            modules[_TELEMETRY] = before


# Every module here comes after this one.
_import_without_telemetry()
