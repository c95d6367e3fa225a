"""From `name:option=value,...` to the object that a plugin's target makes."""

import inspect
import pkgutil
import typing
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cache
from typing import Any, Generic

import msgspec

from zoo._base.errors import Unavailable, UsageError
from zoo._plugins.declarations import fault_of, missing_requirements
from zoo._plugins.discovery import S, discover
from zoo._types.specs import Spec


@dataclass(frozen=True)
class Choice(Generic[S]):
    """A plugin with the options that the user gave it."""

    spec: S
    options: Mapping[str, Any] = field(default_factory=dict)

    def __str__(self) -> str:
        options = ",".join(f"{key}={value}" for key, value in sorted(self.options.items()))
        return f"{self.spec.name}:{options}" if options else self.spec.name

    def create(self) -> Any:
        """Import the target and call it."""
        check_requirements(self.spec)
        try:
            target = pkgutil.resolve_name(self.spec.target)
        except Unavailable:
            raise
        except (Exception, SystemExit) as error:
            raise Unavailable(
                f"{self.spec.name} cannot be loaded: {fault_of(error)}",
                "mend or reinstall the plugin that `zoo plugins` lists it under",
            ) from error
        return target(**_typed_options(self.spec.name, target, self.options))


def choose(kind: type[S], text: str) -> Choice[S]:
    name, _, written = text.partition(":")
    spec = discover().require(kind, name.strip())
    options: dict[str, str] = {}
    for option in filter(None, map(str.strip, written.split(","))):
        key, equals, value = map(str.strip, option.partition("="))
        if not key or not equals or key in options:
            raise UsageError(
                f"cannot read the option {option} in {text}",
                f"write each option once, as in {spec.name}:key=value,other=value",
            )
        options[key] = value
    return Choice(spec, options)


def name_of(text: str) -> str:
    """Without the options, and whether or not that plugin is installed."""
    return text.partition(":")[0].strip()


def check_requirements(spec: Spec) -> None:
    """Raise `Unavailable`, with the line that installs them, if distributions are missing."""
    if missing := missing_requirements(spec):
        raise missing


@cache
def _class_signature(target: Any) -> inspect.Signature:
    """Reading it takes longer than tokenising a sentence, and each item has its own task."""
    return inspect.signature(target)


def _typed_options(
    name: str, target: Callable[..., Any], options: Mapping[str, Any]
) -> dict[str, Any]:
    try:
        parameters = (_class_signature if inspect.isclass(target) else inspect.signature)(
            target
        ).parameters.values()
    except ValueError:  # A compiled class may not tell its parameters.
        return {key: _convert(value, Any) for key, value in options.items()}
    named = {p.name: p for p in parameters if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)}
    others = next((p for p in parameters if p.kind is p.VAR_KEYWORD), None)
    typed = {}
    for key, value in options.items():
        parameter = named.get(key, others)
        if parameter is None:
            hint = f"its options are {', '.join(named)}" if named else "it takes no options"
            raise UsageError(f"{name} has no option {key}", hint)
        try:
            typed[key] = _convert(value, _type_of(parameter, target))
        except msgspec.ValidationError as error:
            hint = _how_to_write(_type_of(parameter, target)) or str(error)
            raise UsageError(f"{name} cannot take {key}={value}", hint) from error
    for key, parameter in named.items():
        if parameter.default is parameter.empty and key not in typed:
            raise UsageError(f"{name} needs the option {key}", f"write it as {name}:{key}=VALUE")
    return typed


def _type_of(parameter: inspect.Parameter, target: Callable[..., Any]) -> Any:
    try:
        hints = typing.get_type_hints(target.__init__ if inspect.isclass(target) else target)
    except (NameError, TypeError):  # An annotation that only a type checker can resolve.
        hints = {}
    if parameter.name in hints:
        return hints[parameter.name]
    return type(parameter.default) if isinstance(parameter.default, str | int | float) else Any


def _how_to_write(wanted: Any) -> str | None:
    if typing.get_origin(wanted) is typing.Literal:
        return f"choose from {', '.join(map(str, typing.get_args(wanted)))}"
    return "write true or false" if wanted is bool else None


def _convert(value: Any, wanted: Any) -> Any:
    if wanted is not Any:
        return msgspec.convert(value, wanted, strict=False, dec_hook=lambda kind, text: kind(text))
    try:
        return msgspec.json.decode(value, type=bool | int | float)
    except (msgspec.DecodeError, TypeError):
        return value
