"""Writes the folder, and asks transformers.js itself for answers from it."""

import json
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from zoo.plugin import FolderRequest, Item, Layout, ZooError, note
from zoo_plugins.exporters.transformers_js.graphs import DTYPES, write_graphs
from zoo_plugins.exporters.transformers_js.programs.choice import program_for
from zoo_plugins.exporters.transformers_js.programs.program import PACKAGE
from zoo_plugins.exporters.transformers_js.settings import write_settings
from zoo_plugins.npm import Package, find_package

_OLDEST = "4.3"
# The snippet's own code answers, so that what the model card shows is what was checked.
_CHECK = """
import {{ readFileSync, writeFileSync }} from "node:fs";
import {{ createRequire }} from "node:module";

const library = createRequire({package} + "/package.json")({name});
const {{ {names} }} = library;
library.env.allowRemoteModels = false;
library.env.useFSCache = false;
try {{
  {code}
  const found = [];
  for (const given of {calls}) found.push(await {call});
  writeFileSync({answers}, JSON.stringify(found));
}} catch (error) {{
  writeFileSync({failure}, String(error?.message ?? error));
}}
"""


class TransformersJsExporter:
    def write(self, request: FolderRequest) -> Layout:
        program, graphs = program_for(request.model), {}
        sidecars: dict[str, int] = {}
        for precision, model in request.models.items():
            try:
                graphs[precision] = write_graphs(model, precision, request.folder, sidecars)
            except ZooError as error:
                if not graphs:
                    raise
                note(f"{model.name} is left out, since {error.message}")
        # Without a dtype here, a browser would look for the int8 files.
        loading: dict[str, Any] = {"dtype": DTYPES[next(iter(graphs))]}
        loading |= {"use_external_data_format": sidecars} if sidecars else {}
        write_settings(request.model, request.folder, loading)
        for name, content in program.files.items():
            (request.folder / name).write_bytes(content)
        for limit in program.limits:
            note(limit)
        return Layout(
            graphs=graphs,
            library="transformers.js",
            snippet=program.snippet([DTYPES[precision] for precision in graphs]),
            language="js",
            setup=f"npm install {PACKAGE}",
            settings=program.settings,
        )

    def loader(self) -> str:
        return f"transformers.js {find_package(PACKAGE, _OLDEST).version}"

    def answers(
        self,
        request: FolderRequest,
        precision: str,
        items: Sequence[Item],
        settings: Mapping[str, Any],
    ) -> Sequence[Any]:
        program, package = program_for(request.model), find_package(PACKAGE, _OLDEST)
        with tempfile.TemporaryDirectory() as name:
            room = Path(name)
            calls = [program.arguments(item, settings, room) for item in items]
            answers, failure = room / "answers.json", room / "failure.txt"
            script = _CHECK.format(
                package=json.dumps(str(package.folder)),
                name=json.dumps(PACKAGE),
                names=program.names,
                code=program.code(f'{{ dtype: "{DTYPES[precision]}" }}'),
                calls=json.dumps([given for given in calls if given is not None]),
                call=program.checked,
                answers=json.dumps(str(answers)),
                failure=json.dumps(str(failure)),
            )
            said = _run(package, script, request.folder)
            if not answers.is_file():
                raise ZooError(failure.read_text("utf-8") if failure.is_file() else said)
            found = iter(json.loads(answers.read_bytes()))
        return [
            None if given is None else program.read(next(found), item)
            for item, given in zip(items, calls, strict=True)
        ]


def _run(package: Package, script: str, folder: Path) -> str:
    """What to say if it has left no answers."""
    command = [str(package.node), "--input-type=module"]
    ran = subprocess.run(command, input=script.encode(), cwd=folder, capture_output=True)
    lines = ran.stderr.decode(errors="replace").splitlines()
    cause = next((line for line in lines if "error" in line.lower()), "no message")
    return f"Node.js ended with status {ran.returncode}: {cause.strip()[:300]}"
