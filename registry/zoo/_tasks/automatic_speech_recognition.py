"""Speech to text, by a model that has a decoder. CTC models are answered in `sound.ctc`."""

from typing import Any

from zoo._base.errors import UsageError
from zoo._tasks.generating import whisper
from zoo._tasks.generating.writer import Writer
from zoo._tasks.sound.extractors import extractor_of
from zoo._tasks.sound.features import load_sound, longest_sound, sound_inputs


def transcribe(writer: Writer, audio: Any) -> str:
    model, encoder = writer.model.model, writer.graph("encoder")
    samples = load_sound(model, audio)
    if writer.model.config.get("model_type") == "whisper":
        return whisper.transcribe(writer, samples)
    if len(samples) > (longest := longest_sound(model, encoder)):
        rate = extractor_of(model).sampling_rate
        raise UsageError(
            f"the sound lasts {len(samples) / rate:.1f} s, and {model.name} hears "
            f"{longest / rate:.1f} s at once",
            "split it at its pauses, or use Whisper or a CTC model, which hear any length",
        )
    return writer.answer(sound_inputs(model, encoder, samples))
