"""`zoo list` with 1,000 entries beside ten, and the reports of 1,000 models beside 100.

One small model is imported, and its record is copied under the other names. A third of the copies
have ImageNet's number of labels. Run it with the Python of a venv that has zoo.
"""

import argparse
import os
import random
import shutil
import subprocess
import tempfile
from functools import partial
from pathlib import Path

import msgspec
import onnx.parser
from harness import ROOT, ZOO, Cost, medians, prepare, report, timed
from msgspec import structs

from zoo._base.documents import write_document
from zoo._catalog.catalog import Catalog
from zoo._catalog.lock import read_lock, write_lock
from zoo._store.record import Record
from zoo._store.store import Store

FEW, MANY = 10, 1000
BACKENDS = ["onnxruntime", "reference", "coreml", "onnxruntime-cuda", "onnxruntime-webgpu"]
BACKENDS += ["openvino", "torch-cpu", "torch-cuda", "tract"]
OPERATORS_IN_A_MODEL = 40


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=15)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        prepare(Path(folder))
        record = imported_record()
        for state in ("not imported", "imported"):
            zoos = [write_zoo(n, record if state == "imported" else None) for n in (FEW, MANY)]
            for form, flags in {"table": [], "JSON": ["--json"]}.items():
                runs = {str(zoo): partial(first_list, zoo, flags) for zoo in zoos}
                compare(f"list, {state}, {form}", medians(runs, options.rounds), 2)
        reports = [write_report(count) for count in (MANY // 10, MANY)]
        for form in ("html", "markdown", "table"):
            merge = [ZOO, "coverage", "merge", "--format", form, "-o"]
            runs = {str(p): partial(timed, [*merge, p.with_suffix(f".{form}"), p]) for p in reports}
            compare(f"report, {form}", medians(runs, min(options.rounds, 3)), 10)
            print(f"  {reports[1].with_suffix(f'.{form}').stat().st_size / 1e6:.2f} MB")


def compare(measure: str, seconds: dict[str, float], most: int) -> None:
    few, many = seconds.values()
    figures = f"{many:.3f} s and {few:.3f} s"
    report(measure, figures, many / few, f"at most {most}", many / few <= most)


def first_list(zoo: Path, flags: list[str]) -> Cost:
    """Nothing that an earlier run may have cached helps."""
    os.environ["ZOO_HOME"] = str(zoo / "store")
    shutil.rmtree(zoo / "store" / "cache", ignore_errors=True)
    return timed([ZOO, "list", "--manifest", zoo, *flags])


def imported_record() -> Record:
    text = '<ir_version: 8, opset_import: ["": 17]> g (float[N] x) => (float[N] y) { y = Relu (x) }'
    onnx.save(onnx.parser.parse_model(text), "seed.onnx")
    subprocess.run([ZOO, "import", "seed.onnx"], check=True, capture_output=True)
    (path,) = Path("store", "models").glob("*.json")
    return msgspec.json.decode(path.read_bytes(), type=Record)


def write_zoo(count: int, record: Record | None) -> Path:
    """A zoo.yaml, a lock with the built-in catalogue's pins in turn, and a store."""
    folder = Path(f"zoo-{count}-{record is not None}").absolute()
    (folder / "store" / "models").mkdir(parents=True)
    sources = {f"model-{number:04}": f"acme/model-{number:04}-base" for number in range(count)}
    entries = (
        f"  {name}:\n    source: {source}\n    task: fill-mask\n"
        f"    description: The base model of {name}\n    backends: [onnxruntime, tract]\n"
        for name, source in sources.items()
    )
    (folder / "zoo.yaml").write_text("models:\n" + "".join(entries))
    pins = list(read_lock(ROOT / "zoo.lock").values())
    write_lock(folder / "zoo.lock", {name: pins[n % len(pins)] for n, name in enumerate(sources)})
    if record is not None:
        project = Catalog(folder / "zoo.yaml")
        store = Store(folder / "store", project)
        for number, (name, source) in enumerate(sources.items()):
            labels = tuple(f"the class numbered {n}" for n in range(0 if number % 3 else 1000))
            pin = project.pins[name]
            model = structs.replace(
                record.model, name=name, source=source, labels=labels, revision=pin.revision
            )
            stored = store.claimed(
                structs.replace(record, model=model, entry=project.entries[name])
            )
            write_document(store._record_path(name, project.id), stored)
    return folder


def write_report(count: int) -> Path:
    """One result in ten is a refusal, with a cause of its own and a fix."""
    chance = random.Random(0)
    types = sorted({schema.name for schema in onnx.defs.get_all_schemas()})

    def model(name: str) -> dict[str, object]:
        used = chance.sample(types, OPERATORS_IN_A_MODEL)
        blockers = {id: chance.choice(used) for id in BACKENDS if chance.random() < 0.1}
        results: dict[str, object] = {id: {"status": "ok"} for id in BACKENDS}
        operators = {op_type: dict(results) for op_type in used}
        for id, op_type in blockers.items():
            nodes = [f"/encoder/layer.{layer}/{op_type}" for layer in range(12)]
            refusal = {"status": "unsupported", "detail": f"no kernel for {nodes[0]} of {name}"}
            results[id] = refusal | {"fix": f"zoo export {name} --for {id} -o {name}-{id}"}
            operators[op_type][id] = refusal | {"nodes": nodes}
        common = {"graph": "model", "domain": "ai.onnx", "opset": 17, "count": 12}
        dtypes = {"dtypes": {"inputs": ["float32", "float32"], "outputs": ["float32"]}}
        rows = [common | dtypes | {"op_type": k, "results": v} for k, v in operators.items()]
        return {"name": name, "digest": name, "results": results, "operators": rows}

    columns = [
        {"id": id, "name": id, "version": "1.0", "device": "cpu", "available": True}
        for id in BACKENDS
    ]
    models = [model(f"model-{number:04}") for number in range(count)]
    path = Path(f"report-{count}.json")
    path.write_bytes(msgspec.json.encode({"format": 1, "backends": columns, "models": models}))
    return path


if __name__ == "__main__":
    main()
