"""The README of an exported folder, which is a model card as the Hub reads one."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from zoo._base.addresses import masked, scrubbed
from zoo._base.wording import code, counted, fenced, table, text
from zoo._types.exporters import Layout
from zoo._types.model import (
    GraphInfo,
    Model,
    described,
    shown_accuracy,
    shown_agreement,
    shown_range,
)
from zoo._types.results import ExportResult

Sample = tuple[Sequence[str], Mapping[str, Any]]

_ON_ONNXRUNTIME = """\
import numpy as np
import onnxruntime

session = onnxruntime.InferenceSession({graph!r})
arrays = np.load({bundle!r})
inputs = {{each.name: arrays[each.name] for each in session.get_inputs()}}
for each, value in zip(session.get_outputs(), session.run(None, inputs)):
    print(each.name, np.shape(value))"""


@dataclass(frozen=True, kw_only=True)
class Proven:
    """One precision of a loader's folder."""

    precision: str
    model: Model
    """With the written files as its graphs."""
    backend: str | None = None
    items: int = 0
    same: int = 0


def loader_card(
    model: Model,
    layout: Layout,
    files: Sequence[Proven],
    loader: str | None,
    notes: Sequence[str],
) -> str:
    rows = [
        [
            each.precision,
            ", ".join(code(_in_folder(each.model, graph)) for graph in each.model.graphs),
            text(_stored_proof(each.model)),
            text(
                f"{loader or each.backend}: {each.same} of {counted(each.items, 'answer')} the same"
                if each.backend
                else "Nothing has run these files."
            ),
        ]
        for each in files
    ]
    blocks = [
        *_opening(model, layout.library),
        "## Use",
        fenced(layout.setup, "sh"),
        fenced(layout.snippet.strip(), layout.language),
        "## Files, and how they were checked",
        table(
            ["Precision", "Files", "The model that zoo stored", "These files against that"], rows
        ),
    ]
    if loader is None:
        blocks.append(f"**{text(layout.library)} has not opened this folder.**")
    bundles = [Path(graph.path).with_suffix(".io.npz") for graph in files[0].model.graphs]
    has_proof = model.verification.status != "unverified" and all(map(Path.exists, bundles))
    return "\n\n".join([*blocks, *_ending(notes, has_proof)]) + "\n"


def _in_folder(model: Model, graph: GraphInfo) -> str:
    return Path(graph.path).relative_to(model.assets).as_posix()


def _stored_proof(model: Model) -> str:
    proof = model.verification
    if proof.status == "unverified":
        return "unverified"
    if (accuracy := proof.accuracy) is not None:
        agreement = f", and {shown_agreement(accuracy)}" if accuracy.items else ""
        return f"{shown_accuracy(accuracy)} against float32 on {accuracy.samples}{agreement}"
    covers = "the graph and the answers" if proof.covers == "answers" else "the graph"
    return f"{proof.status} against {proof.reference}: {covers}"


def _opening(model: Model, library: str | None) -> list[str]:
    front = {**model.card, "pipeline_tag": model.task, "library_name": library}
    front = {key: value for key, value in front.items() if value}
    matter = yaml.safe_dump({**front, "tags": ["zoo"]}, sort_keys=False, width=2**16)
    # A path says something about the author's machine, and nothing to the reader.
    source = Path(model.source).name if Path(model.source).is_absolute() else masked(model.source)
    task = f" Task: {text(model.task)}." if model.task else ""
    return [
        f"---\n{matter}---",
        f"# {text(model.name)}",
        f"From {code(source)} at {code(model.revision[:12])}.{task}",
    ]


def _ending(notes: Sequence[str], has_proof: bool) -> list[str]:
    listed = "\n".join(f"- {text(scrubbed(note))}" for note in notes)
    again = (
        "`zoo import` takes this folder or its Hub id, and holds the files to the test data that "
        "came with them. That needs no torch."
    )
    return ["## Notes", listed] * bool(notes) + ["## Checking it again", again] * has_proof


