"""The programs of models that read text."""

from typing import Any

import numpy as np

from zoo.plugin import Item, Model, TaskContext, ZooError
from zoo_plugins.exporters.transformers_js.programs.program import (
    AS_ONNX,
    BEST_CLASSES,
    Program,
    literal,
    one_text,
    opening_of,
)
from zoo_plugins.exporters.transformers_js.tokenizer import longest_row
from zoo_plugins.tasks.scores import ranked_texts
from zoo_plugins.tasks.stored_model import entailment_class
from zoo_plugins.tasks.text.classifiers import ranking_activation
from zoo_plugins.tasks.text.embeddings import unpooled_tokens
from zoo_plugins.tasks.text.model import TextModel, idle_text_model
from zoo_plugins.tasks.text.sentence_settings import Role
from zoo_plugins.tasks.text.tokens import QuestionAnswering, TokenClassification

_TEXT = "What a fine day."


def _with_pairs(model: TextModel, task: str | None) -> str:
    """Only a few of its tokenizers tell two texts apart unasked."""
    has_segments = any(slot.segment for slot in model.tokenizer.pair)
    return opening_of(task) + "\npipe.tokenizer.return_token_type_ids = true;" * has_segments


def embedding(stored: Model) -> Program:
    model, opening = idle_text_model(stored), opening_of("feature-extraction")
    if not model.modules and stored.task != "sentence-similarity":
        body = "const answer = async (text) => (await pipe(text)).tolist()[0]; // By token."
        return Program(opening=opening, answer=body, example=[_TEXT])
    sentence = model.sentence
    roles: list[Role | None] = [None, "query", "document"]
    prompts = {role or "default": sentence.prompts.get(role, "") for role in roles}
    skipped = {role or "default": unpooled_tokens(model, role) for role in roles}
    has_prompts = any(prompts.values())
    text = "prompts[role] + text" if has_prompts else "text"
    lines = [f"const prompts = {literal(prompts)};"] if has_prompts else []
    lines += [f"const promptTokens = {literal(skipped)};"] if any(skipped.values()) else []
    role = ', role = "default"' if has_prompts else ""
    shortened = f".slice(0, {sentence.truncate_dim})" if sentence.truncate_dim else ""
    lines += [
        f"async function answer(text{role}) {{",
        *(f"  {line}" for line in _pooling(model, text, any(skipped.values()))),
        f"  return vectors.tolist()[0]{shortened};",
        "}",
    ]
    return Program(opening=opening, answer="\n".join(lines), example=[_TEXT])


def _pooling(model: TextModel, text: str, skips_prompt: bool) -> list[str]:
    """Lines that make `vectors`: by the pipeline's options if they can, and else by the graph."""
    later = {module.kind for module in model.modules[1:]} - {"Dropout"}
    outputs = {info.name for info in model.graph.outputs}
    is_plain = later <= {"Normalize"} and bool(outputs & {"last_hidden_state", "token_embeddings"})
    mode = "+".join(model.embed.modes) if is_plain else None
    if mode in ("mean", "cls") and not skips_prompt:
        options = f'{{ pooling: "{mode}", normalize: {literal(bool(later))} }}'
        return [f"const vectors = await pipe({text}, {options});"]
    if "sentence_embedding" in outputs and not skips_prompt:
        return [
            f"const inputs = pipe.tokenizer({text}, {{ truncation: true }});",
            "const vectors = (await pipe.model(inputs)).sentence_embedding;",
        ]
    pooled = {"mean": "mean(1)", "cls": "slice(null, 0)", "lasttoken": "slice(null, -1)"}
    if mode not in pooled:
        kinds = ", ".join(module.kind for module in model.modules)
        raise ZooError(
            f"transformers.js cannot apply {model.model.name}'s modules ({kinds}) "
            + ("to a text without its prompt" if skips_prompt else "and its graph lacks them"),
            AS_ONNX if skips_prompt else "import the checkpoint that it was exported from",
        )
    after_prompt = ".slice(null, [promptTokens[role], null])" * skips_prompt
    return [
        f"const tokens = (await pipe({text})){after_prompt};",
        f"const vectors = tokens.{pooled[mode]}{'.normalize(2, -1)' * bool(later)};",
    ]


def _activated(model: Model, name: str) -> str:
    """The method of a tensor that does what this module of torch does."""
    methods = {"Identity": "", "Sigmoid": ".sigmoid()"}
    if (method := methods.get(name.rpartition(".")[2])) is None:
        raise ZooError(f"transformers.js lacks {model.name}'s activation, {name}", AS_ONNX)
    return method


