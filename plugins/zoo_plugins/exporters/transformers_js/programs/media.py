"""The programs of models that see or hear. Pillow and the sound libraries are imported late."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from zoo.plugin import Item, Model, ZooError
from zoo_plugins.exporters.transformers_js.programs.generation import writing
from zoo_plugins.exporters.transformers_js.programs.program import (
    AS_ONNX,
    BEST_CLASSES,
    Given,
    Program,
    opening_of,
)
from zoo_plugins.tasks import samples
from zoo_plugins.tasks.generation.writer import generation_settings
from zoo_plugins.tasks.stored_model import model_config
from zoo_plugins.tasks.text.model import idle_text_model

_SAMPLES = Path(samples.__file__).parent
_PICTURE, _SOUND = "example.jpg", "example.pcm"
_DETECTION = """
// transformers.js would take any speech for English.
async function languageOf(sound) {
  const { lang_to_id, decoder_start_token_id } = pipe.model.generation_config;
  const decoder_input_ids = new Tensor("int64", [BigInt(decoder_start_token_id)], [1, 1]);
  const heard = await pipe.processor(sound.subarray(0, 30 * 16000));
  const scores = (await pipe.model({ ...heard, decoder_input_ids })).logits.data;
  const [best] = Object.entries(lang_to_id).sort((a, b) => scores[b[1]] - scores[a[1]]);
  return best[0].slice(2, -2);
}
"""


def _picture(item: Item, *_: object) -> list[str] | None:
    """Its path. The samples and the user's data are files."""
    is_file = len(item.images) == 1 and isinstance(item.images[0], Path)
    return [str(item.images[0].resolve())] if is_file else None


def _of_a_picture(stored: Model, answer: str) -> Program:
    return Program(
        opening=opening_of(stored.task),
        answer=f"// A path, a URL, a Blob or a canvas.\nconst answer = {answer};",
        example=[_PICTURE],
        arguments=_picture,
        files={_PICTURE: (_SAMPLES / "photographs/cat.jpg").read_bytes()},
    )


def picture_classes(stored: Model) -> Program:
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
  return logits{"" if is_plain else ".sigmoid()"}.tolist()[0]{BEST_CLASSES};
}}"""
    return replace(_of_a_picture(stored, answer), names="pipeline, RawImage")


def objects(stored: Model) -> Program:
    return _of_a_picture(stored, "(image) => pipe(image, { threshold: 0.5 })")


def picture_vectors(stored: Model) -> Program:
    return _of_a_picture(stored, "async (image) => (await pipe(image)).tolist()[0]")


def caption(stored: Model) -> Program:
    answer = "async (image, options) => (await pipe(image, options))[0].generated_text"
    return writing(idle_text_model(stored), _of_a_picture(stored, answer))


def matching(stored: Model) -> Program:
    options = '{ hypothesis_template: "This is a photo of {}." }'
    return replace(
        _of_a_picture(stored, f"(image, labels) =>\n  pipe(image, labels, {options})"),
        example=[_PICTURE, ["a cat", "a dog"]],
        arguments=lambda item, given, _: (at := _picture(item)) and [*at, given["labels"]],
    )


def chat_about_a_picture(stored: Model) -> Program:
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
    return writing(idle_text_model(stored), program)


def _of_a_sound(stored: Model, parameters: str, ending: str) -> Program:
    from zoo_plugins.tasks.sound.extractors import extractor_of
    from zoo_plugins.tasks.sound.features import load_sound

    def samples_of(sound: Any) -> bytes:
        return load_sound(stored, sound).astype("<f4").tobytes()

    def arguments(item: Item, _: Given, room: Path) -> list[str]:
        (path := room / f"{id(item)}.pcm").write_bytes(samples_of(item.sounds[0]))
        return [str(path)]

    rate = extractor_of(stored).sampling_rate
    return Program(
        opening=opening_of(stored.task),
        answer=f"""
// In a browser, `pipe` takes the URL of a recording. Node decodes none, so it is given samples:
// ffmpeg -i talk.mp3 -ac 1 -ar {rate} -f f32le talk.pcm
async function answer({parameters}) {{
  const sound = new Float32Array(new Uint8Array(readFileSync(file)).buffer);
  {ending}
}}""",
        example=[_SOUND],
        arguments=arguments,
        files={_SOUND: samples_of(_SAMPLES / "speech/austen-2.ogg")},
    )


def sound_classes(stored: Model) -> Program:
    return _of_a_sound(stored, "file", "return pipe(sound);")


def speech(stored: Model) -> Program:
    if len(stored.graphs) == 1:
        raise ZooError(f"zoo writes no transformers.js folder for {stored.name}'s CTC", AS_ONNX)
    model = idle_text_model(stored)
    own, is_whisper = generation_settings(model), model.config["model_type"] == "whisper"
    codes = {token_id: token.strip("<|>") for token, token_id in (own.lang_to_id or {}).items()}
    forced = next((codes[token] for _, token in own.forced_decoder_ids or () if token in codes), "")
    detects = bool(codes) and not (own.language or forced)
    options = ["chunk_length_s: 30"] * is_whisper
    options += [f'language: "{forced}"'] * bool(forced and not own.language)
    options += ["language: options.language ?? (await languageOf(sound))"] * detects
    lines = f"const settings = {{ {', '.join([*options, '...options'])} }};\n  "
    lines += "return (await pipe(sound, settings)).text;"
    program = _of_a_sound(stored, "file, options = {}", lines)
    if detects:
        program = replace(program, names="pipeline, Tensor", answer=_DETECTION + program.answer)
    return writing(model, program, {"max_new_tokens": 256})
