"""The Python program that answers from the folder. The README shows it, and the check runs it."""

import json
from string import Template

from zoo_plugins.exporters.genai.tokenizer import Dialect

_PROGRAM = Template("""\
$imports

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
import onnxruntime_genai as og

model = og.Model($folder)
tokenizer = og.Tokenizer(model)
$options

def encode($argument):
$preparation    return tokenizer.encode(text)


def generate(prompt, max_new_tokens=$new_tokens, **search):
    params = og.GeneratorParams(model)
    length = min(len(prompt) + max_new_tokens, $length)
    params.set_search_options(max_length=length, **search)
    generator = og.Generator(model, params)
    for start in range(0, len(prompt), $part):
        generator.append_tokens(prompt[start : start + $part])
    while not generator.is_done():
        generator.generate_next_token()
    return generator.get_sequence(0)[len(prompt) :].tolist()


def decode(tokens):
    return "".join(map(tokenizer.create_stream().decode, tokens))$finish


def answer($argument, **options):
    return decode(generate(encode($argument), **options))
""")
_BEFORE_TEXT = {
    "drop": 'text = text.removeprefix(" ")',
    "add": 'text = " " + text.removeprefix(" ")',
}


def program(dialect: Dialect, folder: str, *, new_tokens: int, length: int, part: int) -> str:
    """Its `answer` takes messages where there is a template, and else a text.

    It reads a prompt in parts, since genai's own `chunk_size` does not cut the mask to match.
    """
    modules, lines = ["os"], []
    if dialect.template:
        modules.append("json")
        lines.append("text = tokenizer.apply_chat_template(json.dumps(messages))")
    if dialect.unicode_form:
        modules.append("unicodedata")
        lines.append(f'text = unicodedata.normalize("{dialect.unicode_form}", text)')
    if dialect.before_text:
        lines.append(_BEFORE_TEXT[dialect.before_text])
    return _PROGRAM.substitute(
        imports="\n".join(f"import {name}" for name in sorted(modules)),
        folder=json.dumps(folder, ensure_ascii=False),
        options="" if dialect.template else 'tokenizer.update_options(add_special_tokens="true")\n',
        argument="messages" if dialect.template else "text",
        preparation="".join(f"    {line}\n" for line in lines),
        new_tokens=new_tokens,
        length=length,
        part=part,
        finish='.removeprefix(" ")' if dialect.strips_answer else "",
    )


def example(dialect: Dialect) -> str:
    if dialect.template:
        return 'print(answer([{"role": "user", "content": "What is the capital of France?"}]))\n'
    return 'print(answer("Once upon a time"))\n'
