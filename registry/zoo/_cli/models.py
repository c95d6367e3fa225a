"""`zoo list`, `show`, `verify` and `remove`."""

import click

from zoo import Listing, Model, UsageError, VerificationError
from zoo._cli.invocation import ExitCode, Invocation, command
from zoo._cli.model_text import show_lines, verdict_lines
from zoo._cli.terminal import plain, show, show_json, size, table, tell, width
from zoo._model import shown_cosine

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
        return f"approximate {shown_cosine(model.accuracy.cosine)[:6]}"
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
@click.option("--all", "every", is_flag=True, help="Verify every imported model.")
@click.option("--backend", metavar="B", help="Run it on this backend, not the default.")
def verify(
    invocation: Invocation, names: tuple[str, ...], every: bool, backend: str | None
) -> ExitCode:
    """Check imported models against their references again.

    A model that is unverified gets another try at a proof. If it stays so, the exit code is 1.
    """
    if bool(names) == every:
        raise UsageError("name the models to verify, or give --all", "`zoo list` shows them")
    zoo = invocation.zoo
    chosen = names or [model.name for model in zoo.list_models() if model.imported]
    if not chosen:
        raise VerificationError("nothing is imported, so nothing was verified", "run `zoo import`")
    results = invocation.for_each(
        chosen,
        lambda name: zoo.verify(name, backend=backend),
        lambda model: show(*verdict_lines(model)),
    )
    code = invocation.finish(results)
    models = [result for result in results.values() if isinstance(result, Model)]
    failed = any(model.verification.status in ("failed", "unverified") for model in models)
    return ExitCode.CHECK_FAILED if failed else code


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
