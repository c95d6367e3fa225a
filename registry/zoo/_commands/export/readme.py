"""The README of an exported folder."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from zoo._base.addresses import masked, scrubbed
from zoo._base.wording import code, fenced, table, text
from zoo._types.model import GraphInfo, Model, described, shown_accuracy, shown_range
from zoo._types.results import ExportResult

Sample = tuple[Sequence[str], Mapping[str, Any]]


def readme(model: Model, result: ExportResult, sample: Sample | None) -> str:
    # A path says something about the author's machine, and nothing to the reader.
    source = Path(model.source).name if Path(model.source).is_absolute() else masked(model.source)
    task = f" Task: {text(model.task)}." if model.task else ""
    blocks = [f"# {text(model.name)}", f"From {code(source)} at {code(model.revision[:12])}.{task}"]
    if result.passes:
        blocks.append(f"Rewritten by {', '.join(map(code, result.passes))}.")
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
    if result.notes:
        blocks += ["## Notes", "\n".join(f"- {text(scrubbed(note))}" for note in result.notes)]
    return "\n\n".join([*blocks, "## How it was checked", _proof(result, model)]) + "\n"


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
