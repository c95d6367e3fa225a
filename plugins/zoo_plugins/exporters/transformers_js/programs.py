"""For each task, the JavaScript that gives the original's answer, and how to read what it gives."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from zoo.plugin import Item, Model, TaskContext, ZooError, kv_cache
from zoo_plugins.exporters.transformers_js.tokenizer import longest_row, opened
from zoo_plugins.tasks import examples, samples
from zoo_plugins.tasks.generation.chat import template_source
from zoo_plugins.tasks.generation.languages import missing_languages
from zoo_plugins.tasks.generation.settings import Settings, read_settings
from zoo_plugins.tasks.scores import ranked_texts
from zoo_plugins.tasks.stored_model import entailment_class, model_config
from zoo_plugins.tasks.text.classifiers import ranking_activation
from zoo_plugins.tasks.text.embeddings import unpooled_tokens
from zoo_plugins.tasks.text.model import TextModel
from zoo_plugins.tasks.text.sentence_settings import Role
from zoo_plugins.tasks.text.tokens import QuestionAnswering, TokenClassification

PACKAGE = "@huggingface/transformers"
Given = Mapping[str, Any]

_SAMPLES = Path(samples.__file__).parent
_PICTURE, _SOUND = "example.jpg", "example.pcm"
_TEXT = "What a fine day."
_AS_ONNX = "`--to onnx` exports it for ONNX Runtime, which also runs in a browser"
_LAYOUTS = (
    {"model"},
    {"encoder", "decoder"},
    {"text_model", "vision_model"},
    {"embed_tokens", "vision_encoder", "decoder_model_merged"},
)
_UNFOLLOWED = {
    "num_beams": 1,
    "encoder_no_repeat_ngram_size": 0,
    "encoder_repetition_penalty": 1.0,
    "sequence_bias": (),
    "stop_strings": (),
}
"""Settings of generation that transformers.js passes over, each with the value that is off."""


def _one_text(item: Item, *_: object) -> list[Any] | None:
    return list(item.texts) if len(item.texts) == 1 else None


@dataclass(frozen=True, kw_only=True)
class Program:
    opening: str
    """Loads the folder. `(OPTIONS)` is where the options of loading go."""
    answer: str
    """Defines the function `answer`."""
    example: Sequence[Any]
    """Arguments for it."""
    arguments: Callable[[Item, Given, Path], list[Any] | None] = _one_text
    """Those for an item and the task's settings, or None. It may put files into the folder."""
    read: Callable[[Any, Item], Any] = lambda found, _: found
    """Gives what `checked` gave the form of the task's answer."""
    checked: str = "answer(...given)"
    names: str = "pipeline"
    """What it imports."""
    files: Mapping[str, bytes] = field(default_factory=dict)
    """What the example reads."""
    settings: Given = field(default_factory=dict)
    limits: Sequence[str] = ()
    """Where the loader cannot do what the original does."""

    def code(self, options: str = "") -> str:
        opening = self.opening.replace(", (OPTIONS)", options and f", {options}")
        return f"{opening}\n\n{self.answer.strip()}"

    def snippet(self, dtypes: Sequence[str]) -> str:
        lines = [f'import {{ {self.names} }} from "{PACKAGE}";', ""]
        if "readFileSync" in self.answer:
            lines.insert(0, 'import { readFileSync } from "node:fs";')
        if others := " or ".join(f'{{ dtype: "{dtype}" }}' for dtype in dtypes[1:]):
            lines.append(f'// After "./", {others} takes smaller files.')
        call = f"console.log(await answer({', '.join(map(_js, self.example))}));"
        return "\n".join([*lines, self.code(), "", call])


def program_for(model: Model) -> Program:
    if (make := _PROGRAMS.get(str(model.task))) is None:
        raise ZooError(
            f"zoo writes no transformers.js folder for {model.name}, "
            + (f"whose task is {model.task}" if model.task else "which has no task"),
            _AS_ONNX,
        )
    config, graphs = model_config(model), {graph.name for graph in model.graphs}
    if "model_type" not in config and "pretrained_cfg" not in config:
        raise ZooError(
            f"transformers.js goes by config.json's model_type, and {model.name} has none", _AS_ONNX
        )
    if graphs not in _LAYOUTS or ("text_model" in graphs) != (make is _matching):
        raise ZooError(
            f"transformers.js cannot do {model.task} with the graphs {', '.join(sorted(graphs))}",
            "import the checkpoint itself, without `--task`",
        )
    return make(model)


