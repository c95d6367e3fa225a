"""Verified imports beside `optimum-cli export onnx`, and generation beside transformers.

Run it with the Python of a venv that has zoo and its `torch` extra.
"""

import shutil
import tempfile
import time
from pathlib import Path

from harness import ZOO, Cost, medians, optimum_cli, parser_with_optimum, prepare, report, timed

DECODER = "distilbert/distilgpt2"
# With optimum's task, and the least ratio of its time to zoo's.
IMPORTS = {
    DECODER: ("text-generation-with-past", 1.5),
    "microsoft/resnet-50": ("image-classification", 0.5),
    "google-t5/t5-small": ("text2text-generation-with-past", 0.5),
}
PROMPT = "The history of the printing press begins"
NEW_TOKENS = 100


def main() -> None:
    options = parser_with_optimum(__doc__).parse_args()
    optimum = optimum_cli(options.optimum_venv.absolute())
    with tempfile.TemporaryDirectory() as folder:
        prepare(Path(folder))
        for model in IMPORTS:
            compare_import(optimum, model, options.rounds)
        compare_generation(3 * options.rounds)


def compare_import(optimum: Path, model: str, rounds: int) -> None:
    task, target = IMPORTS[model]

    def export() -> Cost:
        shutil.rmtree("optimum", ignore_errors=True)
        return timed([optimum, "export", "onnx", "-m", model, "--task", task, "optimum"])

    def verified_import() -> Cost:
        shutil.rmtree("store", ignore_errors=True)
        return timed([ZOO, "import", model, "--locked"])

    peer, own = medians({"optimum": export, "zoo": verified_import}, rounds).values()
    measure, figures = f"Import of {model.split('/')[1]}", f"{own:.1f} s, optimum {peer:.1f} s"
    report(measure, figures, peer / own, f"at least {target}", peer / own >= target)


def compare_generation(rounds: int) -> None:
    from transformers import AutoModelForCausalLM, AutoTokenizer

    from zoo import Zoo

    tokenizer = AutoTokenizer.from_pretrained(DECODER)
    original = AutoModelForCausalLM.from_pretrained(DECODER).eval()
    texts = set()

    def with_transformers() -> Cost:
        start = time.perf_counter()
        inputs = tokenizer(PROMPT, return_tensors="pt")
        row = original.generate(**inputs, max_new_tokens=NEW_TOKENS, do_sample=False)[0]
        new = row[inputs["input_ids"].shape[1] :]
        texts.add(tokenizer.decode(new))
        assert len(new) == NEW_TOKENS
        return Cost(time.perf_counter() - start)

    zoo = Zoo()
    with zoo.session(zoo.import_model(DECODER)) as session:

        def with_zoo() -> Cost:
            start = time.perf_counter()
            texts.add(session.predict(text=PROMPT, max_new_tokens=NEW_TOKENS))
            return Cost(time.perf_counter() - start)

        peer, own = medians({"transformers": with_transformers, "zoo": with_zoo}, rounds).values()
    assert len(texts) == 1, f"the texts differ: {texts}"
    figures = f"{NEW_TOKENS / own:.1f}, transformers {NEW_TOKENS / peer:.1f}"
    report("Tokens a second, distilgpt2", figures, peer / own, "at least 1.3", peer / own >= 1.3)


if __name__ == "__main__":
    main()
