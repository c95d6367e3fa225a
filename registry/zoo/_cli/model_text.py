"""A model and its verdict as lines of text."""

import re
import shlex

from zoo import Model, Verification
from zoo._cli.terminal import fields, plain, size, styled, wrapped
from zoo._model import Accuracy, GraphInfo, TensorInfo, described, shown_cosine
from zoo._wording import counted


def verdict_lines(model: Model) -> list[str]:
    return [
        f"{plain(model.name)}: {styled(model.verification.status)}",
        *fields(_proof(model.verification)),
    ]


def import_lines(model: Model) -> list[str]:
    what = ", ".join(
        filter(None, [model.task, size(model.size), f"by the {model.importer} importer"])
    )
    rows = [*_proof(model.verification), ("model", what), *_history(model)]
    lines = [f"{plain(model.name)}: {styled(model.verification.status)}", *fields(rows)]
    if model.verification.status != "unverified" or model.task:
        room = max(len(label) for label, _ in rows)
        lines.append(f"  {'next':{room}}  {plain(first_run(model))}")
    return lines


def show_lines(model: Model) -> list[str]:
    rows = [
        *_proof(model.verification),
        ("source", model.source),
        ("revision", model.revision),
        ("importer", model.importer),
        ("task", model.task or "none"),
        ("size", size(model.size)),
        *_history(model),
    ]
    if model.labels:
        more = f" and {len(model.labels) - 12:,} more" if len(model.labels) > 12 else ""
        rows.append(("labels", ", ".join(model.labels[:12]) + more))
    lines = [f"{plain(model.name)}: {styled(model.verification.status)}", *fields(rows)]
    for graph in model.graphs:
        lines += ["", *wrapped(graph.path), *fields(_signature(graph))]
    return lines


def _proof(verification: Verification) -> list[tuple[str, str]]:
    rows = []
    if verification.reference:
        rows.append(("against", verification.reference))
    if verification.backend:
        error = verification.max_error
        largest = "" if error is None else f", largest difference {error:.2g}"
        rows.append(
            ("on", f"{verification.backend}, {counted(verification.cases, 'case')}{largest}")
        )
    if verification.accuracy:
        rows += _figures(verification.accuracy)
    if verification.detail:
        holds = verification.status in ("verified", "approximate")
        rows.append(("but" if holds else "why", verification.detail))
    if verification.hint:
        rows.append(("hint", verification.hint))
    return rows


def _figures(accuracy: Accuracy) -> list[tuple[str, str]]:
    figures = f"cosine {shown_cosine(accuracy.cosine)} (floor {accuracy.floor:g})"
    if accuracy.agreement is not None:
        figures += f", the same best answer in {accuracy.agreement:.1%} of rows"
    return [("accuracy", figures), ("samples", accuracy.samples)]


def _history(model: Model) -> list[tuple[str, str]]:
    return [
        *[("parent", parent) for parent in [model.parent] if parent],
        *[("pass", name) for name in model.passes],
        *[("backend", backend) for backend in [model.backend] if backend],
        *[("repaired", repair) for repair in model.repairs],
        *[("note", note) for note in model.notes],
    ]


def _signature(graph: GraphInfo) -> list[tuple[str, str]]:
    room = min(32, max((len(info.name) for info in (*graph.inputs, *graph.outputs)), default=0))
    limits = [(dim, valid) for dim, valid in graph.dims.items() if valid.high or valid.low > 1]
    return [
        *[("input", f"{name:{room}}  {kind}") for name, kind in _by_layer(graph.inputs)],
        *[("output", f"{name:{room}}  {kind}") for name, kind in _by_layer(graph.outputs)],
        *[("limit", f"{dim} from {valid.low} to {valid.high or 'any'}") for dim, valid in limits],
    ]


def _by_layer(tensors: tuple[TensorInfo, ...]) -> list[tuple[str, str]]:
    """Names and types, with the like layers of a cache on one line: `present.0-11.key`."""
    layers: dict[tuple[str, str, str], list[str]] = {}
    for info in tensors:
        match = re.fullmatch(r"(past_key_values\.|present\.)(\d+)(\..+)", info.name)
        head, layer, tail = match.groups() if match else (info.name, "", "")
        layers.setdefault((head, tail, described(info)), []).append(layer)

    def spanned(numbers: list[str]) -> str:
        whole = len(numbers) > 1 and numbers == [str(n) for n in range(len(numbers))]
        return f"0-{numbers[-1]}" if whole else ",".join(numbers)

    return [
        (head + spanned(numbers) + tail, kind) for (head, tail, kind), numbers in layers.items()
    ]


def first_run(model: Model) -> str:
    from zoo._tasks.files import has_tokenizer
    from zoo._tasks.names import input_kind

    texts = {
        "fill-mask": ["Paris is the [MASK] of France."],
        "question-answering": ["Who sings?", "Ada sings."],
        "text-ranking": ["Who sings?", "Ada sings."],
        "sentence-similarity": ["A cat.", "A kitten."],
        "token-classification": ["Ada lives in London."],
        "text-generation": ["Once upon a time"],
        "text2text-generation": ["translate English to German: What a fine day."],
        "translation": ["translate English to German: What a fine day."],
    }.get(model.task or "", ["What a fine day."])
    command = f"zoo run {shlex.quote(model.name)}"
    if (kind := input_kind(model.task)) in ("image", "audio"):
        return f"{command} --{kind} FILE"
    if kind and has_tokenizer(lambda name: (model.assets / name).exists()):
        return command + "".join(f' --text "{text}"' for text in texts)
    return f"{command} --inputs FILE.npz"