def reads_text(model: Model) -> bool:
    names = (info.name for graph in model.graphs for info in graph.inputs)
    return model.task == "automatic-speech-recognition" or "input_ids" in names


def _js(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)


def _pipeline(task: str | None) -> str:
    return f'const pipe = await pipeline("{task}", "./", (OPTIONS));'


def _with_pairs(model: TextModel, task: str | None) -> str:
    """Only a few of its tokenizers tell two texts apart unasked."""
    has_segments = any(slot.segment for slot in model.tokenizer.pair)
    return _pipeline(task) + "\npipe.tokenizer.return_token_type_ids = true;" * has_segments


def _embedding(stored: Model) -> Program:
    model, opening = opened(stored), _pipeline("feature-extraction")
    if not model.modules and stored.task != "sentence-similarity":
        body = "const answer = async (text) => (await pipe(text)).tolist()[0]; // By token."
        return Program(opening=opening, answer=body, example=[_TEXT])
    sentence = model.sentence
    roles: list[Role | None] = [None, "query", "document"]
    prompts = {role or "default": sentence.prompts.get(role, "") for role in roles}
    skipped = {role or "default": unpooled_tokens(model, role) for role in roles}
    has_prompts = any(prompts.values())
    text = "prompts[role] + text" if has_prompts else "text"
    lines = [f"const prompts = {_js(prompts)};"] if has_prompts else []
    lines += [f"const promptTokens = {_js(skipped)};"] if any(skipped.values()) else []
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
        options = f'{{ pooling: "{mode}", normalize: {_js(bool(later))} }}'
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
            _AS_ONNX if skips_prompt else "import the checkpoint that it was exported from",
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
        raise ZooError(f"transformers.js lacks {model.name}'s activation, {name}", _AS_ONNX)
    return method


def _classes(stored: Model) -> Program:
    model = opened(stored)
    if entailment_class(stored) is not None:
        return _chosen_labels(model)
    answer = "const answer = (text) => pipe(text, { top_k: 5 });"
    if model.sentence.activation or model.config.get("problem_type") == "regression":
        answer = f"""
// The pipeline's own call would apply a softmax.
async function answer(text) {{
  const {{ logits }} = await pipe.model(pipe.tokenizer(text, {{ truncation: true }}));
  return logits{_activated(stored, model.sentence.activation or "Identity")}.tolist()[0]
    .map((score, at) => ({{ label: pipe.model.config.id2label?.[at] ?? `LABEL_${{at}}`, score }}))
    .sort((a, b) => b.score - a.score)
    .slice(0, 5);
}}"""
    return Program(opening=_pipeline("text-classification"), answer=answer, example=[_TEXT])


def _chosen_labels(model: TextModel) -> Program:
    return Program(
        settings={"labels": ["travel", "science", "a complaint"]},
        opening=_with_pairs(model, "zero-shot-classification"),
        answer="const answer = (text, labels) => pipe(text, labels);",
        example=[_TEXT, ["weather", "sport"]],
        arguments=lambda item, given, _: _one_text(item) and [item.texts[0], given["labels"]],
        read=lambda found, _: [
            {"label": label, "score": score}
            for label, score in zip(found["labels"], found["scores"], strict=True)
        ],
    )


def _ranking(stored: Model) -> Program:
    model = opened(stored)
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


def _blanks(stored: Model) -> Program:
    tokenizer = opened(stored).tokenizer
    mask = tokenizer.special.get("mask_token", "[MASK]")

    def arguments(item: Item, *_: object) -> list[str] | None:
        text = item.texts[0].replace("[MASK]", mask)
        return [text] if text.count(mask) == 1 else None

    return Program(
        opening=_pipeline(stored.task),
        answer="const answer = (text) => pipe(text);",
        example=[f"Paris is the {mask} of France."],
        arguments=arguments,
        read=lambda found, _: [
            {"label": tokenizer.codec.word(each["token"]), "score": each["score"]} for each in found
        ],
    )


def _spans(stored: Model) -> Program:
    """The loader gives no places in the text, so zoo's task finds them from the loader's scores."""
    model, asks = opened(stored), stored.task == "question-answering"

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
        opening=_with_pairs(model, stored.task) if asks else _pipeline(stored.task),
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


