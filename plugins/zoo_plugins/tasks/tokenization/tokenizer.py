"""What the tasks see of a tokenizer, whichever kind it is."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Protocol

from zoo.plugin import UsageError
from zoo_plugins.tasks.tokenization.languages import Naming

Role = str
"""The part that a special token plays, as tokenizer_config.json names it: `mask_token`."""

_SPACED = (" .", " ?", " !", " ,", " ' ", " n't", " 'm", " 's", " 've", " 're")


def cleaned_up(text: str) -> str:
    """Without the spaces that joining tokens leaves before punctuation and English endings."""
    for spaced in _SPACED:
        text = text.replace(spaced, spaced.strip())
    return text


class Piece(NamedTuple):
    """One token, as far as it can be read without the text that it came from."""

    text: str | None
    """The characters that it stands for, after normalisation. None if they are lost."""
    continues: bool | None = None
    """Whether it carries on the word before it. None where the vocabulary does not say."""


class Codec(Protocol):
    """A vocabulary, with the rules that split text into it."""

    def encode(self, text: str) -> list[int]:
        """The ids of a text, with no special tokens put around them."""

    def pieces(self, text: str) -> list[Piece]:
        """What each of those ids stands for."""

    def word(self, token_id: int) -> str:
        """One token as a person would write it."""

    def decode(self, ids: Sequence[int]) -> str:
        """The text of some ids, without the special tokens among them."""

    def id_of(self, token: str) -> int | None: ...


class Row(NamedTuple):
    """One or two encoded texts, joined as the model takes them."""

    ids: list[int]
    segments: list[int]
    texts: list[slice]
    """Where each text's own tokens are."""


class Slot(NamedTuple):
    """A place in a template: a special token, or a text where the id is None."""

    token_id: int | None
    segment: int = 0
    is_language: bool = False


@dataclass(frozen=True, kw_only=True)
class Tokenizer:
    codec: Codec
    single: Sequence[Slot]
    pair: Sequence[Slot]
    special: dict[Role, str]
    max_length: int | None
    cuts_left: bool
    """Whether too long a text loses its start, not its end."""
    cleans_up: bool = False
    """Whether decoded text loses the spaces before punctuation and English clitics."""
    naming: Naming | None = None
    """How languages are written, if it is a translator's that is told them."""

    def language_id(self, code: str) -> int:
        if self.naming is None:
            raise UsageError(
                "the model's tokenizer has no codes for languages",
                "leave out src_lang and tgt_lang",
            )
        token_id = self.codec.id_of(token := self.naming.token.format(code))
        # `de` alone may be a word. A code has an underscore, or is special and decodes to nothing.
        if token_id is None or ("_" not in token and self.codec.decode([token_id])):
            raise UsageError(
                f"the model has no language {code!r}",
                f"its codes look like {self.naming.source} and {self.naming.example}",
            )
        return token_id

    def reading(self, code: str) -> "Tokenizer":
        """The tokenizer for texts in that language."""
        token_id = self.language_id(code)
        single, pair = (
            [slot._replace(token_id=token_id) if slot.is_language else slot for slot in slots]
            for slots in (self.single, self.pair)
        )
        return replace(self, single=single, pair=pair)

    def decode(self, ids: Sequence[int]) -> str:
        named = {self.special_id(role) for role in self.special}
        text = self.codec.decode([token_id for token_id in ids if token_id not in named])
        return cleaned_up(text) if self.cleans_up else text

    def special_id(self, role: Role) -> int | None:
        return self.codec.id_of(self.special[role]) if role in self.special else None

    def cut(self, ids: list[int], kept: int) -> list[int]:
        return ids[max(len(ids) - kept, 0) :] if self.cuts_left else ids[:kept]

    def join(self, *texts: Sequence[int]) -> Row:
        """Put the special tokens around one text or two."""
        row, remaining = Row([], [], []), iter(texts)
        for token_id, segment, _ in self.single if len(texts) == 1 else self.pair:
            ids = next(remaining) if token_id is None else [token_id]
            if token_id is None:
                row.texts.append(slice(len(row.ids), len(row.ids) + len(ids)))
            row.ids.extend(ids)
            row.segments.extend([segment] * len(ids))
        return row
