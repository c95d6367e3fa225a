"""`zoo list`, `show`, `verify` and `remove`."""

import re
import shlex

import click

from zoo import Listing, Model, UsageError, Verification, VerificationError, Zoo
from zoo._base.wording import counted
from zoo._cli.invocation import ExitCode, Invocation, command, data_option
from zoo._cli.terminal import (
    fields,
    plain,
    show,
    show_json,
    size,
    styled,
    table,
    tell,
    width,
    wrapped,
)
from zoo._types.model import (
    Accuracy,
    DimRange,
    GraphInfo,
    TensorInfo,
    described,
    shown_accuracy,
    shown_agreement,
    shown_figure,
    shown_measure,
    shown_range,
)

_WIDE_ENOUGH_FOR_TASKS = 110


@command("list", "zoo list")
def list_models(invocation: Invocation) -> None:
    """List the catalogue, and what is imported."""
    models = invocation.zoo.list_models()
    if invocation.json:
        show_json({"models": models})
        return
    rows = [[m.name, m.source, _status(m), m.task or ""] for m in models]
    columns = 4 if width() >= _WIDE_ENOUGH_FOR_TASKS else 3
    header = ["NAME", "SOURCE", "IMPORTED", "TASK"]
    show(*table(header[:columns], [row[:columns] for row in rows], shrink=1))
    for model in models:
        if model.outdated:
            tell("note", f"{model.name} is out of date: {model.outdated}")
    if not any(model.imported for model in models):
        tell("hint", "`zoo import NAME` imports one; so does any Hub id, URL or path")


def _status(model: Listing) -> str:
    if model.outdated:
        return "out of date"
    if model.status == "approximate" and model.accuracy:
        name = str(model.accuracy.measure)
        figure = model.accuracy.measures.get(name, model.accuracy.cosine)
        return f"approximate {shown_figure(name, figure)[:6]}"
    return model.status or "-"


@command("show", "zoo show bert-base-cased")
@click.argument("name")
def show_model(invocation: Invocation, name: str) -> None:
    """Show a model's proof, inputs and outputs."""
    model = invocation.zoo.model(name)
    if invocation.json:
        show_json(model)
    else:
        show(*show_lines(model))


@command("verify", "zoo verify bert-base-cased --backend reference", workers=True)
@click.argument("names", nargs=-1, metavar="NAME...")
@click.option("--all", "every", is_flag=True, help="The project's models, or else all.")
@click.option("--backend", metavar="B", help="Run it on this backend, not the default.")
@data_option
def verify(
    invocation: Invocation,
    names: tuple[str, ...],
    every: bool,
    backend: str | None,
    data: str | None,
) -> ExitCode:
    """Check imported models against their references again.

    A model that is unverified gets another try at a proof. If it stays so, or is only
    partly proved, the exit code is 1.
    """
    if bool(names) == every:
        raise UsageError("name the models to verify, or give --all", "`zoo list` shows them")
    zoo = invocation.zoo
    results = invocation.for_each(
        names or _all_imported(zoo),
        lambda name: zoo.verify(name, backend=backend, data=data),
        lambda model: show(*verdict_lines(model)),
    )
    code = invocation.finish(results)
    models = [result for result in results.values() if isinstance(result, Model)]
    failed = any(model.verification.status not in ("verified", "approximate") for model in models)
    return ExitCode.CHECK_FAILED if failed else code


def _all_imported(zoo: Zoo) -> list[str]:
    listed = [model for model in zoo.list_models() if model.in_project is not False]
    absent = [model.name for model in listed if model.in_project and not model.imported]
    if not any(model.imported for model in listed):
        hint = "run `zoo import --all`" if absent else "`zoo import NAME` imports a model"
        what = "no entry of zoo.yaml" if absent else "nothing"
        raise VerificationError(f"{what} is imported, so nothing was verified", hint)
    if absent:
        tell("note", f"not imported, and so not verified: {', '.join(absent)}")
    return [model.name for model in listed if model.imported]


