"""A tokenizer that comes from another source than its model. Runs in a worker."""

import json
import shutil
from dataclasses import dataclass
from pathlib import Path

from zoo._contract.sources import Snapshot
from zoo._converting.reading import checked_files, hashes_of, preprocessing_beside
from zoo._errors import ZooError
from zoo._host.sources import Located
from zoo._tasks.files import TOKENIZER_FILES, has_tokenizer


@dataclass(frozen=True)
class SuppliedTokenizer:
    snapshot: Snapshot
    files: dict[str, str]
    """The snapshot's names, by the names that they are stored under."""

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
        return cls(snapshot, files)

    def hashes(self) -> dict[str, str]:
        return hashes_of(self.snapshot, list(self.files.values()))

    def write(self, assets: Path) -> None:
        """Add it to a model's assets. The model's own settings stay."""
        with checked_files(self.snapshot, list(self.files.values())):
            for name, found in self.files.items():
                if name in TOKENIZER_FILES or not (assets / name).exists():
                    shutil.copyfile(self.snapshot.root / found, assets / name)
            if "config.json" in self.files:
                _name_the_class(assets, self.snapshot.root / self.files["config.json"])


def _name_the_class(assets: Path, its_config: Path) -> None:
    """Unless its files name a class, the config.json beside them would decide: the model's."""
    from zoo._tasks.tokenizing.families import MODEL_TYPES
    from zoo._tasks.tokenizing.settings import read_json

    path = assets / "tokenizer_config.json"
    options, config = read_json(path), read_json(its_config)
    if options.get("tokenizer_class") or config == read_json(assets / "config.json"):
        return
    name = config.get("tokenizer_class")
    if not name and (model_type := config.get("model_type")):
        usual = (family for family, types in MODEL_TYPES.items() if model_type in types.split())
        name = next((f"{family}Tokenizer" for family in usual), "PreTrainedTokenizerFast")
    if name:
        path.write_text(json.dumps(options | {"tokenizer_class": name}, indent=2))
