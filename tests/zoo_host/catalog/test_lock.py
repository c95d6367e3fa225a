"""zoo.lock as a file."""

import json

import numpy as np
import pytest

from zoo import ZooError
from zoo._catalog.lock import (
    LockedCase,
    LockedInput,
    LockedValues,
    Pin,
    Requested,
    Sample,
    read_lock,
    values_for,
    write_lock,
)
from zoo._verify.locked_values import locked_inputs

CASE = LockedCase(
    graph="model",
    inputs={"x": LockedInput(dtype="int64", shape=(1, 2), values=(3, 4))},
    outputs={"y": Sample(shape=(1, 2), indices=(0, 1), values=(0.5, -1e-9), scale=0.5)},
)
PIN = Pin(
    entry=Requested(source="acme/net"),
    revision="c" * 40,
    importer="checkpoint",
    task="fill-mask",
    files={"model.safetensors": "a" * 64, "vocab.txt": "b" * 64},
    model_files=("model.safetensors",),
    values=LockedValues(reference="transformers 5.0", cases=(CASE,)),
)


@pytest.fixture
def path(tmp_path):
    write_lock(tmp_path / "zoo.lock", {"net": PIN, "café": PIN})
    return tmp_path / "zoo.lock"


def test_it_reads_back_and_writes_the_same_bytes_in_any_order(path):
    before = path.read_bytes()
    pins = read_lock(path)
    assert pins == {"net": PIN, "café": PIN}

    write_lock(path, dict(reversed(pins.items())))

    assert path.read_bytes() == before
    assert b'"values": [3, 4]\n' in before


def test_unknown_fields_are_ignored(path):
    lock = json.loads(path.read_bytes())
    net = lock["models"]["net"]
    for part in (lock, net, net["entry"], net["values"], net["values"]["cases"][0]):
        part["later"] = {"a": 1}
    path.write_text(json.dumps(lock))

    assert read_lock(path)["net"] == PIN


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("<<<<<<< HEAD\n{}", "damaged"),
        ("", "damaged"),
        ('{"format": 1, "models": {"net": {}}}', "damaged"),
        ('{"format": 2, "models": []}', "newer zoo"),
    ],
)
def test_an_unreadable_lock_says_why(path, text, cause):
    path.write_text(text)
    with pytest.raises(ZooError, match=cause) as caught:
        read_lock(path)
    assert caught.value.hint


def test_values_hold_for_the_same_weights_and_task_only():
    weights = {"model.safetensors": "a" * 64}
    assert values_for([PIN], weights, "fill-mask") == PIN.values
    assert values_for([PIN], weights, "feature-extraction") is None
    assert values_for([PIN], {"model.safetensors": "d" * 64}, "fill-mask") is None


def test_large_inputs_follow_the_documented_formula():
    inputs = {
        "image": LockedInput(dtype="float32", shape=(2, 2), low=-1, high=1),
        "ids": LockedInput(dtype="int64", shape=(4,), low=0, high=9),
    }
    made = locked_inputs(LockedCase(graph="model", inputs=inputs, outputs={}))

    np.testing.assert_allclose(made["image"], [[0.2361, -0.5279], [0.7082, -0.0557]], atol=1e-4)
    assert made["ids"].tolist() == [6, 2, 8, 4]
