"""A LoRA adapter in a loaded model: merged by zoo, or run unmerged by peft as the reference."""

import posixpath
import shutil
import tempfile
from dataclasses import replace
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path
from typing import Any, cast

from zoo.plugin import ImportRequest, OriginalTask, Plan, Snapshot, Unavailable
from zoo_importers._pretrained.adapter import Adapter
from zoo_importers._pretrained.sentence_modules import ModuleList
from zoo_importers._pretrained.weights.lora import not_in_base
from zoo_importers._transformers.answers.choice import original_task
from zoo_importers._transformers.loading import (
    LoadedModel,
    cannot_be_reference,
    running_transformers,
)
from zoo_importers._wording import some_of


def require_peft() -> None:
    if find_spec("peft") is None:
        raise Unavailable("peft is not installed, and only it runs an adapter", "pip install peft")


def run_by_peft(loaded: LoadedModel, snapshot: Snapshot, adapter: Adapter | None) -> LoadedModel:
    """peft reads the adapter's files itself, and puts its layers into the model."""
    if adapter is None:
        return loaded
    _inject(loaded.model, snapshot, adapter)
    return _supplied(loaded, adapter)


def adapted_task(
    request: ImportRequest,
    plan: Plan,
    model: Any,
    listing: ModuleList | None,
    adapter: Adapter | None,
    *,
    own_code: bool = False,
) -> OriginalTask:
    """sentence-transformers would look for the base anew, so it is shown the pinned one alone."""
    if adapter is None:
        return original_task(request, plan, model, listing, own_code=own_code)
    if listing is None:
        return _with_peft(original_task(request, plan, model, listing, own_code=own_code))
    snapshot, root = request.snapshot, Path(tempfile.mkdtemp(dir=request.scratch))
    folder = snapshot.fetch(adapter.config).parent
    hidden = shutil.ignore_patterns("adapter_*", ".*", "checkpoint-*")
    place = root / posixpath.dirname(adapter.config)
    shutil.copytree(folder, place, symlinks=True, ignore=hidden, dirs_exist_ok=True)
    plain = replace(request, snapshot=Snapshot(root=root, files=snapshot.files), file=None)
    task: Any = original_task(plain, plan, model, listing, own_code=own_code)
    _inject(task.model, snapshot, adapter)
    return _with_peft(task)


def _with_peft(task: Any) -> OriginalTask:
    task.name += f" with peft {version('peft')}"
    return cast(OriginalTask, task)


def _inject(model: Any, snapshot: Snapshot, adapter: Adapter) -> None:
    folder = snapshot.fetch(adapter.config).parent
    snapshot.fetch(adapter.weights)
    with running_transformers():
        import peft

        peft.PeftModel.from_pretrained(model, folder, torch_device="cpu")
    modules = dict(model.float().eval().named_modules())
    names = (update.module for update in adapter.lora.updates.values())
    if skipped := [name for name in names if not hasattr(modules.get(name), "lora_A")]:
        raise cannot_be_reference(f"peft would leave out the adapter of {some_of(skipped, 4)}")


def merged(loaded: LoadedModel, adapter: Adapter | None) -> LoadedModel:
    """A weight that the adapter changes is tied to no other, as in peft before merging."""
    if adapter is None:
        return loaded
    import torch
    from transformers.pytorch_utils import Conv1D

    model, lora = loaded.model, adapter.lora
    weights = model.state_dict()
    if lacking := [name for name in (*lora.replacements, *lora.updates) if name not in weights]:
        raise not_in_base(some_of(lacking, 4))

    def owner(name: str) -> Any:
        return model.get_submodule(name.rpartition(".")[0])

    def put(name: str, array: Any) -> None:
        weights[name] = torch.nn.Parameter(torch.tensor(array), requires_grad=False)
        setattr(owner(name), name.rpartition(".")[2], weights[name])

    for name, tensor in lora.replacements.items():
        if tensor.shape != tuple(weights[name].shape):
            raise not_in_base(f"{name} of the shape {list(tensor.shape)}")
        if any(f"{module}." in name for module in adapter.settings.modules_to_save or ()):
            put(name, tensor.read())
        else:
            weights[name].copy_(torch.tensor(tensor.read()))
    for name, update in lora.updates.items():
        by_columns = isinstance(owner(name), Conv1D)
        update.check_fits(tuple(weights[name].shape), by_columns=by_columns)
        put(name, update.merged(weights[name].numpy(), by_columns=by_columns))
    return _supplied(loaded, adapter)


def _supplied(loaded: LoadedModel, adapter: Adapter) -> LoadedModel:
    invented = [name for name in loaded.invented if name not in adapter.lora.replacements]
    return replace(loaded, invented=invented)
