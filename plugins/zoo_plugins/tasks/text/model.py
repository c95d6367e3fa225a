"""A stored model with its tokenizer: what every text task works with."""

import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NoReturn

import numpy as np

from zoo.plugin import GraphInfo, Model, Run, TaskContext, UsageError, ZooError, report_cut
from zoo_plugins.tasks.scores import Floats
from zoo_plugins.tasks.stored_model import INPUTS_HINT, class_names, main_graph, model_config
from zoo_plugins.tasks.text import graph as text_graph
from zoo_plugins.tasks.text.sentence_modules import Embedder, Module, embedder, listed_modules
from zoo_plugins.tasks.text.sentence_settings import (
    Role,
    SentenceSettings,
    check_is_whole,
    read_sentence_settings,
)
from zoo_plugins.tasks.tokenization.loading import load_tokenizer
from zoo_plugins.tasks.tokenization.tokenizer import Row, Tokenizer
from zoo_plugins.tasks.tokenization.vocabularies import VOCABULARY_FILES


@dataclass(frozen=True, kw_only=True)
class TextModel:
    model: Model
    graph: GraphInfo
    tokenizer: Tokenizer
    config: Mapping[str, Any]
    sentence: SentenceSettings
    run_graph: Run

    @cached_property
    def modules(self) -> list[Module]:
        return listed_modules(self.model.assets)

    @cached_property
    def embed(self) -> Embedder:
        return embedder(self.modules)

    @cached_property
    def vocabulary_size(self) -> int | None:
        return text_graph.table_size(self.graph, "ids", self.config.get("vocab_size"))

    @cached_property
    def _feed(self) -> text_graph.Feed:
        return text_graph.Feed(self.graph, self.config)

    @cached_property
    def _graph_limits(self) -> list[int | None]:
        positions = self.config.get("max_position_embeddings")
        limits = [text_graph.sizes(self.graph, 1).high]
        if isinstance(positions, int) and positions > 0:
            limits.append(positions - text_graph.first_position(self.config))
        return limits

    def room(self, texts: int = 1, limit: int | None = None) -> int | None:
        """How many tokens one text or two may have, or None. `limit` replaces the tokenizer's."""
        limits = [*self._graph_limits, limit or self.tokenizer.max_length]
        if not any(limits):
            return None
        longest = min(filter(None, limits))
        room = longest - len(self.tokenizer.join(*[[]] * texts).ids)
        if room < texts:
            raise ZooError(
                f"{self.model.name} takes {longest} tokens, which leaves no room for text",
                "import it again with a longer sequence, or without `--dim`",
            )
        return room

    def row(self, *texts: str, role: Role | None = None) -> Row:
        """One text or a pair, after any prompt that the model has, and cut to what it takes."""
        settings = self.sentence
        prompted = (settings.prompts.get(role, "") + texts[0], *texts[1:])
        encoded = [self.tokenizer.codec.encode(text) for text in prompted]
        way = settings.text.truncation
        cuts = way not in (False, "do_not_truncate")
        limit = settings.lengths.get(role) if cuts else sys.maxsize
        lengths, room = [len(ids) for ids in encoded], self.room(len(texts), limit)
        if room is not None and sum(lengths) > room:
            if not cuts or min(shares := _shares(lengths, room, way)) < 0:
                raise UsageError(
                    f"the text has {sum(lengths)} tokens, {self.model.name} has room for {room}, "
                    f"and its truncation is {way}",
                    "shorten the text",
                )
            self.warn_of_cut(sum(lengths), room)
            encoded = list(map(self.tokenizer.cut, encoded, shares))
        return self.tokenizer.join(*encoded)

    def warn_of_cut(self, length: int, kept: int, where: str = "") -> None:
        name = self.model.name
        message = f"the text is too long for {name}: cut from {length} tokens to {kept}{where}"
        report_cut(message, length=length, kept=kept, unit="tokens")

    def check(self, row: Row) -> None:
        if not row.ids:
            raise UsageError("the text is empty", "give some words with `--text`")
        size = self.vocabulary_size
        if size and max(row.ids) >= size:
            raise ZooError(
                f"the tokenizer gives the id {max(row.ids)}, but {self.model.name} has only "
                f"{size} tokens: they do not belong together",
                "import the model again with `--tokenizer SOURCE`, naming its own",
            )

    def arrays(self, row: Row) -> dict[str, np.ndarray]:
        """The graph's inputs for a row."""
        self.check(row)
        # A decoder's classifier finds the end of the text by the config's id, and not by the mask.
        named = (self.config.get("pad_token_id"), self.tokenizer.special_id("pad_token"))
        size = self.vocabulary_size or sys.maxsize
        padding = next((each for each in named if isinstance(each, int) and 0 <= each < size), 0)
        return self._feed.arrays(row, padding)

    def run(self, row: Row) -> dict[str, Floats]:
        """The row's floating-point outputs, without the batch axis. Padding is still in them."""
        inputs = self.arrays(row)
        self._refuse_misread_inputs(row)
        outputs = {}
        for name, value in self.run_graph(self.graph.name, inputs).items():
            if isinstance(value, np.ndarray) and value.dtype.kind in "fV" and value.ndim:
                outputs[name] = value[0]
        return outputs

    def output(
        self, outputs: Mapping[str, Floats], names: Sequence[str], rank: int, what: str
    ) -> Floats:
        """The output of one of these names, or else the first of that rank for each row."""
        fitting = {name: value for name, value in outputs.items() if value.ndim == rank}
        if not fitting:
            raise self.lacks(what)
        name = next((name for name in names if name in fitting), next(iter(fitting)))
        return self.finite(fitting[name])

    def finite(self, values: Floats) -> Floats:
        values = np.asarray(values, dtype=np.float64)
        if np.isnan(values).any() or np.isposinf(values).any():
            raise ZooError(
                f"{self.model.name} gave NaN or infinity for this input",
                f"check it with `zoo verify {self.model.name}`, or try another backend",
            )
        return values

    def lacks(self, what: str) -> ZooError:
        names = ", ".join(tensor.name for tensor in self.graph.outputs)
        return ZooError(
            f"{self.model.task} needs {what}, but {self.model.name} gives {names}",
            f"import it again with another `--task`, or {INPUTS_HINT}",
        )

    def labels(self, count: int) -> list[str]:
        """The names of the classes, in the order of the logits."""
        return class_names(self.model, count)

    def _refuse_misread_inputs(self, row: Row) -> None:
        hint = f"import the checkpoint that it was exported from, or {INPUTS_HINT}"
        least = self._feed.shortest
        has_mask = {"mask", "length"} & self._feed.roles.keys()
        if len(row.ids) < least and not has_mask:
            raise ZooError(
                f"the graph takes {least} tokens and no attention mask, so it would read the "
                f"padding after these {len(row.ids)} as text",
                hint,
            )
        if self._feed.misreads_segments:
            raise ZooError(
                "the graph demands token_type_ids, which this model adds to its words, so its "
                "answer would not be the original's",
                hint,
            )


