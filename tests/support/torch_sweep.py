"""Many lines of torch as one module, converted by each route and held against torch itself."""

import importlib.util
import re
import sys
import textwrap
from pathlib import Path

import numpy as np
import onnx_ir as ir
import onnxruntime
import torch

from support.torch_archives import exported, import_file, scripted, traced
from zoo_importers._torch.tracer import export

ROUTES = ("trace", "script", "pt2", "module")
"""The last is the one that transformers models take."""

INF, NAN = float("inf"), float("nan")
_POSITIVE = [0.0, 1e-6, 0.1, 0.5, 1, 1.5, 2, 2.5, 3, 20, 50, 200, 1e30, INF]
_FLOATS = torch.tensor([*_POSITIVE, *(-x for x in _POSITIVE), NAN])
_INTEGERS = torch.tensor([-(2**40) - 1, -9, -4, -3, -1, 0, 1, 2, 3, 7, 2**31 + 5, 2**53 + 1])


def edge_values():
    """x and y are every pair of floats, and i and j of integers. The rows of r are to reduce."""
    x, y = torch.meshgrid(_FLOATS, _FLOATS, indexing="ij")
    i, j = torch.meshgrid(_INTEGERS, _INTEGERS.where(_INTEGERS != 0, 5), indexing="ij")
    r = [[1, 3, 3, -2, -2], [1, NAN, 3, -2, NAN], [-INF] * 5, [1, INF, -INF, 0, INF]]
    r += [[1000, 999, -1000, 0, 1000], [0, -0.0, 0, 0, 0], [-1, 1, -0.5, 0.5, 0], [1, 2, 3, 4, NAN]]
    random = torch.Generator().manual_seed(0)
    k = torch.randint(-3, 4, (6, 6), generator=random)
    k[1], k[2], k[3] = torch.tensor([1, -1, 2, -2, 3, -3]), 0, 3
    f = torch.randint(-12, 13, (6, 6), generator=random) / 4
    values = {"x": x, "y": y, "i": i, "j": j, "r": torch.tensor(r), "k": k, "f": f}
    values |= {"b": k > 0, "c": k.T >= 0, "p": torch.tensor([-1, 2, 0, 2])}
    return {name: value.contiguous() for name, value in values.items()}


def module_of(cases, names):
    """The last line of a case is its result. A script needs its source in a file."""
    body = ""
    for at, case in enumerate(cases):
        *steps, result = case.split("; ")
        body += "\n".join([*steps, f"result_{at} = {result}\n"])
    body += f"return ({''.join(f'result_{at}, ' for at in range(len(cases)))})\n"
    path = Path("swept.py").resolve()
    path.write_text(
        "import torch\nimport torch.nn.functional as F\nclass Swept(torch.nn.Module):\n"
        f"    def forward(self, {', '.join(names)}):\n{textwrap.indent(body, ' ' * 8)}"
    )
    spec = importlib.util.spec_from_file_location(f"swept_{abs(hash(body))}", path)
    sys.modules[spec.name] = source = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(source)
    return source.Swept().eval()


def differences(cases, route):
    """The cases whose graph gives another type, shape or value than torch."""
    text = " ".join(cases)
    values = {name: x for name, x in edge_values().items() if re.search(rf"\b{name}\b", text)}
    module = module_of(cases, values)
    # No route sees the values that it is judged on.
    example = [torch.ones_like(x) for x in values.values()]
    if "p" in values:
        example[-1] = torch.arange(4)
    session = _converted(module, dict(zip(values, example, strict=True)), route)
    computed = session.run(
        None, {one.name: values[one.name].numpy() for one in session.get_inputs()}
    )
    expected = (x.numpy() for x in module(*values.values()))
    return [case for case, *pair in zip(cases, computed, expected, strict=True) if not _same(*pair)]


def _converted(module, example, route):
    if route == "module":
        names = {"input_names": list(example), "output_names": [], "dynamic_axes": {}}
        model = export(module, list(example.values()), Path.cwd(), **names)
        return onnxruntime.InferenceSession(ir.to_proto(model).SerializeToString())
    if route == "script":
        shapes = (f"{n}={str(x.dtype)[6:]}{list(x.shape)}" for n, x in example.items())
        return import_file(scripted(module), *(one.replace(" ", "") for one in shapes)).runtime
    return import_file(
        (traced if route == "trace" else exported)(module, *example.values())
    ).runtime


def _same(computed, expected):
    if (computed.dtype, computed.shape) != (expected.dtype, expected.shape):
        return False
    if expected.dtype.kind != "f":
        return np.array_equal(computed, expected)
    return np.allclose(computed, expected, rtol=1e-4, atol=2e-6, equal_nan=True)
