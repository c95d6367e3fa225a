"""What the shell offers for each parameter. Nothing here is imported unless Tab was pressed."""

import io
import os
import re
from collections.abc import Callable, Iterable
from contextlib import redirect_stderr, suppress
from functools import partial
from pathlib import Path

import click
from click.shell_completion import (
    BashComplete,
    CompletionItem,
    FishComplete,
    ShellComplete,
    ZshComplete,
    add_completion_class,
    split_arg_string,
)

from zoo import Zoo
from zoo._catalog.catalog import builtin_catalog, project_catalog

Names = Callable[[click.Context], Iterable[str]]

# A zoo.yaml may be a stranger's, and what is offered lands on the command line.
_HARMLESS = re.compile(r"[\w.:/@+= -]+")
_HUB_ID = re.compile(r"\w[\w.-]*/[\w.-]+")
_PATH_METAVAR = re.compile(r"FILE|PATH|SOURCE|\.npz|\.json")


def attach(command: click.Command) -> None:
    """Give every parameter its completion, by its name and by what its metavar calls it."""
    for parameter in command.params:
        if not isinstance(parameter.type, click.Choice):
            complete = partial(_offers, _names_for(command, parameter), parameter.metavar or "")
            parameter.shell_complete = complete  # type: ignore[method-assign]
    if isinstance(command, click.Group):
        for subcommand in command.commands.values():
            attach(subcommand)


def _names_for(command: click.Command, parameter: click.Parameter) -> list[Names]:
    if isinstance(parameter, click.Option):
        return _OF_OPTIONS.get(parameter.name or "", [])
    if "NAME" not in (parameter.metavar or "NAME"):
        return []
    return _OF_COMMANDS.get(command.name or "", [_stored])


def _offers(
    origins: list[Names], metavar: str, ctx: click.Context, incomplete: str
) -> list[CompletionItem]:
    found: set[str] = set()
    for names in origins:
        # A broken zoo.yaml, record or plugin is for the command to report, not for the prompt.
        with suppress(Exception), redirect_stderr(io.StringIO()):
            found.update(names(ctx))
    matches = sorted(n for n in found if n.startswith(incomplete) and _HARMLESS.fullmatch(n))
    # A source says again what a name says, so it is offered only where no name fits.
    offers = [CompletionItem(name) for name in [n for n in matches if "/" not in n] or matches]
    if "DIR" in metavar:
        offers.append(CompletionItem(incomplete, "dir"))
    elif _PATH_METAVAR.search(metavar):
        offers.append(CompletionItem(incomplete, "file"))
    return offers


def _stored(_: click.Context, imported_only: bool = True) -> Iterable[str]:
    # Listing beside the built-in catalogue works even when the project's cannot be read.
    for model in Zoo(manifest=builtin_catalog().path).list_models():
        if model.imported or not imported_only:
            yield model.name
            if _HUB_ID.fullmatch(model.source):
                yield model.source


def _entries(ctx: click.Context) -> Iterable[str]:
    manifest = ctx.params.get("manifest") or ctx.find_root().params.get("manifest")
    catalog = project_catalog(Path(manifest).expanduser() if manifest else None)
    return catalog.entries if catalog else ()


def _provided(kind: str, _: click.Context) -> Iterable[str]:
    return (name for plugin in Zoo().plugins() for name in plugin.provides.get(kind, ()))


_OF_COMMANDS: dict[str, list[Names]] = {
    "import": [_entries, partial(_stored, imported_only=False)],
    "lock": [_entries],
}
_OF_OPTIONS: dict[str, list[Names]] = {
    "against": [partial(_provided, "backend")],
    "backend": [partial(_provided, "backend")],
    "backends": [partial(_provided, "backend")],
    "device": [lambda _: ("cuda",)],
    "dtype": [lambda _: ("float16", "int8", "int4")],
    "importer": [partial(_provided, "importer")],
    "passes": [partial(_provided, "pass")],
    "task": [partial(_provided, "task")],
    "to": [partial(_provided, "exporter")],
}


class _WholeWords(ShellComplete):
    """Puts back the `--backend=` that click takes off, since the shell replaces the whole word."""

    def get_completions(self, args: list[str], incomplete: str) -> list[CompletionItem]:
        offers = super().get_completions(args, incomplete)
        if flag := re.match("-[^=]*=", incomplete):
            for offer in offers:
                offer.value = flag[0] + offer.value
        return offers


@add_completion_class
class _Zsh(_WholeWords, ZshComplete):
    pass


@add_completion_class
class _Fish(_WholeWords, FishComplete):
    pass


@add_completion_class
class _Bash(_WholeWords, BashComplete):
    """Reads the line itself, since bash's own words end at the colon of `NAME:int8`."""

    source_template = """\
%(complete_func)s() {
    local type value
    COMPREPLY=()
    while IFS=, read -r type value; do
        case $type in
            plain) COMPREPLY+=("$value") ;;
            dir) compopt -o dirnames ;;
            file) compopt -o default ;;
        esac
    done < <(env %(complete_var)s=bash_complete \\
        COMP_WORDS="${COMP_LINE:0:COMP_POINT}" COMP_CWORD="$2" "${1/#\\~/$HOME}" 2> /dev/null)
}
complete -o nosort -F %(complete_func)s %(prog_name)s
"""

    def get_completion_args(self) -> tuple[list[str], str]:
        # The added letter makes a word of the cursor's place, even after a space.
        _, *arguments, incomplete = split_arg_string(f"{os.environ['COMP_WORDS']}x")
        return arguments, incomplete[:-1]

    def get_completions(self, args: list[str], incomplete: str) -> list[CompletionItem]:
        replaced = os.environ["COMP_CWORD"]
        quoted = os.environ["COMP_WORDS"].removesuffix(replaced).endswith(("'", '"'))
        kept = max(len(incomplete) - len(replaced.replace("\\", "")), 0)
        offers = super().get_completions(args, incomplete)
        for offer in offers:
            offer.value = offer.value[kept:].replace(" ", " " if quoted else "\\ ")
        return offers
