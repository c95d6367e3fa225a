"""The models and files that the manual's examples speak of."""

import shutil
from importlib.metadata import distribution

import numpy as np
import pytest

from support.checkpoints import save_checkpoint
from support.command_line import hide_modules, zoo
from support.decoders import save_decoder
from support.graphs import parse, save
from support.tokenizers import write_bert_tokenizer, write_roberta_tokenizer

ENCODERS = {
    "distilbert-sst2": "text-classification",
    "distilbert-squad": "question-answering",
    "all-MiniLM-L6-v2": "feature-extraction",
}
EXTRAS = [("torch", "torch"), ("torch", "transformers"), ("tract", "tract"), ("vino", "openvino")]
EXTRAS += [("opencv", "cv2")]
DECODERS = ("distilgpt2",)


@pytest.fixture(scope="session")
def stand_ins(tmp_path_factory):
    """A project in which the catalogue's names mean small seeded models, and its environment.

    `env_for(text)` hides each extra that the text does not name, as the base install lacks them.
    """
    project = tmp_path_factory.mktemp("manual")
    for name, task in ENCODERS.items():
        (project / name).mkdir()
        write_bert_tokenizer(project / name)
        sizes = {"vocab_size": 2400, "max_position_embeddings": 512}
        save_checkpoint(project / name, "distilbert", task=task, **sizes)
    for name in DECODERS:
        (project / name).mkdir()
        size = write_roberta_tokenizer(project / name)
        save_decoder(project / name, "gpt2", vocab_size=size, max_position_embeddings=32)
    sources = {name: f"./{name}" for name in (*ENCODERS, *DECODERS)}
    sources["all-MiniLM-L6-v2"] = "{source: ./all-MiniLM-L6-v2, task: sentence-similarity}"
    entries = "".join(f"  {name}: {source}\n" for name, source in sources.items())
    (project / "zoo.yaml").write_text(f"models:\n{entries}")

    def env_for(text):
        hidden = [module for word, module in EXTRAS if word not in text]
        site = project / "-".join(["without", *hidden])
        env = hide_modules(site, *hidden) | {"ZOO_HOME": str(project / "store")}
        return env if "-web" in text or "transformers.js" in text else env | {"NODE_PATH": ""}

    zoo("import", *ENCODERS, *DECODERS, cwd=project, env=env_for(""))
    return project, env_for


@pytest.fixture
def write_files(request):
    """Makes those of the known files that a page mentions."""

    def plain_graph(path):
        save(parse("g (float[N, 4] x) => (float[N, 4] y) { y = Softmax (x) }"), path)

    def bundle(path):
        x = np.float32([[0, 1, 2, 3]])
        np.savez(path, x=x, y=np.exp(x) / np.exp(x).sum())

    def from_corpus(name):
        return lambda path: shutil.copy(request.getfixturevalue("corpus") / name, path)

    def torch_archive(path):
        torch = pytest.importorskip("torch")

        class Doubled(torch.nn.Module):
            def forward(self, x):
                return 2 * x

        module, example = Doubled(), torch.ones(1, 3, 8, 8)
        if path.suffix == ".pt2":
            torch.export.save(torch.export.export(module.eval(), (example,)), path)
        elif path.stem == "traced":
            torch.jit.trace(module.eval(), example).save(path)
        else:
            torch.jit.script(Doubled()).save(path)

    def silero(path):
        shutil.copy(distribution("silero-vad").locate_file(f"silero_vad/data/{path.name}"), path)

    writers = {
        "model.onnx": plain_graph,
        "entry.onnx": plain_graph,
        "io.npz": bundle,
        "sentences.txt": lambda path: path.write_text("The cat sat.\nMy dog runs in the city.\n"),
        "fused/model.onnx": from_corpus("onnx/ort_fused_attention/model.onnx"),
        "app/SleepCalculator.mlmodel": from_corpus("coreml/sleep/SleepCalculator.mlmodel"),
        "silero_vad.jit": silero,
        **dict.fromkeys(["traced.pt", "scripted.pt", "program.pt2"], torch_archive),
    }

    def write(folder, examples):
        for name, writer in writers.items():
            if name in examples:
                (folder / name).parent.mkdir(exist_ok=True)
                writer(folder / name)

    return write
