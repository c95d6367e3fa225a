"""Conformance suites for plugins. Subclass one in a pytest file, and give it the plugin's name."""

from zoo._conformance.suites import (
    BackendSuite,
    ExporterSuite,
    ImporterSuite,
    PassSuite,
    SourceSuite,
    TaskSuite,
)

__all__ = [
    "BackendSuite",
    "ExporterSuite",
    "ImporterSuite",
    "PassSuite",
    "SourceSuite",
    "TaskSuite",
]
