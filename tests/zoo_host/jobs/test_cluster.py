"""One story on one cluster, since starting it is the cost, and the last step kills a worker."""

import importlib.metadata
import pickle
import socket
import sys
import threading
from pathlib import Path, PureWindowsPath

import msgspec
import numpy as np
import onnx
import pytest

from support.dask_cluster import LoopbackCluster
from support.graphs import parse
from support.importing import factor_of, write_scaling
from zoo import VerificationError, Zoo, ZooError
from zoo._commands.coverage.columns import places_of, report_columns
from zoo._jobs import parcels
from zoo._jobs.cluster import packed
from zoo._jobs.team import Task, team_for

pytest.importorskip("distributed")


def test_without_dask_the_error_names_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    with pytest.raises(ZooError, match="`cluster` extra") as refusal:
        Zoo().coverage(cluster="tcp://127.0.0.1:1")
    assert refusal.value.hint == "pip install distributed"


def test_a_scheduler_that_does_not_answer():
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        with pytest.raises(ZooError, match="no Dask scheduler answers"):
            Zoo(timeout=0.3).coverage(cluster=f"tcp://127.0.0.1:{silent.getsockname()[1]}")


def test_pieces_are_bounded_and_a_changed_file_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(parcels, "PIECE_BYTES", 10)
    files = {"empty": b"", "small": b"abc", "large": bytes(range(35))}
    for name, content in files.items():
        (tmp_path / name).write_bytes(content)
    contents, there = parcels.contents_to_send(tmp_path, None), tmp_path / "there"
    for piece in parcels.pieces_of(contents):
        parts = parcels.read_piece(None, tmp_path, piece)
        assert sum(map(len, parts)) <= 10
        parcels.write_piece(None, there, piece, parts)
    assert {path.name: path.read_bytes() for path in there.iterdir()} == files
    (there / "small").write_bytes(b"abd")
    with pytest.raises(ZooError, match="small changed on its way"):
        parcels.check_arrival(there, contents)


@pytest.mark.parametrize("path", [PureWindowsPath(r"C:\zoo\a b"), Path("/zoo/a b")])
def test_a_path_crosses_between_systems_and_means_the_same_on_its_return(path):
    message = packed({"folders": (path,)})
    assert b"PosixPath" not in message and b"WindowsPath" not in message
    [arrived] = pickle.loads(message)["folders"]
    returned = pickle.loads(packed(arrived / "m.onnx"))
    assert type(path)(returned.as_posix()) == path / "m.onnx"


def test_a_graph_sent_from_windows_has_a_path_that_linux_reads():
    graph = msgspec.defstruct("Graph", ["path"])("model.onnx")
    assert parcels.graphs_in(PureWindowsPath("/zoo/a"), [graph])[0].path == "/zoo/a/model.onnx"


def test_a_cluster(tmp_path, monkeypatch):
    with LoopbackCluster(tmp_path) as cluster:
        monkeypatch.chdir(cluster.private)
        monkeypatch.setenv("ZOO_HOME", str(cluster.private / "home"))
        monkeypatch.setenv("TMPDIR", str(cluster.private))
        monkeypatch.setattr("tempfile.tempdir", str(cluster.private))
        with monkeypatch.context() as outside:
            outside.setenv("TMPDIR", str(tmp_path))
            cluster.start_scheduler()
            with pytest.raises(ZooError, match="has no workers"):
                Zoo(timeout=1.5).import_models([], cluster=cluster.address)
            cluster.start_workers("north")
            a_worker_that_joins_late_gets_work(cluster)
        another_version_is_refused(cluster, monkeypatch)
        imports_come_back_as_local_ones(cluster)
        each_backend_runs_where_it_is_and_a_killed_worker_is_replaced(cluster)