def classes(stored: Model) -> Program:
    model = idle_text_model(stored)
    if entailment_class(stored) is not None:
        return _chosen_labels(model)
    answer = "const answer = (text) => pipe(text, { top_k: 5 });"
    if model.sentence.activation or model.config.get("problem_type") == "regression":
        activated = _activated(stored, model.sentence.activation or "Identity")
        answer = f"""
// The pipeline's own call would apply a softmax.
async function answer(text) {{
  const {{ logits }} = await pipe.model(pipe.tokenizer(text, {{ truncation: true }}));
  return logits{activated}.tolist()[0]{BEST_CLASSES};
}}"""
    return Program(opening=opening_of("text-classification"), answer=answer, example=[_TEXT])


def _chosen_labels(model: TextModel) -> Program:
    return Program(
        settings={"labels": ["travel", "science", "a complaint"]},
        opening=_with_pairs(model, "zero-shot-classification"),
        answer="const answer = (text, labels) => pipe(text, labels);",
        example=[_TEXT, ["weather", "sport"]],
        arguments=lambda item, given, _: one_text(item) and [item.texts[0], given["labels"]],
        read=lambda found, _: [
            {"label": label, "score": score}
            for label, score in zip(found["labels"], found["scores"], strict=True)
        ],
    )


def ranking(stored: Model) -> Program:
    model = idle_text_model(stored)
    scores = f"logits{_activated(stored, ranking_activation(model))}.tolist().flat()"
    if (model.graph.outputs[0].shape or (None,))[-1] == 2:  # The second class is "relevant".
        scores = "logits.tolist().map(([no, yes]) => 1 / (1 + Math.exp(no - yes)))"
    return Program(
        opening=_with_pairs(model, "text-classification"),
        answer=f"""
async function answer(query, passages) {{
  const options = {{ text_pair: passages, padding: true, truncation: true }};
  const {{ logits }} = await pipe.model(pipe.tokenizer(passages.map(() => query), options));
  return {scores}; // A score for each passage.
}}""",
        example=["Who sings?", ["Ada sings.", "It rains."]],
        arguments=lambda item, *_: [item.texts[0], item.texts[1:]],
        read=lambda found, item: ranked_texts(item.texts[1:], np.array(found)),
    )


def blanks(stored: Model) -> Program:
    tokenizer = idle_text_model(stored).tokenizer
    mask = tokenizer.special.get("mask_token", "[MASK]")

    def arguments(item: Item, *_: object) -> list[str] | None:
        text = item.texts[0].replace("[MASK]", mask)
        return [text] if text.count(mask) == 1 else None

    return Program(
        opening=opening_of(stored.task),
        answer="const answer = (text) => pipe(text);",
        example=[f"Paris is the {mask} of France."],
        arguments=arguments,
        read=lambda found, _: [
            {"label": tokenizer.codec.word(each["token"]), "score": each["score"]} for each in found
        ],
    )


def spans(stored: Model) -> Program:
    """The loader gives no places in the text, so zoo's task finds them from the loader's scores."""
    model, asks = idle_text_model(stored), stored.task == "question-answering"

    def arguments(item: Item, *_: object) -> list[str] | None:
        row = model.tokenizer.join(*map(model.tokenizer.codec.encode, item.texts))
        return list(item.texts) if len(row.ids) <= (longest_row(model) or len(row.ids)) else None

    def read(found: Any, item: Item) -> Any:
        outputs = {name: np.array(value, np.float32) for name, value in found.items()}
        context = TaskContext(model=stored, run=lambda *_: outputs, step=lambda *_: outputs)
        try:
            return (QuestionAnswering() if asks else TokenClassification()).answer(context, item)
        except ZooError:  # It has made fewer tokens of the text.
            return [{"label": "other tokens", "score": 0.0, "start": 0, "end": 0}]

    return Program(
        opening=_with_pairs(model, stored.task) if asks else opening_of(stored.task),
        answer="const answer = (question, context) => pipe(question, context);"
        if asks
        else 'const answer = (text) => pipe(text, { aggregation_strategy: "simple" });',
        example=["Who sings?", "Ada sings."] if asks else ["Ada lives in London."],
        arguments=arguments,
        checked="""answer(...given)
            .then(() => pipe.model(pipe.tokenizer(given[0], { text_pair: given[1] })))
            .then((outputs) => Object.entries(outputs).map(([k, v]) => [k, v.tolist()]))
            .then(Object.fromEntries)""",
        read=read,
    )
