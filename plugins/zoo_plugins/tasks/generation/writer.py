"""Writes one answer: from the encoder's inputs or a prompt, through a search, to the text."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from zoo.plugin import GraphInfo, Model, TaskContext, UsageError, ZooError, kv_cache, note, warn
from zoo_plugins.tasks.generation.decoder import Decoder
from zoo_plugins.tasks.generation.languages import between_languages
from zoo_plugins.tasks.generation.prefixes import prefixes_of
from zoo_plugins.tasks.generation.rules import Rule, Tokens
from zoo_plugins.tasks.generation.search import Search
from zoo_plugins.tasks.generation.settings import (
    Settings,
    overridden,
    read_settings,
    refuse_unfollowed,
)
from zoo_plugins.tasks.generation.stream import TextStream
from zoo_plugins.tasks.stored_model import INPUTS_HINT
from zoo_plugins.tasks.text.model import TextModel, text_model

_OF_SAMPLING = (
    "temperature",
    "top_k",
    "top_p",
    "min_p",
    "typical_p",
    "epsilon_cutoff",
    "eta_cutoff",
)
DEFAULT_NEW_TOKENS = 256


def has_encoder(model: Model) -> bool:
    return {"encoder", "decoder"} <= {graph.name for graph in model.graphs}


def own_settings(context: TaskContext) -> Settings:
    return generation_settings(text_model(context))


def generation_settings(model: TextModel) -> Settings:
    return read_settings(model.model.assets, model.config, model.tokenizer.special_id("eos_token"))


class Writer:
    """`given` has the user's options."""

    def __init__(self, context: TaskContext, given: Mapping[str, Any]) -> None:
        self.given, self._context = given, context
        settings = overridden(context.once(own_settings), given)
        self.model, self.settings = between_languages(text_model(context), settings, given)
        self.stream = TextStream(self.model.tokenizer, context.on_text)
        stops = self.settings.stop_strings
        self._stop_strings = list(filter(None, [stops] if isinstance(stops, str) else stops))

    def carry_on(self, prompt: list[int]) -> str:
        """The text that a model without an encoder puts after a prompt."""
        if self.model.config.get("is_encoder_decoder"):
            raise self._lacks("decoder")
        decoder = self.decoder({})
        if self._context.remembers:
            decoder.resume(self._context.once(prefixes_of), np.array(prompt))
        return self.write(decoder, prompt, prompt)

    def answer(self, inputs: Mapping[str, Any], source: Sequence[int] = ()) -> str:
        """The text that the decoder writes about the encoder's inputs."""
        return self.write(self.decoder(self.encode(inputs)), [self.start_token()], source)

    def write(self, decoder: Decoder, prompt: list[int], source: Sequence[int]) -> str:
        longest = self.settings.max_length
        for token in self.tokens(decoder, prompt, max_length=longest, source=source):
            self.stream.add([token])
        return self.stream.finish()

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
        return Decoder(self.model, graph, self._context.step, context)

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
        self._check_settings()
        name, start, limit = self.model.model.name, len(prompt), decoder.limit()
        if limit is not None and start >= limit:
            raise UsageError(
                f"the prompt has {start:,} tokens, and {name} takes {limit:,} with its answer",
                "shorten the text",
            )
        wanted = start + self._new_tokens(start, max_length)
        stop = min(wanted, limit or wanted)
        search = Search(
            settings=self.settings,
            decoder=decoder,
            prompt=(tokens := np.array(prompt, np.int64)),
            source=np.array(source, np.int64),
            stop=stop,
            last_rules=last_rules,
            has_ended=self._has_ended,
            check_finite=lambda scores: self.model.finite(scores.astype(np.float64)),
        )
        for tokens in search:
            yield int(tokens[-1])
        decoder.remember(tokens)
        if self._has_ended(tokens):
            return
        is_the_users = self.given.get("max_new_tokens") or self.given.get("max_length")
        if stop == limit and (stop < wanted or not is_the_users):
            warn(f"the text stops at {name}'s limit of {limit:,} tokens")
        elif not is_the_users:
            note(f"the text stops after {stop - start:,} tokens; --max-new-tokens allows more")

    def _check_settings(self) -> None:
        refuse_unfollowed(self.settings, self.given)
        idle = [key for key in _OF_SAMPLING if key in self.given]
        if idle and not (self.settings.do_sample or "do_sample" in self.given):
            note(f"{', '.join(idle)} acts only on sampling, which --set do_sample=true turns on")

    def _has_ended(self, tokens: Tokens) -> bool:
        """A stop string has to end within the last token. It may begin in the prompt."""
        if (last := int(tokens[-1])) in self.settings.end_tokens:
            return True
        tokenizer = self.model.tokenizer
        for stop in self._stop_strings:
            # A token has at least a byte, and decoders drop a space from the first.
            tail = tokens[-len(stop.encode()) - 1 :].tolist()
            before, text = (tokenizer.codec.decode(part) for part in (tail[:-1], tail))
            start = max(len(before.rstrip("\ufffd")) - len(stop) + 1, 0)
            if stop in text[start:] or stop == tokenizer.codec.word(last):
                return True
        return False

    def _new_tokens(self, start: int, max_length: int | None) -> int:
        left = max((max_length or 0) - start, 0)
        if self.given.get("max_length") and not (left or self.settings.max_new_tokens):
            raise UsageError(
                f"the prompt has {start:,} tokens, and max_length is {max_length}",
                "give --max-new-tokens, which does not count the prompt",
            )
        return self.settings.max_new_tokens or left or DEFAULT_NEW_TOKENS

    def _lacks(self, graph: str) -> ZooError:
        model = self.model.model
        return ZooError(
            f"{model.name} needs an encoder and a decoder for {model.task}, and has no graph "
            f"called {graph}",
            f"import the checkpoint that it was exported from, or {INPUTS_HINT}",
        )
