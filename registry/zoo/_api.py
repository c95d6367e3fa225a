"""The Python API. Each method imports what it needs, so that a caller pays only for that."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from zoo._base.errors import UsageError, VerificationError, ZooError
from zoo._catalog.catalog import builtin_catalog, project_catalog
from zoo._store.store import Store, default_home
from zoo._store.workspace import Workspace
from zoo._types.model import DEFAULT_TIMEOUT, Model

if TYPE_CHECKING:
    from zoo._report.comparison import CompareResult
    from zoo._report.report import CoverageReport
    from zoo._runtime.session import Session
    from zoo._store.record import Record
    from zoo._types.benchmark import Benchmark
    from zoo._types.results import (
        BackendInfo,
        Diff,
        ExportResult,
        Listing,
        LockResult,
        PluginInfo,
        Removal,
        RunResult,
        TuneResult,
    )

StrPath = str | os.PathLike[str]
ModelLike = Model | StrPath
"""A model, its name, or its source."""
Models = ModelLike | Iterable[ModelLike]
"""One, or several."""
Data = StrPath | Iterable[Any]
"""The user's real inputs: a file, a folder, `-` for stdin, or the items themselves."""


class Zoo:
    """A store of imported models, with the catalogue that they come from.

    `manifest` is the project's zoo.yaml: by default the nearest from the working directory upwards.
    `home` is the store: by default `ZOO_HOME`, else the platform's data folder.
    `timeout` is the number of seconds that a worker may go without a sign of progress.
    """

    def __init__(
        self,
        *,
        manifest: StrPath | None = None,
        home: StrPath | None = None,
        timeout: float = DEFAULT_TIMEOUT,
    ) -> None:
        if not 0 < timeout <= 1e9:
            raise UsageError(f"the timeout is {timeout}", "give a positive number of seconds")
        self._manifest = None if manifest is None else Path(manifest).expanduser().absolute()
        self._store = Store(default_home() if home is None else Path(home).expanduser())
        self._timeout = timeout

    def list_models(self) -> list[Listing]:
        """The project's entries, or else the built-in ones, and whatever else is imported."""
        from zoo._commands.list import list_models

        return list_models(self._workspace())

    def model(self, model: ModelLike) -> Model:
        """An imported model."""
        return self._find(model)[1].model

    def import_model(
        self,
        source: ModelLike | object,
        *,
        name: str | None = None,
        example: object = None,
        task: str | None = None,
        revision: str | None = None,
        file: str | None = None,
        importer: str | None = None,
        dims: Mapping[str, int] | None = None,
        inputs: Sequence[str] = (),
        passes: Sequence[str] = (),
        dtype: str | None = None,
        floor: float | None = None,
        device: str | None = None,
        bundle: StrPath | None = None,
        tokenizer: StrPath | None = None,
        data: Data | None = None,
        trust: bool = False,
        verify: bool = True,
        save: bool = False,
        locked: bool = False,
        force: bool = False,
    ) -> Model:
        """Import an entry or a source. The arguments are the flags of `zoo import`.

        The source may be a `torch.nn.Module`. `example` is then a tuple of its arguments, or a dict
        of its keyword arguments.

        Raises `VerificationError`, and leaves the store as it was, if the result is wrong.
        """
        from zoo._build.job import Policy
        from zoo._commands.imports import import_object, import_one

        flags = {
            "name": name,
            "task": task,
            "revision": revision,
            "file": file,
            "importer": importer,
            "dims": dims,
            "inputs": inputs,
            "passes": passes,
            "dtype": dtype,
            "floor": floor,
            "bundle": bundle,
            "tokenizer": tokenizer,
            "trust": trust,
        }
        policy = Policy(verify=verify, force=force, locked=locked, device=device)
        with _given(self._workspace(), data) as workspace:
            if not isinstance(source, Model | str | os.PathLike):
                return import_object(workspace, source, example, flags, policy, save)
            if example is not None:
                raise UsageError("`example` is for a module", "declare a file's inputs by `inputs`")
            return import_one(workspace, _text(source), flags, policy, save)

    def import_models(
        self,
        sources: Models | None = None,
        *,
        jobs: int | None = None,
        cluster: str | None = None,
        on_result: Callable[[str, Model | ZooError], object] | None = None,
        device: str | None = None,
        data: Data | None = None,
        verify: bool = True,
        save: bool = False,
        locked: bool = False,
        force: bool = False,
        **flags: Any,
    ) -> dict[str, Model | ZooError]:
        """Import several, or every entry. One that fails has its error in place of a model.

        It takes the arguments of `import_model`. `jobs` run side by side, here or on the Dask
        `cluster` at that address. `on_result` gets each source and its result, in their order.
        """
        from zoo._build.job import Policy
        from zoo._commands.imports import import_many

        if unknown := flags.keys() - ({*(Zoo.import_model.__kwdefaults__ or ())} - {"example"}):
            raise TypeError(f"import_models() got an unexpected keyword argument {min(unknown)!r}")
        workspace, names = self._workspace(), _texts(sources)
        if names is None and workspace.project is None:
            raise UsageError(
                "--all means the entries of zoo.yaml, and there is none here or above",
                "name the models to import, or start a zoo.yaml with `zoo import SOURCE --save`",
            )
        names = list(workspace.listed.entries) if names is None else names
        if locked and not names:
            raise VerificationError(
                "--locked has nothing to check: there is no model to import",
                "add one with `zoo import SOURCE --save`, then run `zoo lock`",
            )
        with _given(workspace, data) as workspace:
            return import_many(
                workspace,
                names,
                flags,
                Policy(verify=verify, force=force, locked=locked, device=device),
                save=save,
                jobs=jobs,
                cluster=cluster,
                on_result=on_result,
            )

    def verify(
        self, model: ModelLike, *, backend: str | None = None, data: Data | None = None
    ) -> Model:
        """The model with a fresh `verification`, whose status is `failed` if it differs."""
        from zoo._commands.verify import verify_stored

        workspace, record = self._find(model)
        with _given(workspace, data) as workspace:
            return verify_stored(workspace, record, backend)

    def session(
        self, model: ModelLike, *, backend: str | None = None, isolated: bool = False
    ) -> Session:
        """Load a model in this process, or with `isolated` in a worker that may crash alone."""
        from zoo._commands.run import open_session

        return open_session(*self._find(model), backend, isolated)

    def run(
        self,
        model: ModelLike,
        *,
        backend: str | None = None,
        text: str | Sequence[str] | None = None,
        text_pair: str | Sequence[str] | None = None,
        image: Any = None,
        audio: Any = None,
        messages: Sequence[Mapping[str, Any]] | None = None,
        inputs: StrPath | None = None,
        data: Data | None = None,
        batch_size: int | None = None,
        output: StrPath | None = None,
        force: bool = False,
        labels: Sequence[str] | None = None,
        top_k: int | None = None,
        max_new_tokens: int | None = None,
        on_text: Callable[[str], object] | None = None,
        on_result: Callable[[Any], object] | None = None,
        **settings: Any,
    ) -> RunResult:
        """Run a model once in a worker: as `Session.predict` does, or on the .npz of `inputs`.

        `output` gets the raw outputs, or the task's drawing of its answer if it is named as a
        picture. Without `force`, it replaces only an earlier run's.

        With `data` it answers each item as `Session.predict_many` does, and gives a `BatchResult`.
        `output` is then a .jsonl or .npy file, and `on_result` gets each answer or error in turn.
        """
        from zoo._base.outputs import check_not_an_input, check_replaceable, remember_output
        from zoo._commands.run import run_data, run_model
        from zoo._store.source_files import source_files

        if isinstance(inputs, Mapping):
            raise UsageError("`inputs` is the path of an .npz", "give arrays to `Session.run`")
        asked = {"text": text, "text_pair": text_pair, "image": image, "audio": audio}
        asked |= {"messages": messages, "labels": labels, "top_k": top_k}
        asked |= {"max_new_tokens": max_new_tokens, **settings}
        (workspace, record), target = self._find(model), _path(output)
        if target is not None:
            given = (*_paths_in(inputs), *_paths_in(image), *_paths_in(audio), *_paths_in(data))
            check_not_an_input(target, (*given, *source_files(record)))
            if not force:
                check_replaceable(self._store.home, target)
        result: RunResult
        if data is not None:
            asked |= {"inputs": inputs}
            result = run_data(
                workspace, record, backend, data, asked, batch_size, target, on_result
            )
        elif batch_size is not None:
            raise UsageError("--batch-size is for the items of --data", "leave it out")
        else:
            result = run_model(workspace, record, backend, asked, _path(inputs), target, on_text)
        if target is not None:
            remember_output(self._store.home, target)
        return result

    def coverage(
        self,
        models: Models | None = None,
        *,
        backends: Iterable[str] | None = None,
        jobs: int | None = None,
        cluster: str | None = None,
        cache: bool = True,
        data: Data | None = None,
    ) -> CoverageReport:
        """Run models or ONNX files, and the watch list. By default, those of the project.

        Without `cache` everything is measured afresh, as a comparison with a baseline needs.
        """
        from zoo._commands.coverage.report import measure

        with _given(self._workspace(), data) as workspace:
            return measure(workspace, _texts(models), _texts(backends), jobs, cluster, cache)

    def operator_coverage(
        self,
        operators: Iterable[str] | None = None,
        *,
        backends: Iterable[str] | None = None,
        jobs: int | None = None,
        cluster: str | None = None,
        cache: bool = True,
    ) -> CoverageReport:
        """Run ONNX's own node tests: those of the named operators, or all."""
        from zoo._commands.coverage.operators import measure_operators

        names = _texts(operators)
        return measure_operators(self._workspace(), names, _texts(backends), jobs, cluster, cache)

    def diff(
        self,
        model: ModelLike,
        *,
        backend: str,
        against: str | None = None,
        repro: StrPath | None = None,
        include_data: bool = False,
        data: Data | None = None,
    ) -> Diff:
        """Find the first node at which a backend parts from the reference, or from `against`."""
        from zoo._commands.diff.diff import diff_model

        with _given(self._workspace(), data) as workspace:
            return diff_model(workspace, _text(model), backend, against, _path(repro), include_data)

    def compare(
        self,
        model: ModelLike,
        other: ModelLike | None = None,
        *,
        backend: str | None = None,
        data: Data | None = None,
        floor: float | None = None,
        **settings: Any,
    ) -> CompareResult:
        """How far `other`, or else the model on `backend`, gives the model's answers.

        Below `floor`, the result has a `flaw`. Further keywords are the task's settings.
        """
        from zoo._commands.compare import compare_models

        workspace, record = self._find(model)
        second = None if other is None else self._find(other)[1]
        with _given(workspace, data) as workspace:
            return compare_models(workspace, record, second, backend, floor, settings)

    def export(
        self,
        model: ModelLike,
        folder: StrPath,
        *,
        to: str = "onnx",
        backend: str | None = None,
        opset: int | None = None,
        dims: Mapping[str, int | str | tuple[int, int]] | None = None,
        force: bool = False,
        verify: bool = True,
        include_data: bool = False,
        data: Data | None = None,
    ) -> ExportResult:
        """Write a checked folder that works without zoo. A dimension takes a size or a range.

        With `backend`, the model goes through the fewest passes that make it run there. The rows
        of a bundle go into the folder only with `include_data`.
        """
        from zoo._commands.export.export import ExportOptions, export_model

        options = ExportOptions(
            to=to,
            backend=backend,
            opset=opset,
            dims=dims,
            force=force,
            verify=verify,
            include_data=include_data,
        )
        with _given(self._workspace(), data) as workspace:
            return export_model(
                workspace, _text(model), Path(folder).expanduser().absolute(), options
            )

    def bench(
        self,
        models: Models,
        *,
        backends: Iterable[str] | None = None,
        dims: Mapping[str, int] | None = None,
    ) -> Benchmark:
        """Time and check each model on each backend, or on its own, in interleaved rounds."""
        from zoo._commands.bench.bench import bench_models

        names = _texts(models) or []
        return bench_models(self._workspace(), names, _texts(backends) or [], dims or {})

    def tune(
        self,
        model: ModelLike,
        *,
        backends: Iterable[str] | None = None,
        dims: Mapping[str, int] | None = None,
        floor: float | None = None,
        data: Data | None = None,
    ) -> TuneResult:
        """Store as `NAME:tuned` the fastest form whose answers hold `floor` on real inputs.

        `dims` are the sizes that are timed. The stored graph still takes any.
        """
        from zoo._commands.tune.tune import tune_model

        workspace, record = self._find(model)
        with _given(workspace, data) as workspace:
            return tune_model(workspace, record, _texts(backends) or [], dims or {}, floor)

    def lock(self, models: Models | None = None) -> dict[str, LockResult | ZooError]:
        """Pin the named entries, or all. One that fails has its error in place of a result."""
        from zoo._commands.lock import lock_entries

        names = _texts(models)
        return {} if names == [] else lock_entries(self._workspace(), names or [])

    def remove(self, models: Models) -> Removal:
        """Remove models, and free the files that no name uses any more."""
        from zoo._commands.remove import remove_models

        return remove_models(self._workspace(), _texts(models) or [])

    def remove_unused(self) -> Removal:
        """Free superseded builds and leftovers, never a model that has a name."""
        return self.remove([])

    def plugins(self) -> list[PluginInfo]:
        """Each plugin, after the targets of third parties were tried in a worker."""
        from zoo._commands.plugins import examined_plugins

        return examined_plugins(self._timeout)

    def backends(self) -> list[BackendInfo]:
        """Each backend, after it was asked to run a graph of one node."""
        from zoo._runtime.availability import describe_backends

        return describe_backends(self._workspace())

    def _workspace(self) -> Workspace:
        # Made afresh for each call, since zoo.yaml may be edited while a notebook is open.
        project = project_catalog(self._manifest)
        return Workspace(project, builtin_catalog(), self._store, self._timeout)

    def _find(self, model: ModelLike) -> tuple[Workspace, Record]:
        from zoo._store.currency import owners_view
        from zoo._store.names import current_model

        workspace = self._workspace()
        record = current_model(workspace, _text(model), with_proof=False)
        return owners_view(workspace, record), record


@contextmanager
def _given(workspace: Workspace, data: Data | None) -> Iterator[Workspace]:
    """The workspace with the user's data, in a form that its workers can read."""
    if data is None:
        yield workspace
        return
    from zoo._runtime.data import spooled

    with spooled(data) as path:
        yield replace(workspace, data=path)


def _text(reference: ModelLike) -> str:
    return reference.name if isinstance(reference, Model) else os.fspath(reference)


def _texts(references: Models | None) -> list[str] | None:
    if isinstance(references, Model | str | os.PathLike):
        return [_text(references)]
    return None if references is None else [_text(reference) for reference in references]


def _path(path: StrPath | None) -> Path | None:
    return None if path is None else Path(path).expanduser().absolute()


def _paths_in(given: object) -> list[Path]:
    items = given if isinstance(given, list | tuple) else [given]
    return [Path(os.path.expanduser(item)) for item in items if isinstance(item, str | os.PathLike)]  # noqa: PTH111