def text_model(context: TaskContext) -> TextModel:
    return context.once(_opened)


def idle_text_model(model: Model) -> TextModel:
    """For a reader of its tokenizer and settings, who has no graph loaded."""

    def run(graph: str, inputs: Mapping[str, Any]) -> NoReturn:
        raise AssertionError(f"the graph {graph} is not loaded")

    return _opened(TaskContext(model=model, run=run, step=run))


def _opened(context: TaskContext) -> TextModel:
    model = context.model
    if not any((model.assets / name).is_file() for name in VOCABULARY_FILES):
        raise ZooError(
            f"{model.name} has no tokenizer, so it cannot read or write text",
            f"run `zoo import {model.source} --tokenizer SOURCE`, or {INPUTS_HINT}",
        )
    config, sentence = model_config(model), read_sentence_settings(model.assets, model.task)
    if context.outdated:
        check_is_whole(model, sentence)
    tokenizer = load_tokenizer(
        model.assets, config, source=model.source, lower_case=sentence.lower_case
    )
    if sentence.truncation_side:
        tokenizer = replace(tokenizer, cuts_left=sentence.truncation_side == "left")
    if not sentence.text.add_special_tokens:
        single, pair = (
            [slot for slot in slots if slot.token_id is None]
            for slots in (tokenizer.single, tokenizer.pair)
        )
        tokenizer = replace(tokenizer, single=single, pair=pair)
    return TextModel(
        model=model,
        graph=main_graph(model),
        tokenizer=tokenizer,
        config=config,
        sentence=sentence,
        run_graph=context.run,
    )


def _shares(lengths: list[int], room: int, way: bool | str) -> list[int]:
    """How much of each text stays. A share is negative where this way cannot make room."""
    if way == "only_second":
        return [lengths[0], room - lengths[0]]
    if way == "only_first" or len(lengths) == 1:
        return [room - sum(lengths[1:]), *lengths[1:]]
    # The longer of two is cut first, and keeps an odd token.
    shorter = min(*lengths, room // 2)
    return [room - shorter, shorter] if lengths[0] > lengths[1] else [shorter, room - shorter]
