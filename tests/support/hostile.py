"""A store with one good model, and the means to see what became of it."""

import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx

from support.graphs import parse, run, save
from zoo import Zoo
from zoo._store.integrity import intact_model
from zoo._store.store import Store

# 1 MiB of weights, which is where the store stops reading a file at each use.
WIDTH = 512


def write_net(path, factor):
    """A model of `y = factor * x`, with weights in a file of their own once it is stored."""
    model = parse(f"g (float[n, {WIDTH}] x) => (float[n, {WIDTH}] y) {{ y = MatMul (x, w) }}")
    weights = np.eye(WIDTH, dtype=np.float32) * factor
    model.graph.initializer.append(onnx.numpy_helper.from_array(weights, "w"))
    return save(model, path)


def factor_in(graph):
    return run(graph, {"x": np.ones((1, WIDTH), np.float32)})["y"].mean()


def stored_factor(home, name="net"):
    """Of the stored build, whether or not its source has changed since."""
    model = intact_model(Store(home).get(name))
    assert model.verification.status == "verified"
    return factor_in(model.graphs[0].path)


def fill_store(home, tmp_path_factory):
    """Put a verified `net` of factor 2 in `home`. Gives its source, with that content."""
    good = tmp_path_factory.getbasetemp() / "good"
    source = write_net(good / "source" / "net.onnx", 2)
    if not (good / "store" / "models").exists():
        Zoo(home=good / "store").import_model(source)
    shutil.copytree(good / "store", home, dirs_exist_ok=True)
    return source


def leftovers(folder):
    """Files with content that lie in work under way."""
    return [
        path
        for path in Path(folder).rglob("*")
        if "work" in path.relative_to(folder).parts and path.is_file() and path.stat().st_size
    ]


def command(*arguments, before="", **options):
    """Start `zoo` in a process that first runs the statements `before`."""
    code = f"{before}\nfrom zoo._cli.main import main\nmain()"
    return subprocess.Popen(
        [sys.executable, "-c", code, *map(str, arguments)],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        encoding="utf-8",
        **options,
    )


def finish(process, expect=0):
    """What the command said."""
    out, err = process.communicate(timeout=600)
    assert "Traceback" not in err and "this is a bug" not in err, err
    assert expect in (None, process.returncode), f"exit {process.returncode}\n{out}{err}"
    return out + err
