"""Loading a transformers model from files that are already here."""

import gc
import warnings
import zipfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from zoo.plugin import Unavailable, ZooError, check_zip_expansion
from zoo_importers._torchvision import import_torchvision
from zoo_importers._transformers.sizes import sized_by

_MODEL_MAPPINGS = {
    "feature-extraction": "MODEL_MAPPING",
    "sentence-similarity": "MODEL_MAPPING",
    "fill-mask": "MODEL_FOR_MASKED_LM_MAPPING",
    "text-classification": "MODEL_FOR_SEQUENCE_CLASSIFICATION_MAPPING",
    "text-ranking": "MODEL_FOR_SEQUENCE_CLASSIFICATION_MAPPING",
    "token-classification": "MODEL_FOR_TOKEN_CLASSIFICATION_MAPPING",
    "question-answering": "MODEL_FOR_QUESTION_ANSWERING_MAPPING",
    "text-generation": "MODEL_FOR_CAUSAL_LM_MAPPING",
}


@dataclass(frozen=True)
class LoadedModel:
    model: Any
    invented: Sequence[str]
    """The weights that transformers initialised itself: absent, or of another shape."""
    ignored: Sequence[str]
    """The weights of the checkpoint that the model has no place for."""


def require_transformers() -> None:
    if missing := [name for name in ("torch", "transformers") if find_spec(name) is None]:
        verb = "is" if len(missing) == 1 else "are"
        raise Unavailable(
            f"{' and '.join(missing)} {verb} not installed", "pip install torch transformers"
        )


def reference_name() -> str:
    return f"transformers {version('transformers')}"


def cannot_be_reference(reason: str) -> ZooError:
    return ZooError(
        f"{reference_name()} cannot be the reference: {reason}",
        "save inputs and outputs from the code that runs this model, and give them as --bundle",
    )


@contextmanager
def running_transformers(
    failure: Callable[[str], ZooError] = cannot_be_reference,
) -> Iterator[None]:
    """Keep transformers quiet, and report whatever it raises as the reason for a `failure`."""
    # The collector would go through torch's modules again and again while they are imported.
    collecting = gc.isenabled()
    gc.disable()
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            import_torchvision()
            from transformers.utils import logging

            logging.set_verbosity(logging.CRITICAL)
            logging.disable_progress_bar()
            yield
    except ZooError:
        raise
    except Exception as error:
        summary = " ".join(str(error).split())[:300]
        raise failure(f"it raised {type(error).__name__}: {summary}") from error
    finally:
        if collecting:
            gc.enable()


def read_state(files: Sequence[Path]) -> dict[str, Any]:
    """The tensors of weights files, as torch and safetensors themselves read them."""
    import torch
    from safetensors.torch import load_file

    state: dict[str, Any] = {}
    for file in files:
        if file.suffix == ".safetensors":
            state |= load_file(file)
        else:
            with file.open("rb") as stream:
                is_zip = stream.read(2) == b"PK"
            if is_zip:
                with zipfile.ZipFile(file) as archive:
                    check_zip_expansion(archive, file.name, file.stat().st_size)
            state |= torch.load(file, map_location="cpu", weights_only=True)
    return state


def load_model(config: Mapping[str, Any], files: Sequence[Path], task: str) -> LoadedModel:
    """The class that transformers has for a task. A repository's own code never runs."""
    with running_transformers():
        import transformers

        settings = transformers.CONFIG_MAPPING[config["model_type"]].from_dict(dict(config))
        model_class = getattr(transformers, _MODEL_MAPPINGS[task])[type(settings)]
        return load_state(model_class, settings, read_state(files))


def load_state(model_class: Any, settings: Any, state: dict[str, Any]) -> LoadedModel:
    """The model in float32, with eager attention and experts.

    It is given the weights and no folder, so it reads exactly the files that were imported.
    """
    import torch

    with sized_by(state):
        model, report = model_class.from_pretrained(
            None,
            config=settings,
            state_dict=state,
            dtype=torch.float32,
            attn_implementation="eager",
            experts_implementation="eager",
            ignore_mismatched_sizes=True,
            output_loading_info=True,
        )
    invented = [*report["missing_keys"], *(name for name, *_ in report["mismatched_keys"])]
    return LoadedModel(model.float().eval(), sorted(invented), sorted(report["unexpected_keys"]))
