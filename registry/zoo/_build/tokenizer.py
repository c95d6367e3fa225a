"""A tokenizer that comes from another source than its model. Runs in a worker."""

import json
import posixpath
import re
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec

from zoo._base.errors import ZooError
from zoo._plugins.assets import TOKENIZER_FILES, asset_path, has_tokenizer
from zoo._plugins.importers import checked_files, hashes_of, preprocessing_beside
from zoo._plugins.sources import Located
from zoo._plugins.tokenizer_classes import tokenizer_class_of
from zoo._types.sources import Snapshot

_MODULE_FILE = re.compile(r"modules\.json|[1-9]\d*_\w+/(config\.json|model\.safetensors)")


@dataclass(frozen=True)
class SuppliedTokenizer:
    snapshot: Snapshot
    files: dict[str, str]
    """The snapshot's names, by the names that they are stored under."""
    modules: dict[str, str]
    """The same for a sentence model's modules.json, and the modules after its encoder."""

    @classmethod
    def at(cls, source: Located) -> "SuppliedTokenizer":
        snapshot = source.snapshot()
        beside = snapshot.file or source.location.file or ""
        files = preprocessing_beside(snapshot, beside, tokenizer=True)
        if not has_tokenizer(files.__contains__):
            raise ZooError(
                f"{source.location.source} holds no tokenizer",
                "give --tokenizer a Hub id or folder that has tokenizer.json or a vocabulary",
            )
        return cls(snapshot, files, _module_files(snapshot, files))

    def hashes(self, *, modules: bool) -> dict[str, str]:
        names = [*self.files.values(), *(self.modules.values() if modules else ())]
        return hashes_of(self.snapshot, names)

    def write(self, assets: Path, *, modules: bool) -> None:
        """Add it to a model's assets. The model's own settings stay."""
        files = self.files
        if modules and not (assets / "modules.json").exists():
            files = files | self.modules
        with checked_files(self.snapshot, list(files.values())):
            for name, found in files.items():
                path = asset_path(assets, name)
                if name in TOKENIZER_FILES or not path.exists():
                    path.parent.mkdir(parents=True, exist_ok=True)
                    shutil.copyfile(self.snapshot.root / found, path)
            if "config.json" in self.files:
                _name_the_class(assets, self.snapshot.root / self.files["config.json"])


def _module_files(snapshot: Snapshot, files: dict[str, str]) -> dict[str, str]:
    """sentence-transformers saves each module in a folder such as 1_Pooling."""
    folder = posixpath.dirname(next(iter(files.values())))
    prefix = f"{folder}/" if folder else ""
    if f"{prefix}modules.json" not in snapshot.files:
        return {}
    inside = (name.removeprefix(prefix) for name in snapshot.files if name.startswith(prefix))
    return {name: prefix + name for name in sorted(inside) if _MODULE_FILE.fullmatch(name)}


def _name_the_class(assets: Path, its_config: Path) -> None:
    """Unless its files name a class, the config.json beside them would decide: the model's."""
    path = assets / "tokenizer_config.json"
    options, config = _settings(path), _settings(its_config)
    if options.get("tokenizer_class") or config == _settings(assets / "config.json"):
        return
    name, kind = config.get("tokenizer_class"), config.get("model_type")
    if not name and kind:
        if kind == "encoder-decoder":
            kind = (config.get("encoder") or {}).get("model_type")
        usual = tokenizer_class_of(str(kind))
        is_generic = usual in (None, "TokenizersBackend")
        name = "PreTrainedTokenizerFast" if is_generic else f"{usual}Tokenizer"
    if name:
        path.write_text(json.dumps(options | {"tokenizer_class": name}, indent=2))


def _settings(path: Path) -> dict[str, Any]:
    try:
        document = json.loads(path.read_bytes()) if path.is_file() else {}
        return msgspec.convert(document, dict[str, Any])
    except (ValueError, RecursionError) as error:
        raise ZooError(
            f"{path.name} is not a JSON object: {error}", "repair the file at its source"
        ) from error
