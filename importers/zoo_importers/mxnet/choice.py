"""Which symbol file and which .params of a snapshot are the model."""

import posixpath
import re

from zoo.plugin import Decline, ImportRequest, Snapshot, note
from zoo_importers._wording import choose_one
from zoo_importers.mxnet.params import MAGIC

_SYMBOL = re.compile(r"(.*?)[-_.]?symbol\.json", re.IGNORECASE)
_PARAMS = re.compile(r"(.*?)(?:-(\d+))?\.params", re.IGNORECASE)
_START_OF_A_SYMBOL = re.compile(rb'"nodes"\s*:\s*\[\s*\{\s*"(op|name|attrs?|inputs|param)"')
_EXPORT_HINT = "`export` and `save_checkpoint` write both, as NAME-symbol.json and NAME-0000.params"


def choose_pair(request: ImportRequest) -> tuple[str, str] | Decline:
    """The names of the symbol file and of its weights."""
    snapshot = request.snapshot
    given = request.file or snapshot.file
    if given is None:
        return _pair_in_folder(snapshot)
    if given in snapshot.files:
        if _PARAMS.fullmatch(given) or _start(snapshot, given).startswith(MAGIC):
            symbol = _symbol_for(snapshot, given)
            return symbol if isinstance(symbol, Decline) else (symbol, given)
        if _is_symbol(snapshot, given):
            return _with_params(snapshot, given)
    return Decline(reason=f"{given} is no MXNet symbol or .params file")


def _pair_in_folder(snapshot: Snapshot) -> tuple[str, str] | Decline:
    symbols = [name for name in snapshot.files if _SYMBOL.fullmatch(name)]
    params = [name for name in snapshot.files if _PARAMS.fullmatch(name)]
    if not symbols and not params:
        return Decline(reason="it has no MXNet symbol or .params file")
    symbols = symbols or _symbols_beside(snapshot, params[0])
    if not symbols:
        return _no_symbol(params[0])
    prefixes = {_params_prefix(name) for name in params}
    symbols = [name for name in symbols if _symbol_prefix(name) in prefixes] or symbols
    if len(symbols) > 1:
        return choose_one(f"it has {len(symbols)} MXNet models", symbols)
    return _with_params(snapshot, symbols[0])


def _with_params(snapshot: Snapshot, symbol: str) -> tuple[str, str] | Decline:
    prefix = _symbol_prefix(symbol)
    beside = [name for name in _beside(snapshot, symbol) if _PARAMS.fullmatch(name)]
    epochs = [name for name in beside if prefix in (_params_prefix(name), name[: -len(".params")])]
    if not epochs:
        # Renamed files still make a pair, unless they belong to another symbol.
        taken = {_symbol_prefix(name) for name in _symbols_beside(snapshot, symbol)}
        epochs = [name for name in beside if _params_prefix(name) not in taken]
        if len({_params_prefix(name) for name in epochs}) > 1:
            return choose_one(f"several files may hold the weights of {symbol}", epochs)
    if not epochs:
        # A source that is one address lists nothing else, but may have it.
        epochs = [name for n in (0, 1) if (name := f"{prefix}-{n:04}.params") in snapshot.files]
    if not epochs:
        return Decline(
            reason=f"{symbol} has no weights beside it, such as {prefix}-0000.params",
            hint=snapshot.missing_hint or _EXPORT_HINT,
            recognised=True,
        )
    last = max(epochs, key=_epoch)
    if len(epochs) > 1:
        note(f"took the last of {len(epochs)} epochs, {last}; --file chooses another")
    return symbol, last


def _symbol_for(snapshot: Snapshot, params: str) -> str | Decline:
    prefixes = (posixpath.splitext(params)[0], _params_prefix(params))
    if usual := [name for p in prefixes if (name := f"{p}-symbol.json") in snapshot.files]:
        return usual[0]
    symbols = _symbols_beside(snapshot, params)
    symbols = [name for name in symbols if _symbol_prefix(name) in prefixes] or symbols
    return symbols[0] if len(symbols) == 1 else _no_symbol(params)


def _symbols_beside(snapshot: Snapshot, file: str) -> list[str]:
    return [name for name in _beside(snapshot, file) if _is_symbol(snapshot, name)]


def _beside(snapshot: Snapshot, file: str) -> list[str]:
    return [name for name in snapshot.files if posixpath.dirname(name) == posixpath.dirname(file)]


def _is_symbol(snapshot: Snapshot, name: str) -> bool:
    if _SYMBOL.fullmatch(name):
        return True
    return name.lower().endswith(".json") and bool(
        _START_OF_A_SYMBOL.search(_start(snapshot, name))
    )


def _start(snapshot: Snapshot, name: str) -> bytes:
    """Nothing of a file that would have to be downloaded, unless it may be a symbol."""
    if snapshot.download is not None and not name.lower().endswith(".json"):
        return b""
    with snapshot.fetch(name).open("rb") as file:
        return file.read(4096)


def _symbol_prefix(name: str) -> str:
    return match[1] if (match := _SYMBOL.fullmatch(name)) else posixpath.splitext(name)[0]


def _params_prefix(name: str) -> str:
    return match[1] if (match := _PARAMS.fullmatch(name)) else posixpath.splitext(name)[0]


def _epoch(name: str) -> int:
    return int(match[2]) if (match := _PARAMS.fullmatch(name)) and match[2] else -1


def _no_symbol(params: str) -> Decline:
    return Decline(
        reason=f"{params} holds only weights, and {_params_prefix(params)}-symbol.json is missing",
        hint=_EXPORT_HINT,
        recognised=True,
    )
