"""A released name cannot be taken back, so adding one is a decision."""

import zoo
import zoo.plugin


def test_the_names_of_zoo():
    assert set(zoo.__all__) == {
        *("Zoo", "Session", "ZooError", "UsageError", "VerificationError"),
        *("Model", "GraphInfo", "TensorInfo", "Verification", "Accuracy", "CoverageReport"),
        *("BackendInfo", "ExportResult", "Listing", "LockResult", "PluginInfo"),
        *("Benchmark", "Measurement"),
        *("Diff", "Removal", "RunResult", "TuneResult", "TuneTrial"),
    }
    assert all(hasattr(zoo, name) for name in zoo.__all__)


def test_the_names_of_zoo_plugin():
    assert set(zoo.plugin.__all__) == {
        *("ZOO_API", "hookimpl", "load_graph", "note", "progress"),
        *("ZooError", "UsageError", "Unavailable", "DimRange", "TensorInfo", "ValueRange"),
        *("SourceSpec", "Source", "Location", "Snapshot", "FileInfo"),
        *("ImporterSpec", "Importer", "ImportRequest", "Plan", "Decline", "Conversion", "Graph"),
        *("PassSpec", "BackendSpec", "Backend", "Session"),
        *("ExporterSpec", "Exporter", "ExportRequest"),
    }
    assert all(hasattr(zoo.plugin, name) for name in zoo.plugin.__all__)
