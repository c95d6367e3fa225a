"""Finds the words of the original text that tokens came from.

Neither Moses nor release 1 of `tokenizers` keeps offsets. So text and tokens are both folded to
a form that normalisers leave alone, and matched there.
"""

import string
import unicodedata
from collections.abc import Sequence
from functools import lru_cache
from itertools import takewhile
from typing import NamedTuple

from zoo_plugins.tasks.tokenization.tokenizer import Piece

_SIGN = "."
"""What all punctuation and symbols fold to, since normalisers swap quotes and dashes."""
_REACH = 8
"""How far a letter is looked for, past characters that a normaliser dropped or rewrote."""
_CONTEXT = 12
"""How many of the tokens after an unknown one are matched to find where it ends."""
_UNSPACED = ("CJK", "HIRAGANA", "KATAKANA", "THAI", "LAO", "KHMER", "MYANMAR")


class Word(NamedTuple):
    start: int
    end: int
    tokens: range


def find_words(text: str, pieces: Sequence[Piece]) -> list[Word]:
    """The words of a text, with their tokens. A token that is only space is in none."""
    words: list[Word] = []
    for index, (start, end) in enumerate(_spans(text, pieces)):
        if start == end:
            continue
        continues = pieces[index].continues
        if words and continues is None:
            continues = start < words[-1].end or (start == words[-1].end and _joined(text, start))
        if words and continues:
            last = words[-1]
            words[-1] = Word(last.start, max(end, last.end), range(last.tokens.start, index + 1))
        else:
            words.append(Word(start, end, range(index, index + 1)))
    return words


def _spans(text: str, pieces: Sequence[Piece]) -> list[tuple[int, int]]:
    folded = _fold(text)
    origin = [at for at, character in enumerate(text) for _ in _fold_character(character)]
    wanted = [None if piece.text is None else _fold(piece.text) for piece in pieces]
    spans, cursor = [], 0
    for index, letters in enumerate(wanted):
        if letters is None:
            later, is_word = wanted[index + 1 : index + _CONTEXT], pieces[index].continues is False
            first, cursor = cursor, _end_of_unknown(text, folded, origin, cursor, later, is_word)
        else:
            first, cursor = _match(folded, cursor, letters)
        if first < cursor:
            spans.append((origin[first], _past_marks(text, origin[cursor - 1] + 1)))
        elif pieces[index].text == "" and cursor < len(folded):  # The first bytes of a character.
            spans.append((origin[cursor], origin[cursor] + 1))
        else:
            spans.append((0, 0))
    return spans


def _match(folded: str, cursor: int, letters: str) -> tuple[int, int]:
    first = None
    for letter in letters:
        found = folded.find(letter, cursor, cursor + (1 if letter == _SIGN else _REACH))
        if found >= 0:
            first, cursor = found if first is None else first, found + 1
    return cursor if first is None else first, cursor


def _end_of_unknown(
    text: str, folded: str, origin: list[int], cursor: int, later: list[str | None], is_word: bool
) -> int:
    """An unknown token runs up to the tokens that follow it, and never over a space.

    WordPiece gives up on a whole word, and the other algorithms on a run of characters.
    """
    known = list(takewhile(lambda letters: letters is not None, later))
    following = "".join(filter(None, known))
    if not is_word and following and folded.startswith(following, cursor):
        skipped = text[origin[cursor - 1] + 1 if cursor else 0 : origin[cursor]]
        if skipped.strip():  # It stands for a character that folds to nothing.
            return cursor
    for end in range(cursor + 1, len(folded)):
        before, at = origin[end - 1], origin[end]
        if any(_is_space(character, is_word) for character in text[before + 1 : at]):
            return end
        is_break = bool(later) and before < at and _breaks(text[before], text[at])
        may_end = is_break if is_word else bool(following)
        if may_end and folded.startswith(following, end):
            return end
    return len(folded)


def _is_space(character: str, is_word_piece: bool) -> bool:
    """BERT drops invisible formatting characters, and SentencePiece makes spaces of them."""
    category = unicodedata.category(character)
    return character in "\t\n\r" or category[0] == "Z" or (category == "Cf" and not is_word_piece)


def _past_marks(text: str, end: int) -> int:
    while end < len(text) and unicodedata.category(text[end])[0] == "M":
        end += 1
    return end


def _joined(text: str, at: int) -> bool:
    """Whether the characters on both sides of a place belong to one word."""
    return all(
        unicodedata.category(character)[0] in "LMN" and not _is_unspaced(character)
        for character in text[at - 1 : at + 1]
    )


def _breaks(*neighbours: str) -> bool:
    """Whether BERT ends a word between these characters."""
    return any(
        character in string.punctuation
        or unicodedata.category(character)[0] == "P"
        or unicodedata.name(character, "")[:3] == "CJK"
        for character in neighbours
    )


def _is_unspaced(character: str) -> bool:
    return unicodedata.name(character, "").startswith(_UNSPACED)


def _fold(text: str) -> str:
    return "".join(map(_fold_character, text))


@lru_cache(maxsize=4096)
def _fold_character(character: str) -> str:
    folded = ""
    for part in unicodedata.normalize("NFKD", unicodedata.normalize("NFKD", character).casefold()):
        category = unicodedata.category(part)
        if category[0] in "LN":
            folded += part
        elif (category[0] in "PS" or category == "Cn") and part != "\ufffd":
            folded += _SIGN
    return folded