def _writing(model: TextModel, program: Program, options: Given | None = None) -> Program:
    """`program`, whose `answer` takes the options of generation last."""
    stored = model.model
    decoder = next((graph for graph in stored.graphs if "decoder" in graph.name), model.graph)
    if not kv_cache.carried(decoder) or kv_cache.states(decoder):
        raise ZooError(
            f"transformers.js writes with a cache of keys and values, and {stored.name} has "
            + ("one of another kind" if kv_cache.states(decoder) else "none"),
            _AS_ONNX,
        )
    own = _own_settings(model)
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
                f"it writes what the original does with {key}={_js(value)}"
                for key, value in off.items()
            ),
        ],
    )


def _own_settings(model: TextModel) -> Settings:
    return read_settings(model.model.assets, model.config, model.tokenizer.special_id("eos_token"))


def _text(stored: Model) -> Program:
    model = opened(stored)
    if any(graph.name == "encoder" for graph in stored.graphs):
        return _rewriting(model)
    if template_source(stored.assets, False):
        answer = """
async function answer(messages, options) {
  const [{ generated_text }] = await pipe(messages, options);
  return generated_text.at(-1).content;
}"""
        program = Program(
            opening=_pipeline("text-generation"),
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
        opening = _pipeline("text-generation")
        program = Program(opening=opening, answer=answer, example=["Once upon a time"])
    return _writing(model, program)


def _messages(item: Item) -> Sequence[Given]:
    return item.messages or [{"role": "user", "content": item.texts[0]}]


def _rewriting(model: TextModel) -> Program:
    """Only the pipeline for translation takes languages, and that for summaries adds prefixes."""
    languages = missing_languages(model, _own_settings(model))
    task, key = ("translation", "translation_text")
    if not languages:
        task, key = ("text2text-generation", "generated_text")
    program = Program(
        opening=_pipeline(task),
        answer=f"const answer = async (text, options) => (await pipe(text, options))[0].{key};",
        example=examples.translation(model.model).texts,
    )
    return _writing(model, program, languages)


def _picture(item: Item, *_: object) -> list[str] | None:
    """Its path. The samples and the user's data are files."""
    is_file = len(item.images) == 1 and isinstance(item.images[0], Path)
    return [str(item.images[0].resolve())] if is_file else None


def _of_a_picture(stored: Model, answer: str) -> Program:
    return Program(
        opening=_pipeline(stored.task),
        answer=f"// A path, a URL, a Blob or a canvas.\nconst answer = {answer};",
        example=[_PICTURE],
        arguments=_picture,
        files={_PICTURE: (_SAMPLES / "photographs/cat.jpg").read_bytes()},
    )


def _picture_classes(stored: Model) -> Program:
    from zoo_plugins.tasks.media import stored_settings

    stated = (stored_settings(stored, "image_processor") or {}).get("function_to_apply")
    problem = model_config(stored).get("problem_type") or "single_label_classification"
    if (
        (stated or "softmax") == "softmax"
        and problem.startswith("single")
        and len(stored.labels) != 1
    ):
        return _of_a_picture(stored, "(image) => pipe(image)")
    is_plain = stated == "none" or (not stated and problem == "regression")
    answer = f"""async (image) => {{
  // The pipeline's own call would apply a softmax.
  const {{ logits }} = await pipe.model(await pipe.processor(await RawImage.read(image)));
  return logits{"" if is_plain else ".sigmoid()"}.tolist()[0]
    .map((score, at) => ({{ label: pipe.model.config.id2label?.[at] ?? `LABEL_${{at}}`, score }}))
    .sort((a, b) => b.score - a.score)
    .slice(0, 5);
}}"""
    return replace(_of_a_picture(stored, answer), names="pipeline, RawImage")


def _objects(stored: Model) -> Program:
    return _of_a_picture(stored, "(image) => pipe(image, { threshold: 0.5 })")


def _picture_vectors(stored: Model) -> Program:
    return _of_a_picture(stored, "async (image) => (await pipe(image)).tolist()[0]")


def _caption(stored: Model) -> Program:
    answer = "async (image, options) => (await pipe(image, options))[0].generated_text"
    return _writing(opened(stored), _of_a_picture(stored, answer))


def _matching(stored: Model) -> Program:
    options = '{ hypothesis_template: "This is a photo of {}." }'
    return replace(
        _of_a_picture(stored, f"(image, labels) =>\n  pipe(image, labels, {options})"),
        example=[_PICTURE, ["a cat", "a dog"]],
        arguments=lambda item, given, _: (at := _picture(item)) and [*at, given["labels"]],
    )


def _chat_about_a_picture(stored: Model) -> Program:
    """transformers.js has no pipeline for this."""
    program = replace(
        _of_a_picture(stored, ""),
        names="AutoModelForImageTextToText, AutoProcessor, RawImage",
        opening='const processor = await AutoProcessor.from_pretrained("./");\n'
        'const model = await AutoModelForImageTextToText.from_pretrained("./", (OPTIONS));',
        answer="""
async function answer(image, text, options) {
  const messages = [{ role: "user", content: [{ type: "image" }, { type: "text", text }] }];
  const prompt = processor.apply_chat_template(messages, { add_generation_prompt: true });
  const inputs = await processor(ARGUMENTS);
  const tokens = await model.generate({ ...inputs, ...options });
  const written = tokens.slice(null, [inputs.input_ids.dims[1], null]);
  return processor.batch_decode(written, { skip_special_tokens: true })[0];
}""".replace(
            "ARGUMENTS",
            "await RawImage.read(image), prompt"
            if model_config(stored)["model_type"] == "llava"
            else "prompt, [await RawImage.read(image)]",
        ),
        example=[_PICTURE, "What is in this picture?"],
        arguments=lambda item, *_: (
            None if item.messages else (at := _picture(item)) and [*at, item.texts[0]]
        ),
    )
    return _writing(opened(stored), program)


def _of_a_sound(stored: Model, parameters: str, result: str) -> Program:
    from zoo_plugins.tasks.sound.extractors import extractor_of
    from zoo_plugins.tasks.sound.features import load_sound

    def samples_of(sound: Any) -> bytes:
        return load_sound(stored, sound).astype("<f4").tobytes()

    def arguments(item: Item, _: Given, room: Path) -> list[str]:
        (path := room / f"{id(item)}.pcm").write_bytes(samples_of(item.sounds[0]))
        return [str(path)]

    rate = extractor_of(stored).sampling_rate
    return Program(
        opening=_pipeline(stored.task),
        answer=f"""
// In a browser, `pipe` takes the URL of a recording. Node decodes none, so it is given samples:
// ffmpeg -i talk.mp3 -ac 1 -ar {rate} -f f32le talk.pcm
async function answer({parameters}) {{
  const sound = new Float32Array(new Uint8Array(readFileSync(file)).buffer);
  return {result};
}}""",
        example=[_SOUND],
        arguments=arguments,
        files={_SOUND: samples_of(_SAMPLES / "speech/austen-2.ogg")},
    )


def _sound_classes(stored: Model) -> Program:
    return _of_a_sound(stored, "file", "pipe(sound)")


def _speech(stored: Model) -> Program:
    if len(stored.graphs) == 1:
        raise ZooError(f"zoo writes no transformers.js folder for {stored.name}'s CTC", _AS_ONNX)
    model = opened(stored)
    chunks = "chunk_length_s: 30, " * (model.config["model_type"] == "whisper")
    result = f"(await pipe(sound, {{ {chunks}...options }})).text"
    program, own = _of_a_sound(stored, "file, options", result), _own_settings(model)
    if not own.lang_to_id or own.language:
        return _writing(model, program, {"max_new_tokens": 256})
    english = {"language": "en"}
    limit = 'transformers.js does not detect the language, and takes English unless it is told'
    program = replace(program, settings=english, limits=[limit])
    return _writing(model, program, {"max_new_tokens": 256, **english})


_PROGRAMS: dict[str, Callable[[Model], Program]] = {
    "audio-classification": _sound_classes,
    "automatic-speech-recognition": _speech,
    "feature-extraction": _embedding,
    "fill-mask": _blanks,
    "image-classification": _picture_classes,
    "image-feature-extraction": _picture_vectors,
    "image-text-to-text": _chat_about_a_picture,
    "image-to-text": _caption,
    "object-detection": _objects,
    "question-answering": _spans,
    "sentence-similarity": _embedding,
    "summarization": _text,
    "text-classification": _classes,
    "text-generation": _text,
    "text-ranking": _ranking,
    "text2text-generation": _text,
    "token-classification": _spans,
    "translation": _text,
    "zero-shot-classification": _classes,
    "zero-shot-image-classification": _matching,
}
