"""A released name cannot be taken back, so adding one is a decision."""

import zoo
import zoo.plugin
import zoo.testing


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


def test_the_names_of_zoo_testing():
    kinds = ("Source", "Importer", "Pass", "Backend", "Exporter")
    assert set(zoo.testing.__all__) == {f"{kind}Suite" for kind in kinds}
    for name in zoo.testing.__all__:
        public = {member for member in dir(getattr(zoo.testing, name)) if member[0] != "_"}
        assert public == {"timeout", "known_faults", "test_it", "pytest_generate_tests"}