@command("remove", "zoo remove bert-base-cased", "zoo remove --unused")
@click.argument("names", nargs=-1, metavar="NAME...")
@click.option("--unused", is_flag=True, help="Only free superseded builds and leftovers.")
def remove(invocation: Invocation, names: tuple[str, ...], unused: bool) -> None:
    """Remove models from the store.

    zoo.yaml and the Hub's cache are left as they are.
    """
    if not names and not unused:
        raise UsageError("name the models to remove, or give --unused", "`zoo list` shows them")
    removal = invocation.zoo.remove(names) if names else invocation.zoo.remove_unused()
    if invocation.json:
        show_json(removal)
    else:
        show(
            *(f"removed {plain(name)}" for name in removal.removed), f"freed {size(removal.freed)}"
        )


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
    if verification.covers == "answers":
        rows.append(
            ("covers", f"the graph, and the answers to {counted(verification.items, 'item')}")
        )
    elif verification.status in ("verified", "partial"):
        why = f", and not the answers: {verification.uncovered}" if verification.uncovered else ""
        rows.append(("covers", f"the graph{why}"))
    if verification.refusal:
        rows.append(("but", f"it runs only on arrays: {verification.refusal}"))
    if verification.accuracy:
        rows += _figures(verification.accuracy)
    if verification.detail:
        holds = verification.status in ("verified", "approximate")
        rows.append(("but" if holds else "why", verification.detail))
    if verification.hint:
        rows.append(("hint", verification.hint))
    return rows


def _figures(accuracy: Accuracy) -> list[tuple[str, str]]:
    if accuracy.measure is None:
        return []
    rows = [("accuracy", f"{shown_accuracy(accuracy)}; the floor is {accuracy.floor:g}")]
    others = (name for name in accuracy.measures if name != accuracy.measure)
    rows += [("accuracy", shown_measure(accuracy, name)) for name in others]
    if accuracy.items:
        rows.append(("accuracy", shown_agreement(accuracy)))
    return [*rows, ("samples", accuracy.samples)]


def _history(model: Model) -> list[tuple[str, str]]:
    return [
        *[("parent", parent) for parent in [model.parent] if parent],
        *[("pass", name) for name in model.passes],
        *[("backend", backend) for backend in [model.backend] if backend],
        *[("repaired", repair) for repair in model.repairs],
        *[("note", note) for note in model.notes],
    ]


_UNLIMITED = (DimRange(0), DimRange(1))


def _signature(graph: GraphInfo) -> list[tuple[str, str]]:
    room = min(32, max((len(info.name) for info in (*graph.inputs, *graph.outputs)), default=0))
    limits = [(dim, valid) for dim, valid in graph.dims.items() if valid not in _UNLIMITED]
    return [
        *[("input", f"{name:{room}}  {kind}") for name, kind in _by_layer(graph.inputs)],
        *[("output", f"{name:{room}}  {kind}") for name, kind in _by_layer(graph.outputs)],
        *[("limit", f"{dim} {shown_range(valid)}") for dim, valid in limits],
        *[("limit", condition) for condition in graph.conditions],
        *[("made by", route) for route in [graph.route] if route],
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
    from zoo._plugins.assets import has_tokenizer
    from zoo._plugins.tasks import task_spec
    from zoo._types.tasks import Example

    def is_stored(name: str) -> bool:
        return (model.assets / name).exists()

    command, task = f"zoo run {shlex.quote(model.name)}", task_spec(model.task)
    kinds = task.takes or task.may_take[:1] if task else ()
    takes_ids = any("int" in info.dtype for info in model.graphs[0].inputs)
    has_its_files = task is not None and any(map(is_stored, task.files))
    can_read = has_tokenizer(is_stored) or has_its_files or not takes_ids
    if task is None or model.verification.refusal or ("text" in kinds and not can_read):
        return f"{command} --inputs FILE.npz"
    example = task.example_for(model) if task.example_for else Example(texts=task.example)
    flags = ["--text"] * len(example.texts) if "text" in kinds else []
    if "text_pair" in kinds:
        flags[1:] = ["--text-pair"]
    words = [f"--{kind} FILE" for kind in ("image", "audio") if kind in (*kinds, *example.files)]
    words += [f"{flag} {_quoted(text)}" for flag, text in zip(flags, example.texts, strict=False)]
    for key, value in example.settings.items():
        if key == "labels":
            words += [f"--label {_word(label)}" for label in value]
        else:
            words.append(f"--set {key}={_word(str(value))}")
    return " ".join([command, *words])


def _word(text: str) -> str:
    return text if shlex.quote(text) == text else _quoted(text)


def _quoted(text: str) -> str:
    """In double quotes where it can be, since Windows' shell has no others."""
    return shlex.quote(text) if re.search(r'["$`\\!]', text) else f'"{text}"'
