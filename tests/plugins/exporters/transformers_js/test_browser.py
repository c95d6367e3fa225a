"""The guide's page in headless Chromium, from a loopback server, with no other network."""

import json
import mimetypes
import re
import shutil
from pathlib import Path

import pytest

from support.checkpoints import seeded_model
from support.tokenizers import write_bert_tokenizer
from support.transformers_js import MODULES, PACKAGE, exported, scored
from support.web import WebServer

playwright = pytest.importorskip("playwright.sync_api")
transformers = pytest.importorskip("transformers")

GUIDE = Path(__file__).parents[4] / "docs/guide/shipping.md"
OFFLINE = [
    *("--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
    *("--disable-background-networking", "--disable-component-update"),
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]
TEXT = "What a fine day."
WITH_INT4 = """async (text) => {
  const library = "/node_modules/@huggingface/transformers/dist/transformers.min.js";
  const { pipeline } = await import(library);
  return (await pipeline("text-classification", "/model", { dtype: "q4" }))(text);
}"""


def serve(server, prefix, files, folder):
    for file in filter(Path.is_file, files):
        kind = "text/javascript" if "js" in file.suffix else mimetypes.guess_type(file)[0]
        path = f"{prefix}/{file.relative_to(folder).as_posix()}"
        server.put(path, file.read_bytes(), {"Content-Type": kind or "application/octet-stream"})


def test_the_guide_s_page_gives_the_original_s_answer(tmp_path, request):
    if not (chromium := shutil.which("chromium")):
        pytest.skip("chromium is not on PATH")
    size, labels = write_bert_tokenizer(source := tmp_path / "source"), {0: "sad", 1: "glad"}
    model = seeded_model("bert", "text-classification", vocab_size=size, id2label=labels)
    model.save_pretrained(source)
    inputs = transformers.AutoTokenizer.from_pretrained(source)(TEXT, return_tensors="pt")
    expected = scored(labels.values(), scores := model(**inputs).logits[0].softmax(-1))
    folder = exported(source, "int4")  # There is no int8 file, which a browser would ask for.

    request.addfinalizer((server := WebServer()).stop)
    serve(server, "/model", folder.rglob("*"), folder)
    runtime = [PACKAGE.folder / "node_modules", MODULES]
    runtime = next(filter(Path.is_dir, (each / "onnxruntime-web/dist" for each in runtime)))
    serve(server, "/node_modules/onnxruntime-web/dist", runtime.glob("*asyncify*"), runtime)
    serve(server, "/node_modules", [PACKAGE.folder / "dist/transformers.min.js"], MODULES)
    (html,) = re.findall(r"```html\n(.*?)```", GUIDE.read_text(encoding="utf-8"), re.DOTALL)
    address = server.put("/", html.encode(), {"Content-Type": "text/html"})

    with playwright.sync_playwright() as driver:
        page = driver.chromium.launch(executable_path=chromium, args=OFFLINE).new_page()
        asked, errors = [], []
        page.on("request", lambda each: asked.append(each.url))
        page.on("pageerror", lambda error: errors.append(error))
        page.goto(address)
        page.locator("input").fill(TEXT, timeout=120_000)
        page.wait_for_function("document.querySelector('output').value", timeout=120_000)
        found = json.loads(page.locator("output").inner_text())
        small = page.evaluate(WITH_INT4, TEXT)
    assert small == scored(labels.values(), scores, near=0.1)[:1]
    assert (found, errors) == (expected[:1], [])
    assert all(url.removeprefix("blob:").startswith(address) for url in asked)
