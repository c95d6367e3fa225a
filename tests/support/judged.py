"""Seeded networks in several right forms and with planted faults, and the judge's word on them."""

import math
import tempfile
from pathlib import Path

import numpy as np
import onnx

from zoo._graph.builder import parse_model
from zoo._graph.files import load_graph, save_graphs
from zoo._plugins.choice import choose
from zoo._store.cases import read_index
from zoo._verify.case_files import add_case
from zoo._verify.judge import judge_backend
from zoo.plugin import BackendSpec, Graph

HEADS = ("logits", "masked", "softmax", "sigmoid", "pixels", "residual", "offset", "tiny", "label")
FORMS = ("plain", "reordered", "lowered")
FAULTS = ("weight", "bias", "gelu", "epsilon", "column", "rows")


def judged(model, inputs, expected, backend="onnxruntime", **case):
    """The outcome of one case, as `verify`, `coverage` and `diff` get it."""
    case = {"origin": "bundle", "reference": "a test", **case}
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        copy = onnx.ModelProto.FromString(model.SerializeToString())
        graphs = save_graphs({"model": Graph(model=load_graph(copy))}, folder)
        add_case(folder, graphs[0], inputs, expected, **case)
        return judge_backend(
            choose(BackendSpec, backend), graphs, folder, read_index(folder), False
        )


