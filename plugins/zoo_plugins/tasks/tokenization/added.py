"""Added tokens, found in a text as transformers' tokenizers in Python find them."""

import re
from collections.abc import Iterable, Mapping

from zoo_plugins.tasks.tokenization.settings import AddedToken, Settings


class Vocabulary:
    """A table of ids, and the tokens added to it. One that has no id gets the next."""

    def __init__(
        self, ids: Mapping[str, int], settings: Settings, unnumbered: Iterable[AddedToken]
    ) -> None:
        self.ids = {**ids, **{token.content: index for index, token in settings.numbered.items()}}
        self.added = {token.content: token for token in (*settings.numbered.values(), *unnumbered)}
        for content in self.added:
            self.ids.setdefault(content, len(self.ids))
        self.tokens = {index: token for token, index in self.ids.items()}
        self._special = {content for content, token in self.added.items() if token.special}
        longest_first = sorted(self.added, key=len, reverse=True)
        self._pattern = re.compile("({})".format("|".join(map(re.escape, longest_first))))

    def split(self, text: str) -> list[str]:
        """The added tokens, and the runs of text between them."""
        parts = self._pattern.split(text)
        for at in range(1, len(parts), 2):
            token, (before, after) = self.added[parts[at]], parts[at - 1 : at + 2 : 2]
            parts[at - 1] = before.rstrip() if token.lstrip else before
            parts[at + 1] = after.lstrip() if token.rstrip else after
            if token.single_word and before[-1:].strip(" "):
                parts[at - 1 : at + 1] = parts[at - 1] + token.content, ""
            elif token.single_word and after[:1].strip(" "):
                parts[at : at + 2] = "", token.content + parts[at + 1]
        return list(filter(None, parts))

    def written(self, ids: Iterable[int]) -> str:
        """The tokens one after another, without the special ones."""
        tokens = (self.tokens.get(token_id, "") for token_id in ids)
        return "".join(token for token in tokens if token not in self._special)
