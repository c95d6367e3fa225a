from importlib.metadata import distributions

import numpy as np
import onnxruntime
import pytest

from support.torch_archives import import_file


def test_silero_vad_follows_its_published_onnx_twin_over_a_stream():
    if (package := next(iter(distributions(name="silero-vad")), None)) is None:
        pytest.skip("it needs `pip install --no-deps silero-vad==6.3`")
    folder = package.locate_file("silero_vad/data")
    model = import_file(folder / "silero_vad.jit", "x=float32[batch,512]")
    twin = onnxruntime.InferenceSession(folder / "silero_vad.onnx")
    time = np.arange(512 * 12) / 16000
    voices = [
        sum(np.sin(2 * np.pi * pitch * n * time) / n for n in range(1, 9)) for pitch in (120, 210)
    ]
    audio = (0.2 * np.stack(voices) * np.sin(12 * time)).astype(np.float32)
    hidden, context = np.zeros((2, 2, 128), np.float32), np.zeros((2, 64), np.float32)
    state = {"state._state": hidden, "state._context": context}
    state |= {"state._last_sr": 0, "state._last_batch_size": 0}
    for chunk in np.split(audio, 12, axis=1):
        window = np.concatenate([context, chunk], axis=1)
        speech, hidden = twin.run(None, {"input": window, "state": hidden, "sr": np.array(16000)})
        context = chunk[:, -64:]
        outputs = model.check({"x": chunk, "sr": 16000, **state}, {"output": speech})
        state = {name: outputs[f"next_{name}"] for name in state}
