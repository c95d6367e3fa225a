"""The list of a model's cases, which can be read without numpy or onnx."""

import re
import shutil
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from zoo._base.documents import FORMAT, read_document, write_document
from zoo._base.hashes import file_hash, value_hash
from zoo._catalog.entry import Expectation
from zoo._catalog.lock import LockedAnswers, LockedValues, Sample
from zoo._plugins.assets import EXPORTED_ANSWERS
from zoo._types.model import Accuracy, Model, least_cosine

ANSWERS_FILE = "answers.json"

ValueKind = Literal["tensor", "sequence", "map", "absent"]
Origin = Literal["original", "bundle", "lock", "published", "evaluator", "backend", "parent"]
"""Who gave a case's expected values."""
InputsFrom = Literal["data", "samples", "made-up"]
"""The user's `--data`, the task's own samples, or neither. A bundle is told by its `Origin`."""


class Approximation(Struct, frozen=True, kw_only=True):
    """How the cases of a model in lower precision are judged: together, and by their cosine."""

    floor: float
    samples: str
    errors: dict[str, float] = {}
    """Each output's relative error at the import. No correct runtime is far above it."""
    carried: Accuracy | None = None
    """The import's figures against the parent, which the cases cannot give again."""
    yields: bool = False
    """Real items decide on the variant, so the floor comes down to what the cases reach."""


class CaseInfo(Struct, frozen=True, kw_only=True):
    graph: str
    folder: str
    """A `test_data_set_N`, whose files are numbered in the order of `inputs` and `outputs`."""
    origin: Origin
    reference: str | None
    """What the expected values rest on. None when that is only the model itself."""
    inputs_from: InputsFrom = "made-up"
    inputs: dict[str, ValueKind]
    outputs: dict[str, ValueKind]
    samples: dict[str, Sample] = {}
    computed_by: str | None = None
    """The backend that gave the whole outputs, where the reference gave a sample or none."""
    dims: dict[str, int] = {}
    """The sizes of the symbolic dimensions."""
    scales: dict[str, float] = {}
    precision: str | None = None
    """With `scales`, what releases before the measured tolerance judged by. Neither is read."""
    transient: bool = False
    """Too large to keep: it is dropped once the import is checked."""
    approximation: Approximation | None = None
    extreme: bool = False
    """It has ties and large values, which say nothing about a backend that rounds."""
    doubted: bool = False
    """No valid inputs were found, so a backend that fails on these is not at fault."""
    fixed_noise: bool = False
    """The graph draws random numbers, and the outputs are those of its twin that does not."""
    made_up_bundle: bool = False
    """It is an export's io.npz, whose inputs zoo made up."""

    @property
    def is_the_users(self) -> bool:
        """Whether its inputs came from `--data`, a bundle or zoo.yaml, and so may be private."""
        if self.inputs_from == "data":
            return True
        if self.origin == "parent":
            return self.approximation is None or "bundle" in self.approximation.samples
        return self.origin in ("bundle", "published") and not self.made_up_bundle

    @property
    def is_real(self) -> bool:
        """Whether its inputs are what the model is meant for, and not made up."""
        is_given = self.origin in ("bundle", "published") and not self.made_up_bundle
        return self.inputs_from != "made-up" or is_given

    def fits(self, pins: Mapping[str, int]) -> bool:
        return all(self.dims.get(name, size) == size for name, size in pins.items())

    def is_word_of(self, backend: str) -> bool:
        """Whether the expected values are this backend's own, with nothing else behind them."""
        alone = self.origin == "evaluator" or self.reference is None
        return alone and re.split("[ :]", self.computed_by or "")[0] == backend


class _Index(Struct, kw_only=True):
    format: int = FORMAT
    cases: list[CaseInfo]


def read_index(folder: Path) -> list[CaseInfo]:
    path = folder / "cases.json"
    if not path.exists():
        return []
    return read_document(path, _Index, "import that model again with --force").cases


def write_index(folder: Path, cases: list[CaseInfo]) -> None:
    write_document(folder / "cases.json", _Index(cases=cases))


def keep_cases(folder: Path, wanted: Callable[[CaseInfo], bool]) -> list[CaseInfo]:
    kept = []
    for case in read_index(folder):
        if wanted(case):
            kept.append(case)
        else:
            shutil.rmtree(folder / case.folder)
    write_index(folder, kept)
    return kept


def carrying(accuracy: Accuracy) -> Approximation:
    """For the cases of a variant that has these figures."""
    return Approximation(floor=least_cosine(accuracy), samples=accuracy.samples, carried=accuracy)


def judge_alike(folder: Path, others: Path) -> None:
    """Cases that a variant computed itself are judged as its `others` are."""
    rule = next((case.approximation for case in read_index(others) if case.approximation), None)
    if rule is not None:
        approximate_cases(folder, replace(rule, errors={}))


def approximate_cases(folder: Path, approximation: Approximation) -> None:
    write_index(folder, [replace(case, approximation=approximation) for case in read_index(folder)])


def references_of(cases: list[CaseInfo]) -> str | None:
    return " and ".join(dict.fromkeys(case.reference for case in cases if case.reference)) or None


@dataclass(frozen=True)
class Answered:
    """What the original answers."""

    whole: LockedAnswers
    lasting: LockedAnswers | None
    """What may be kept: nothing of the user's, and nothing that depends on the day."""


class _Answers(Struct, kw_only=True):
    format: int = FORMAT
    answers: LockedAnswers
    task: str | None = None
    """An export names the task that they are answers of."""


def read_answers(path: Path) -> LockedAnswers | None:
    if not path.exists():
        return None
    return read_document(path, _Answers, "import that model again with --force").answers


def write_answers(path: Path, answers: LockedAnswers) -> None:
    write_document(path, _Answers(answers=answers))


def export_answers(cases: str | None, model: Model, folder: Path) -> None:
    """The original's answers go with an export, which is then held to them where it is imported."""
    (path := folder / EXPORTED_ANSWERS).unlink(missing_ok=True)  # That of an earlier export.
    answers = read_answers(Path(cases, ANSWERS_FILE)) if cases else None
    if answers is not None and model.verification.covers == "answers":
        original = answers.reference.rpartition("(")[2].rstrip(")")
        write_document(
            path, _Answers(answers=replace(answers, reference=original), task=model.task)
        )


def exported_answers(model: Model) -> LockedAnswers | None:
    if not (path := model.assets / EXPORTED_ANSWERS).exists():
        return None
    found = read_document(path, _Answers, "export the model again, or delete that file")
    reference = f"{EXPORTED_ANSWERS} ({found.answers.reference})"
    return replace(found.answers, reference=reference) if found.task == model.task else None


@dataclass(frozen=True)
class Evidence:
    bundle: tuple[Path, ...] = ()
    locked: LockedValues | None = None
    expect: tuple[Expectation, ...] = ()
    answers: LockedAnswers | None = None

    def __bool__(self) -> bool:
        return bool(self.bundle or self.locked or self.expect)

    def digests(self) -> set[str]:
        """One for each piece, to tell later whether a stored model has met it."""
        pieces = [
            [file_hash(path) for path in self.bundle],
            self.locked,
            *self.expect,
            self.answers,
        ]
        return {value_hash(piece) for piece in pieces if piece}
