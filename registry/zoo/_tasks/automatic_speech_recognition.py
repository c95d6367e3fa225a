"""Speech to text, by a model that has a decoder. CTC models are answered in `sound.ctc`."""

from typing import Any

from zoo._tasks.generating import whisper
from zoo._tasks.generating.writer import Writer
from zoo._tasks.sound.features import load_sound, sound_inputs


def transcribe(writer: Writer, audio: Any) -> str:
    model, encoder = writer.model.model, writer.graph("encoder")
    samples = load_sound(model, audio)
    if writer.model.config.get("model_type") == "whisper":
        return whisper.transcribe(writer, samples)
    return writer.answer(sound_inputs(model, encoder, samples))
