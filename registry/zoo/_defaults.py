"""The backends, time limit and floor that hold where the user names none."""

from zoo._model import Model

DEFAULT_BACKEND = "onnxruntime"
REFERENCE_BACKEND = "reference"
DEFAULT_TIMEOUT = 600.0
TUNING_FLOOR = 0.999


def proving_backend(model: Model) -> str:
    """The backend that a model was verified on: the default, unless that cannot run it."""
    return (model.verification.backend or DEFAULT_BACKEND).split()[0]
