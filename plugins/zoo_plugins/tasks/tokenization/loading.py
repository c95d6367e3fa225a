"""A folder's files, put together as a tokenizer."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from zoo.plugin import ZooError
from zoo_plugins.tasks.tokenization.compiled import CompiledCodec
from zoo_plugins.tasks.tokenization.families import (
    LibraryFamily,
    MosesFamily,
    SentencePieceFamily,
    family_of,
    gives_segments,
)
from zoo_plugins.tasks.tokenization.moses import MosesCodec
from zoo_plugins.tasks.tokenization.settings import Settings, read_settings, serialized_tokens
from zoo_plugins.tasks.tokenization.tokenizer import Codec, Role, Slot, Tokenizer

_HINT = "import the model again with `--force`, and `--tokenizer SOURCE` to supply a whole one"
_MOSES_EXTRAS = tuple(f"<special{number}>" for number in range(10))
_NO_REAL_LIMIT = 10**9
"""transformers saves 1e30 as the length of a tokenizer that has no limit."""


def load_tokenizer(
    folder: Path, config: Mapping[str, Any], *, source: str = "", lower_case: bool = False
) -> Tokenizer:
    """The tokenizer that `AutoTokenizer` makes of a folder with this config.json.

    A few are chosen by the Hub id in `source`. `lower_case` is sentence-transformers' first step.
    """
    try:
        return _assemble(folder, config, source, lower_case)
    except ZooError:
        raise
    except FileNotFoundError as error:
        name = Path(error.filename).name
        raise ZooError(f"the model's tokenizer lacks its file {name}", _HINT) from error
    except Exception as error:  # `tokenizers` raises no narrower type for a bad file.
        raise ZooError(f"the model's tokenizer files cannot be read: {error!r}", _HINT) from error


def _assemble(folder: Path, config: Mapping[str, Any], source: str, lower_case: bool) -> Tokenizer:
    settings = read_settings(folder)
    if settings.options.get("split_special_tokens"):
        raise ZooError(
            "zoo cannot reproduce a tokenizer that sets split_special_tokens",
            "encode the text with transformers, and pass the arrays with `--inputs FILE.npz`",
        )
    family = family_of(settings, config, source)
    tokens = settings.special_tokens(family.special if family else {})
    special = {role: token.content for role, token in tokens.items()}
    numbered = [token for _, token in sorted(settings.numbered.items())]
    codec: Codec
    if isinstance(family, MosesFamily):
        unnumbered = settings.unnumbered(tokens, _MOSES_EXTRAS)
        split = family.words(settings)
        words = (lambda text: split(text.lower())) if lower_case else split
        codec = MosesCodec(settings, words, unnumbered, special["unk_token"])
        single, pair = (_slots(text, codec, special) for text in (family.single, family.pair))
    elif isinstance(family, SentencePieceFamily):
        codec = family.codec(settings, settings.unnumbered(tokens, ()), special["unk_token"])
        single, pair = (_slots(text, codec, special) for text in (family.single, family.pair))
    elif isinstance(family, LibraryFamily):
        steps, extras = family.pipeline(settings, special)
        saved = None if family.single else settings.serialized.get("post_processor")
        added = numbered + settings.unnumbered(tokens, extras)
        codec = compiled = CompiledCodec(steps | {"post_processor": saved}, added, lower_case)
        if saved:
            single, pair = compiled.template(1), compiled.template(2)
        else:
            templates = _templates(family, settings, special)
            single, pair = (_slots(text, codec, special) for text in templates)
    else:
        own = [token for _, token in sorted(serialized_tokens(settings.serialized).items())]
        known = {token.content for token in own}
        new = [token for token in settings.unnumbered(tokens, ()) if token.content not in known]
        codec = compiled = CompiledCodec(settings.serialized, own + numbered + new, lower_case)
        single, pair = compiled.template(1), compiled.template(2)
    if not gives_segments(settings, config, family):
        single, pair = ([slot._replace(segment=0) for slot in slots] for slots in (single, pair))
    limit = settings.options.get("model_max_length", settings.options.get("max_len"))
    tokenizer = Tokenizer(
        codec=codec,
        single=single,
        pair=pair,
        special=special,
        max_length=int(limit) if limit and 0 < limit < _NO_REAL_LIMIT else None,
        cuts_left=settings.options.get("truncation_side") == "left",
        cleans_up=bool(settings.options.get("clean_up_tokenization_spaces"))
        and not (isinstance(codec, CompiledCodec) and codec.kind == "BPE"),
        naming=(naming := family.naming if family else None),
    )
    if naming is None:
        return tokenizer
    return tokenizer.reading(settings.options.get("src_lang") or naming.source)


def _templates(
    family: LibraryFamily, settings: Settings, special: Mapping[Role, str]
) -> tuple[str, str]:
    if family.single:
        return family.single, family.pair
    options = {} if settings.serialized else settings.options
    start, end = (
        role if options.get(f"add_{role}_token") and f"{role}_token" in special else ""
        for role in ("bos", "eos")
    )
    return f"{start} text {end}", f"{start} text {end} {start} text {end}"


def _slots(template: str, codec: Codec, special: Mapping[Role, str]) -> list[Slot]:
    """A name in the template is `text`, `language`, a role, or a token as it is written."""
    slots, segment = [], 0
    for name in template.split():
        if name == "|":
            segment = 1
        elif name == "text":
            slots.append(Slot(None, segment))
        elif name == "language":
            slots.append(Slot(0, segment, is_language=True))
        elif (token_id := codec.id_of(special.get(f"{name}_token", name))) is not None:
            slots.append(Slot(token_id, segment))
    return slots
