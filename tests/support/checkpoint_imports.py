"""Driving the checkpoint importer through its protocol, and editing checkpoints on disk."""

import json
import tempfile
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx_ir as ir
import onnxruntime
from safetensors.numpy import load_file, save_file

from zoo.plugin import FileInfo, ImportRequest, Plan, Snapshot
from zoo_importers.checkpoint.importer import CheckpointImporter

IMPORTER = CheckpointImporter()


def request_for(folder, fetched=None, **fields):
    """`fetched` is a list that gathers the names of the files that are asked for."""
    folder = Path(folder)
    files = {
        path.relative_to(folder).as_posix(): FileInfo(size=path.stat().st_size)
        for path in folder.rglob("*")
        if path.is_file()
    }
    download = None if fetched is None else fetched.append
    snapshot = Snapshot(root=folder, files=files, download=download)
    return ImportRequest(snapshot=snapshot, scratch=folder / "scratch", **fields)


def inspect(folder, **fields):
    return IMPORTER.inspect(request_for(folder, **fields))


def planned(folder, **fields):
    """A request that can fetch only the files of its plan, and that plan."""
    request = request_for(folder, **fields)
    plan = IMPORTER.inspect(request)
    assert isinstance(plan, Plan), plan

    def download(name):
        assert name in plan.files

    return replace(request, snapshot=replace(request.snapshot, download=download)), plan


def convert(folder, **fields):
    return IMPORTER.convert(*planned(folder, **fields))


def original(folder, **fields):
    return IMPORTER.original(*planned(folder, **fields), "model")


def run(conversion, inputs):
    with loaded(conversion) as run_graph:
        return run_graph(inputs)


@contextmanager
def loaded(conversion):
    """A function that runs the graph on onnxruntime."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.onnx")
        ir.save(conversion.graphs["model"].model, path, external_data="model.data")
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        session = onnxruntime.InferenceSession(path, options)
        names = [output.name for output in session.get_outputs()]
        yield lambda inputs: dict(zip(names, session.run(None, inputs), strict=True))


def sample_inputs(conversion, length=9):
    """Four rows: full, padded on the right, padded on the left, and with holes."""
    mask = np.ones((4, length), bool)
    mask[1, length // 2 + 1 :] = mask[2, : length // 3] = mask[3, 1::3] = False
    random = np.random.default_rng(0)
    return {
        name: np.where(mask, random.integers(valid.low, valid.high + 1, mask.shape), valid.padding)
        for name, valid in conversion.graphs["model"].values.items()
        if valid.padding is not None
    }


def torch_outputs(model, inputs):
    import torch

    with torch.inference_mode():
        result = model(**{name: torch.tensor(value) for name, value in inputs.items()})
    return {name: value.numpy() for name, value in result.items() if torch.is_tensor(value)}


def assert_same(actual, expected, tolerance=3e-5):
    """The tolerance is well below what the two GELUs differ by."""
    assert actual.keys() == expected.keys()
    for name, value in expected.items():
        scale = max(1, np.abs(value).max())
        np.testing.assert_allclose(actual[name], value, rtol=0, atol=tolerance * scale, strict=True)


def assert_computes(folder, model, **fields):
    """The graph of `folder` gives the outputs of the transformers model."""
    conversion = convert(folder, **fields)
    inputs = sample_inputs(conversion)
    assert_same(run(conversion, inputs), torch_outputs(model, inputs))
    return conversion


def assert_matches_original(folder, tolerance=3e-5, **fields):
    conversion = convert(folder, **fields)
    inputs = sample_inputs(conversion)
    assert_same(run(conversion, inputs), original(folder, **fields).run(inputs), tolerance)
    return conversion


def write_json(path, document):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(document))


def edit_config(folder, *, without=(), **changes):
    config = json.loads((folder / "config.json").read_text()) | changes
    write_json(folder / "config.json", {k: v for k, v in config.items() if k not in without})


def edit_weights(folder, edit):
    """`edit` takes the arrays by name, and gives those to save."""
    path = folder / "model.safetensors"
    weights = {name: array.copy() for name, array in load_file(path).items()}
    save_file({name: array.copy() for name, array in edit(weights).items()}, path)
