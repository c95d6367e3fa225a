"""Apple's Core ML, which runs the packages that the `coreml` exporter makes of a graph."""

import platform
from pathlib import Path
from typing import Literal

from zoo.plugin import Session, Unavailable
from zoo_coreml.library import coremltools


class CoreMLBackend:
    """`units` says where Core ML may compute. It shares the work out among them as it likes."""

    def __init__(
        self, units: Literal["cpu_only", "cpu_and_gpu", "cpu_and_ne", "all"] = "cpu_only"
    ) -> None:
        if (system := platform.system()) != "Darwin":
            raise Unavailable(
                f"Core ML runs only on macOS, and this is {system}",
                "`zoo export NAME --to coreml` writes a package and checks it without a Mac",
            )
        self._units = coremltools().ComputeUnit[units.upper()]
        # The runtime is a part of the system, and has its version.
        self.version = platform.mac_ver()[0]
        self.device = units.removesuffix("_only")

    def load(self, model: Path) -> Session:
        # Imported here, so that a system without Core ML learns that without importing numpy.
        from zoo_plugins.backends.coreml_runtime.packages import Packages

        library = coremltools()
        return Packages(
            model, lambda path: library.models.MLModel(str(path), compute_units=self._units)
        )