class Network:
    """Two blocks of a transformer's feed-forward half, and a head that is hard to judge."""

    def __init__(self, seed, head):
        rng = np.random.default_rng([seed, HEADS.index(head)])
        self.head = head
        rows, width, inner, classes = (
            int(rng.choice(sizes)) for sizes in ((1, 3, 40), (16, 96), (48, 512), (5, 40, 200))
        )
        if head == "label":
            rows = 40
        self.x = rng.normal(size=(rows, width)).astype(np.float32)
        shapes = {"out": (width, classes)}
        for block in "ab":
            shapes |= {f"up_{block}": (width, inner), f"down_{block}": (inner, width)}
        weights = {name: rng.normal(size=size) / size[0] ** 0.5 for name, size in shapes.items()}
        weights |= {f"bias_{block}": rng.normal(size=inner) / 2 for block in "ab"}
        weights |= {"scale": np.ones(classes), "shift": np.zeros(classes), "gain": np.ones(width)}
        if head == "masked":
            weights["shift"] = np.where(rng.random((rows, classes)) < 0.9, -1e9, 0)
            weights["shift"][:, [0, -1]] = 0
        elif head in ("softmax", "sigmoid"):
            weights["scale"] *= 3 if head == "softmax" else 12
            weights["scale"][-1] = 1
        elif head == "pixels":
            weights["scale"][:-1] = 3840
        elif head == "offset":
            weights["shift"] += 20
        elif head == "tiny":
            weights["scale"] *= 10.0 ** rng.integers(-12, -3, classes)
        self.weights = {name: value.astype(np.float32) for name, value in weights.items()}
        if head == "residual":
            self.weights["shift"] = (self._logits(self.weights) * -0.999).astype(np.float32)

    def answer(self, fault=None):
        """Computed in float64, with numpy alone."""
        y = self._logits(self._faulty(fault), fault)
        if self.head == "label":
            return y.argmax(1)
        if self.head == "softmax":
            y = np.exp(y) / np.exp(y).sum(1, keepdims=True)
        elif self.head == "sigmoid":
            y = 1 / (1 + np.exp(-y))
        return y.astype(np.float32)

    def is_changed_by(self, fault):
        """Another label, or a value that has moved by a thousandth of its column's largest."""
        right, wrong = self.answer(), self.answer(fault)
        if self.head == "label":
            return bool((right != wrong).any())
        live = np.where(right > -1e8, np.abs(right), 0)
        least = {"sigmoid": 1e-4, "residual": 1e-3, "offset": 0}.get(self.head, 0)
        return bool((np.abs(wrong - right) > np.maximum(1e-3 * live.max(0), least))[live > 0].any())

    def graph(self, form="plain", fault=None):
        weights = self._faulty(fault)
        lines, x = [], "x"
        for b in "ab":
            if form == "reordered":
                order = np.random.default_rng(0).permutation(len(weights[f"bias_{b}"]))
                weights[f"up_{b}"] = weights[f"up_{b}"][:, order]
                for name in (f"bias_{b}", f"down_{b}"):
                    weights[name] = weights[name][order]
            if form == "lowered":
                lines.append(f"""m{b} = ReduceMean <axes = [-1]> ({x})  c{b} = Sub ({x}, m{b})
                    q{b} = Mul (c{b}, c{b})  v{b} = ReduceMean <axes = [-1]> (q{b})
                    e{b} = Add (v{b}, epsilon)  s{b} = Sqrt (e{b})  r{b} = Reciprocal (s{b})
                    n{b} = Mul (c{b}, r{b})  p{b} = MatMul (n{b}, up_{b})
                    u{b} = Add (p{b}, bias_{b})""")
            else:
                epsilon = f"{_epsilon(fault):f}"
                lines.append(f"""n{b} = LayerNormalization <epsilon = {epsilon}> ({x}, gain)
                    u{b} = Gemm (n{b}, up_{b}, bias_{b})""")
            if fault == "gelu":
                lines.append(f"""k{b} = Pow (u{b}, three)  l{b} = Mul (k{b}, cubic)
                    w{b} = Add (u{b}, l{b})  z{b} = Mul (w{b}, slope)  t{b} = Tanh (z{b})""")
            else:
                lines.append(f"z{b} = Div (u{b}, root)  t{b} = Erf (z{b})")
            lines.append(f"""o{b} = Add (t{b}, one)  h{b} = Mul (u{b}, half)
                g{b} = Mul (h{b}, o{b})  d{b} = MatMul (g{b}, down_{b})  x{b} = Add ({x}, d{b})""")
            x = f"x{b}"
        ending = {
            "softmax": "Softmax",
            "sigmoid": "Sigmoid",
            "label": "ArgMax <axis = 1, keepdims = 0>",
        }
        lines.append(f"""raw = MatMul ({x}, out)  scaled = Mul (raw, scale)
            logits = Add (scaled, shift)  y = {ending.get(self.head, "Identity")} (logits)""")
        numbers = {"one": 1, "half": 0.5, "root": 2**0.5, "three": 3, "cubic": 0.044715}
        numbers |= {"slope": (2 / math.pi) ** 0.5, "epsilon": _epsilon(fault)}
        weights |= {name: np.array(value, np.float32) for name, value in numbers.items()}
        output = f"{'int64' if self.head == 'label' else 'float'}{list(self.answer().shape)}"
        text = f"g (float{list(self.x.shape)} x) => ({output} y) {{ {' '.join(lines)} }}"
        return parse_model(text, 17, **weights)

    def _faulty(self, fault):
        weights = {name: value.copy() for name, value in self.weights.items()}
        if fault == "weight":
            weights["up_a"][3, 5] += 0.1
        elif fault == "bias":
            weights["bias_b"][7] = 0
        elif fault == "column":
            weights["scale"][-1] *= 0.99
        elif fault == "rows":
            weights["down_b"][[0, 1]] = weights["down_b"][[1, 0]]
        return weights

    def _logits(self, weights, fault=None):
        x = self.x.astype(np.float64)
        for block in "ab":
            normal = (x - x.mean(1, keepdims=True)) / np.sqrt(
                x.var(1, keepdims=True) + _epsilon(fault)
            )
            u = normal @ weights[f"up_{block}"] + weights[f"bias_{block}"]
            if fault == "gelu":
                gate = np.tanh((2 / math.pi) ** 0.5 * (u + 0.044715 * u**3))
            else:
                gate = np.vectorize(math.erf)(u / 2**0.5)
            x = x + (u * (1 + gate) / 2) @ weights[f"down_{block}"]
        return x @ weights["out"] * weights["scale"] + weights["shift"]


def _epsilon(fault):
    return 1e-2 if fault == "epsilon" else 1e-5
