"""The greedy loop, which takes the best token until the text ends, and the stream of its text."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from zoo.plugin import GraphInfo, Model, OnText, Run, UsageError, ZooError, kv_cache, note, warn
from zoo_plugins.tasks.generation.decoder import Decoder
from zoo_plugins.tasks.generation.rules import Rule, rules_for
from zoo_plugins.tasks.generation.settings import read_settings
from zoo_plugins.tasks.stored_model import INPUTS_HINT
from zoo_plugins.tasks.text.model import TextModel
from zoo_plugins.tasks.tokenization.tokenizer import Tokenizer

DEFAULT_NEW_TOKENS = 256


def has_encoder(model: Model) -> bool:
    return {"encoder", "decoder"} <= {graph.name for graph in model.graphs}


class Writer:
    """Writes one answer."""

    def __init__(
        self,
        model: TextModel,
        run_unchecked: Run,
        max_new_tokens: int | None,
        on_text: OnText | None,
    ) -> None:
        self.model = model
        end_token = model.tokenizer.special_id("eos_token")
        self.settings = read_settings(model.model.assets, model.config, end_token)
        self.stream = TextStream(model.tokenizer, on_text)
        self.max_new_tokens = max_new_tokens
        self._run_unchecked = run_unchecked
        if self.settings.ignored:
            note(f"generation is greedy: the model's {', '.join(self.settings.ignored)} is ignored")

    def carry_on(self, prompt: list[int]) -> str:
        """The text that a model without an encoder puts after a prompt."""
        if self.model.config.get("is_encoder_decoder"):
            raise self._lacks("decoder")
        return self._write(self.decoder({}), prompt, prompt)

    def answer(self, inputs: Mapping[str, Any], source: Sequence[int] = ()) -> str:
        """The text that the decoder writes about the encoder's inputs."""
        return self._write(self.decoder(self.encode(inputs)), [self.start_token()], source)

    def graph(self, name: str) -> GraphInfo:
        if not has_encoder(self.model.model):
            raise self._lacks(name)
        return next(graph for graph in self.model.model.graphs if graph.name == name)

    def encode(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        """The encoder's outputs, by the names that a decoder has for them."""
        outputs = self.model.run_graph("encoder", inputs)
        context = {kv_cache.as_input(name): value for name, value in outputs.items()}
        hidden = context.get("last_hidden_state", next(iter(outputs.values())))
        mask = inputs.get("attention_mask")
        if mask is None or mask.shape != hidden.shape[:2]:  # An encoder of sound shortens it.
            mask = np.ones(hidden.shape[:2], np.int64)
        context = {"encoder_hidden_states": hidden, "encoder_attention_mask": mask} | context
        return {
            info.name: context[info.name].astype(info.dtype, copy=False)
            for info in self.graph("decoder").inputs
            if info.name in context
        }

    def decoder(self, context: Mapping[str, Any]) -> Decoder:
        graph = self.graph("decoder") if has_encoder(self.model.model) else self.model.graph
        return Decoder(self.model, graph, self._run_unchecked, context)

    def start_token(self) -> int:
        for token in (self.settings.decoder_start_token_id, self.settings.bos_token_id):
            if token is not None:
                return token
        raise ZooError(
            f"nothing says which token {self.model.model.name}'s decoder starts from",
            "set decoder_start_token_id in its generation_config.json, and import it again",
        )

    def tokens(
        self,
        decoder: Decoder,
        prompt: list[int],
        *,
        max_length: int | None,
        source: Sequence[int] = (),
        last_rules: Sequence[Rule] = (),
    ) -> Iterator[int]:
        """The new tokens, the end token among them."""
        name, start, limit = self.model.model.name, len(prompt), decoder.limit()
        if limit is not None and start >= limit:
            raise UsageError(
                f"the prompt has {start:,} tokens, and {name} takes {limit:,} with its answer",
                "shorten the text",
            )
        wanted = start + self._new_tokens(start, max_length)
        stop = min(wanted, limit or wanted)
        rules = [*rules_for(self.settings, start, stop, list(source)), *last_rules]
        tokens, ends = list(prompt), set(self.settings.end_tokens)
        while len(tokens) < stop:
            scores = decoder.scores(tokens)
            for rule in rules:
                rule(scores, tokens)
            tokens.append(token := int(scores.argmax()))
            if not scores[token] < np.inf:  # A NaN counts as the best.
                self.model.finite(scores.astype(np.float64))
            yield token
            if token in ends or self._meets_a_stop_string(tokens):
                return
        if stop == limit and (stop < wanted or not self.max_new_tokens):
            warn(f"the text stops at {name}'s limit of {limit:,} tokens")
        elif not self.max_new_tokens:
            note(f"the text stops after {stop - start:,} tokens; --max-new-tokens allows more")

    def _write(self, decoder: Decoder, prompt: list[int], source: Sequence[int]) -> str:
        longest = self.settings.max_length
        for token in self.tokens(decoder, prompt, max_length=longest, source=source):
            self.stream.add([token])
        return self.stream.finish()

    def _meets_a_stop_string(self, tokens: list[int]) -> bool:
        """Whether one ends within the last token. It may begin in the prompt."""
        given, tokenizer = self.settings.stop_strings, self.model.tokenizer
        for stop in filter(None, [given] if isinstance(given, str) else given):
            # A token has at least a byte, and decoders drop a space from the first.
            tail = tokens[-len(stop.encode()) - 1 :]
            before, text = (tokenizer.codec.decode(part) for part in (tail[:-1], tail))
            start = max(len(before.rstrip("\ufffd")) - len(stop) + 1, 0)
            if stop in text[start:] or stop == tokenizer.codec.word(tokens[-1]):
                return True
        return False

    def _new_tokens(self, start: int, max_length: int | None) -> int:
        left = max((max_length or 0) - start, 0)
        return self.max_new_tokens or self.settings.max_new_tokens or left or DEFAULT_NEW_TOKENS

    def _lacks(self, graph: str) -> ZooError:
        model = self.model.model
        return ZooError(
            f"{model.name} needs an encoder and a decoder for {model.task}, and has no graph "
            f"called {graph}",
            f"import the checkpoint that it was exported from, or {INPUTS_HINT}",
        )


_BYTE_TOKEN = re.compile(r"<0x[0-9A-F]{2}>")
_MAY_BE_CLEANED_UP = re.compile(r"( \S{0,2})+\Z")
"""A space that could still turn out to stand before `n't` or a comma."""


class TextStream:
    def __init__(self, tokenizer: Tokenizer, on_text: OnText | None) -> None:
        self._tokenizer, self._on_text = tokenizer, on_text
        self._tokens: list[int] = []
        self._shown = ""

    def add(self, tokens: Iterable[int]) -> None:
        self._tokens += tokens
        if self._on_text is not None and self._tokens:
            self._show(self._settled())

    def finish(self) -> str:
        """The whole text."""
        self._show(text := self._tokenizer.decode(self._tokens))
        return text

    def _settled(self) -> str:
        codec, last = self._tokenizer.codec, self._tokens[-1]
        # A run of byte tokens is decoded as one, so a later byte can change all of it. A
        # special token, which has no text, does not end the run.
        if _BYTE_TOKEN.fullmatch(codec.word(last)) or not self._tokenizer.decode([last]):
            return self._shown
        # Half a character decodes to U+FFFD until its other tokens come.
        text = self._tokenizer.decode(self._tokens).rstrip("\ufffd")
        return _MAY_BE_CLEANED_UP.sub("", text) if self._tokenizer.cleans_up else text

    def _show(self, text: str) -> None:
        if self._on_text is not None and len(text) > len(self._shown):
            piece, self._shown = text[len(self._shown) :], text
            self._on_text(piece)
