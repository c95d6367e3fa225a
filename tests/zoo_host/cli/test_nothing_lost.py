"""No command replaces a user's file, or lets their rows leave, unless it is told to."""

import json
import os
from pathlib import Path

import numpy as np
import pytest

from support.command_line import zoo
from support.faulty_backends import install_faulty_backend
from support.graphs import parse, run, save
from support.importing import write_scaling
from zoo import UsageError, Zoo, ZooError

ROWS = np.float32([[1987, 52000, 4111], [1962, 131000, 5500]])


@pytest.fixture
def net(no_project, own_store):
    np.savez("rows.npz", x=ROWS, y=2 * ROWS)
    return Zoo().import_model(write_scaling("net.onnx", 2), bundle="rows.npz")


def holds_the_rows(folder):
    return any(ROWS.tobytes() in path.read_bytes() for path in Path(folder).iterdir())


def test_a_run_replaces_only_its_own_unchanged_output(net):
    def run_to(output, **flags):
        Zoo().run(net, inputs="rows.npz", output=output, **flags)

    run_to("out.npz"), run_to("out.npz")
    np.savez("out.npz", mine=1)
    for path in ("out.npz", write_scaling("other.onnx")):
        before = Path(path).read_bytes()
        with pytest.raises(ZooError, match="exists"):
            run_to(path)
        assert Path(path).read_bytes() == before
    run_to("out.npz", force=True)
    np.testing.assert_array_equal(np.load("out.npz")["y"], 2 * ROWS)
    Path("link.npz").symlink_to("rows.npz")
    for path in ("rows.npz", "link.npz", "net.onnx"):
        with pytest.raises(UsageError, match="an input of this command"):
            run_to(path, force=True)


def test_a_report_replaces_only_a_report_that_nobody_has_changed(net, tmp_path):
    def report(*flags, expect=0):
        zoo("coverage", "report", "net.onnx", "--backend", "onnxruntime", *flags, expect=expect)

    report("-o", "net.onnx", "--force", expect=2)
    zoo("coverage", "report", "net", "-o", "net.onnx", "--force", expect=2)
    report("-o", "r.md"), report("-o", "r.md"), report("-o", "r.json")
    Path("r.md").write_text(edited := Path("r.md").read_text() + "Our comments.")
    report("-o", "r.md", expect=3)
    assert Path("r.md").read_text() == edited
    Path("r.json").rename("from-git.json")
    report("-o", "from-git.json")
    zoo("coverage", "merge", "from-git.json", "-o", "from-git.json", expect=2)
    Path("r.json").write_text(json.dumps(json.loads(Path("from-git.json").read_text()) | {"n": 1}))
    report("-o", "r.json", expect=3)


@pytest.mark.parametrize("is_old", [False, True])
def test_an_export_keeps_a_file_that_was_edited_since_the_last(net, is_old):
    listing = Path("out/.zoo-export.json")
    for _ in range(2):
        Zoo().export(net, "out")
        if is_old:  # As the first release listed them.
            files = json.loads(listing.read_text())["files"]
            listing.write_text(json.dumps({"format": 1, "files": files}))
    Path("out/README.md").write_text("our model card")
    os.utime("out/README.md", ns=(0, listing.stat().st_mtime_ns + 1))
    with pytest.raises(ZooError, match=r"README\.md, changed since the last export"):
        Zoo().export(net, "out")
    assert Path("out/README.md").read_text() == "our model card"
    Zoo().export(net, "out", force=True)
    with pytest.raises(UsageError, match="would replace it"):
        Zoo().export("out/model.onnx", "out", dims={"batch": 1}, force=True)


def test_a_bundles_rows_leave_with_an_export_only_when_asked_for(net):
    for name in (net.name, Zoo().import_model(net, dtype="float16", name="half").name):
        assert "rows.npz" in Zoo().export(name, name).reference
        io = np.load(f"{name}/io.npz")
        assert not np.isin(io["x"], ROWS).any()
        np.testing.assert_allclose(io["y"], 2 * io["x"], rtol=1e-2)
    Zoo().export(net, "with", include_data=True)
    assert holds_the_rows("with")


def test_a_repro_holds_a_bundles_rows_only_when_asked_for(net, tmp_path, monkeypatch):
    install_faulty_backend(monkeypatch)
    assert Zoo().diff(net, backend="faulty:skew=Mul", repro="bug").repro
    assert not holds_the_rows("bug")
    assert Zoo().diff(net, backend="faulty:skew=Mul", repro="bug", include_data=True).repro
    assert holds_the_rows("bug")


def test_a_fault_that_only_the_rows_show_gives_no_repro(tmp_path, monkeypatch):
    install_faulty_backend(monkeypatch)
    text = "g (float[n, 3] x) => (float[n, 3] y) { y = ThresholdedRelu <alpha = 1000.0> (x) }"
    np.savez("rows.npz", x=ROWS, y=run(graph := parse(text), {"x": ROWS})["y"])
    model = Zoo().import_model(save(graph, "large.onnx"), bundle="rows.npz")
    with pytest.warns(UserWarning, match="--include-data"):
        found = Zoo().diff(model, backend="faulty:skew=ThresholdedRelu", repro="bug")
    assert (found.diverged, found.repro, Path("bug").exists()) == (True, None, False)