def a_worker_that_joins_late_gets_work(cluster):
    """The first task holds the only station until the second has been done elsewhere."""
    done = threading.Event()

    def first(station):
        cluster.start_workers("south")
        return done.wait(120)

    def second(station):
        assert columns[0].installed[station.place].id == "shared"
        folder, _ = station.call(parcels.find_parcel, {}, "late")
        done.set()
        return folder

    with team_for(Zoo()._workspace(), None, cluster.address) as team:
        columns = report_columns(team, ["shared"])
        tasks = [Task("first", first), Task("second", second, places_of(columns))]
        was_relieved, folder = team.run(tasks)
    assert was_relieved is True
    assert folder.is_relative_to(cluster.folder / "south")


def another_version_is_refused(cluster, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("zoo._jobs.cluster._own_version", lambda: "99")
        ours = importlib.metadata.version("zoo-registry")
        with pytest.raises(ZooError, match=f"has zoo {ours}, and this is zoo 99"):
            Zoo().import_models([], cluster=cluster.address)


def imports_come_back_as_local_ones(cluster):
    weights = np.random.default_rng(0).normal(size=(1100, 1000)).astype(np.float32)
    wide = parse("g (float[batch, 1100] x) => (float[batch, 1000] y) { y = MatMul (x, w) }")
    wide.graph.initializer.append(onnx.numpy_helper.from_array(weights, "w"))
    onnx.save(wide, "wide.onnx", save_as_external_data=True, location="wide.bin")
    write_scaling("twice.onnx", 2), write_scaling("wrong.onnx", 3)
    x = np.arange(6, dtype=np.float32).reshape(2, 3)
    np.savez("twice.npz", x=x, y=2 * x)
    Path("zoo.yaml").write_text("""models:
      twice: {source: ./twice.onnx, bundle: twice.npz}
      wrong: {source: ./wrong.onnx, bundle: twice.npz}
      "wide:float16": {source: ./wide.onnx, dtype: float16}
    """)
    zoo = Zoo()
    twice, wrong, half = zoo.import_models(cluster=cluster.address).values()
    assert isinstance(wrong, VerificationError), wrong
    assert not isinstance(half, ZooError), half
    assert half.parent == "wide" and half.verification.accuracy.cosine > 0.999
    stored = onnx.load(zoo.model("wide").graphs[0].path).graph.initializer[0]
    np.testing.assert_array_equal(onnx.numpy_helper.to_array(stored), weights)
    assert factor_of(twice) == 2
    local = Zoo(home="local").import_model("twice")
    as_text = [msgspec.json.encode(m).replace(m.path.encode(), b"") for m in (twice, local)]
    assert as_text[0] == as_text[1]
    assert zoo.import_models(["twice"], cluster=cluster.address) == {"twice": twice}


def each_backend_runs_where_it_is_and_a_killed_worker_is_replaced(cluster):
    def statuses(report):
        return {id: result.status for id, result in report.models[0].results.items()}

    zoo, address = Zoo(), cluster.address
    ids = ["north", "versioned@1.0", "versioned@2.0"]
    report = zoo.coverage(["twice"], backends=["north", "versioned"], cluster=address)
    assert statuses(report) == dict.fromkeys(ids, "ok")
    assert all(list(operator.results) == ids for operator in report.operators)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("zoo._jobs.cluster.ClusterStation.send", None)
        assert zoo.coverage(["twice"], backends=["north", "versioned"], cluster=address) == report

    fatal = parse("g (float[2] fatal) => (float[2] y) { y = Neg (fatal) }")
    onnx.save(fatal, "fatal.onnx")
    with pytest.warns(UserWarning, match="was lost"):
        report = zoo.coverage(["fatal.onnx"], backends=["shared", "versioned"], cluster=address)
    lost, left = ("1.0", "2.0") if cluster.killed.read_text() == "north" else ("2.0", "1.0")
    expected = {"shared": "ok", f"versioned@{left}": "ok", f"versioned@{lost}": "unknown"}
    assert statuses(report) == expected
    assert "was lost" in report.models[0].results[f"versioned@{lost}"].detail
