"""The programs of models that write."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from zoo.plugin import Item, Model, ZooError, kv_cache
from zoo_plugins.exporters.transformers_js.programs.program import (
    AS_ONNX,
    Given,
    Program,
    literal,
    opening_of,
)
from zoo_plugins.tasks import examples
from zoo_plugins.tasks.generation.chat import template_source
from zoo_plugins.tasks.generation.languages import missing_languages
from zoo_plugins.tasks.generation.writer import generation_settings
from zoo_plugins.tasks.text.model import TextModel, idle_text_model

_UNFOLLOWED = {
    "num_beams": 1,
    "encoder_no_repeat_ngram_size": 0,
    "encoder_repetition_penalty": 1.0,
    "sequence_bias": (),
    "stop_strings": (),
}
"""Settings of generation that transformers.js passes over, each with the value that is off."""


def writing(model: TextModel, program: Program, options: Given | None = None) -> Program:
    """`program`, whose `answer` takes the options of generation last."""
    stored = model.model
    decoder = next((graph for graph in stored.graphs if "decoder" in graph.name), model.graph)
    if not kv_cache.carried(decoder) or kv_cache.states(decoder):
        raise ZooError(
            f"transformers.js writes with a cache of keys and values, and {stored.name} has "
            + ("one of another kind" if kv_cache.states(decoder) else "none"),
            AS_ONNX,
        )
    own = generation_settings(model)
    off = {key: value for key, value in _UNFOLLOWED.items() if getattr(own, key) != value}
    options = {"max_new_tokens": 64, **({"do_sample": False} if own.do_sample else {})} | {
        **(options or {})
    }

    def arguments(item: Item, given: Given, room: Path) -> list[Any] | None:
        first = program.arguments(item, given, room)
        return first and [*first, options | {k: v for k, v in given.items() if k not in off}]

    return replace(
        program,
        example=[*program.example, options],
        arguments=arguments,
        settings={**program.settings, **off},
        limits=[
            *program.limits,
            *(
                f"the model sets {key}={getattr(own, key)}, which transformers.js passes over: "
                f"it writes what the original does with {key}={literal(value)}"
                for key, value in off.items()
            ),
        ],
    )


def written_text(stored: Model) -> Program:
    model = idle_text_model(stored)
    if any(graph.name == "encoder" for graph in stored.graphs):
        return _rewriting(model)
    if template_source(stored.assets, False):
        answer = """
async function answer(messages, options) {
  const [{ generated_text }] = await pipe(messages, options);
  return generated_text.at(-1).content;
}"""
        program = Program(
            opening=opening_of("text-generation"),
            answer=answer,
            example=[[{"role": "user", "content": "What is the capital of France?"}]],
            arguments=lambda item, *_: [_messages(item)],
        )
    else:
        answer = """
async function answer(text, options) {
  const [{ generated_text }] = await pipe(text, { return_full_text: false, ...options });
  return generated_text;
}"""
        opening = opening_of("text-generation")
        program = Program(opening=opening, answer=answer, example=["Once upon a time"])
    return writing(model, program)


def _messages(item: Item) -> Sequence[Given]:
    return item.messages or [{"role": "user", "content": item.texts[0]}]


def _rewriting(model: TextModel) -> Program:
    """Only the pipeline for translation takes languages, and that for summaries adds prefixes."""
    languages = missing_languages(model, generation_settings(model))
    task, key = ("translation", "translation_text")
    if not languages:
        task, key = ("text2text-generation", "generated_text")
    program = Program(
        opening=opening_of(task),
        answer=f"const answer = async (text, options) => (await pipe(text, options))[0].{key};",
        example=examples.translation(model.model).texts,
    )
    return writing(model, program, languages)