def graph_card(model: Model, result: ExportResult, sample: Sample | None) -> str:
    """For a folder of bare graphs."""
    first = Path(model.graphs[0].path)
    blocks = _opening(model, {".onnx": "onnx", ".mlpackage": "coreml"}.get(first.suffix))
    if result.passes:
        blocks.append(f"Rewritten by {', '.join(map(code, result.passes))}.")
    bundle = next(
        (name for name in (f"{first.stem}.io.npz", "io.npz") if name in result.files), None
    )
    if first.suffix == ".onnx" and bundle:
        snippet = _ON_ONNXRUNTIME.format(graph=first.name, bundle=bundle)
        blocks += ["## Use", fenced("pip install onnxruntime", "sh"), fenced(snippet, "python")]
    elif samples := [code(name) for name in result.files if name.endswith(".swift")]:
        blocks += ["## Use", f"Start from {' and '.join(samples)}, which nothing has compiled."]
    for graph in model.graphs:
        blocks += [f"## {Path(graph.path).name}", _signature(graph), *_limits(graph)]
    if model.labels:
        blocks.append("`labels.txt` names the classes, one a line, in the order of the logits.")
    if "initial_state.npz" in result.files:
        blocks.append(
            "`initial_state.npz` holds the `state.` inputs of the first call. Feed each "
            "`next_state.` output back on the next."
        )
    if sample is not None:
        texts, inputs = sample
        lines = [f"text: {json.dumps(each, ensure_ascii=False)}" for each in texts]
        lines += [f"{name}: {value.tolist()}" for name, value in inputs.items()]
        blocks += ["## A sample", fenced("\n".join(lines))]
    blocks += ["## How it was checked", _proof(result, model)]
    has_proof = bool(result.reference and (bundle or "test_data_set_0" in result.files))
    return "\n\n".join([*blocks, *_ending(result.notes, has_proof)]) + "\n"


def _signature(graph: GraphInfo) -> str:
    rows = [
        [f"{side} {position}", code(tensor.name), code(described(tensor))]
        for side, tensors in (("Input", graph.inputs), ("Output", graph.outputs))
        for position, tensor in enumerate(tensors)
    ]
    return table(["Position", "Name", "Type"], rows)


def _limits(graph: GraphInfo) -> list[str]:
    ranges = [
        f"{code(dim)} may be {shown_range(valid).removeprefix('from ')}."
        for dim, valid in graph.dims.items()
        if valid.high or valid.low > 1 or valid.step > 1
    ]
    conditions = ["The sizes must meet:", fenced("\n".join(graph.conditions))]
    return ranges + conditions * bool(graph.conditions)


def _proof(result: ExportResult, model: Model) -> str:
    if result.checked_by is None:
        return "Nothing has run these files."
    ran = f"{text(result.checked_by)} ran these files"
    if result.reference is None:
        proof = f"{ran} and matched the model that they were made from, which is unverified."
    elif model.verification.status == "approximate" and model.verification.accuracy:
        accuracy = model.verification.accuracy
        figure = text(f"{shown_accuracy(accuracy)} on {accuracy.samples}")
        proof = f"{ran}. The model has {figure}, against {text(result.reference)}."
    elif model.verification.accuracy and model.verification.status == "unverified":
        proof = f"{ran}. Their precision is lowered, and no real input has measured the cost."
    else:
        proof = f"{ran} and matched {text(result.reference)}."
    if model.verification.unchecked:
        proof += f" That reference leaves out {text(', '.join(model.verification.unchecked))}."
    if bundles := [code(name) for name in result.files if name.endswith("io.npz")]:
        holders = bundles[0] if len(bundles) == 1 else f"Each of {' and '.join(bundles)}"
        proof += (
            f" {holders} holds one set of inputs and the outputs to expect, each under its name."
        )
    return proof
