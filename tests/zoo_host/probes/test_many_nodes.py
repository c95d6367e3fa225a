"""A large graph takes few runs, and its blockers are named as exactly as a small one's."""

import pytest

from support.faulty_backends import install_faulty_backend
from support.graphs import parse, save
from zoo import Zoo

NODES = 300


@pytest.fixture
def report(tmp_path, monkeypatch):
    """The result, the blamed nodes by operator, and the size of each graph that was loaded."""
    install_faulty_backend(monkeypatch)
    monkeypatch.setenv("FAULTY_LOG", str(log := tmp_path / "loads"))

    def run(step, backend):
        steps = " ".join(f"[n{n}] v{n + 1} = {step(n)}" for n in range(NODES))
        text = f"g (float[N, 4] v0) => (float[N, 4] v{NODES}) {{ {steps} }}"
        path = save(parse(text), tmp_path / "model.onnx")
        (model,) = Zoo().coverage([path], backends=[backend]).models
        cells = {op.op_type: op.results[backend] for op in model.operators}
        blamed = {name: cell.nodes for name, cell in cells.items() if cell.status != "ok"}
        return model.results[backend], blamed, [int(line) for line in log.read_text().split()]

    return run


def test_one_wrong_node_among_many_of_its_form_is_found_in_few_runs(report):
    result, blamed, loads = report(lambda n: f"Neg (v{n})", "faulty:skew=n270")
    assert (result.status, blamed) == ("mismatch", {"Neg": ("n270",)})
    assert len(loads) < NODES / 5


@pytest.mark.parametrize("fault", ["abort", "static"])
def test_one_failing_form_among_many_is_found_in_few_runs(report, fault):
    def step(n):
        return f"LeakyRelu <alpha = {1 + n / 10_000:.4f}> (v{n})"

    _, blamed, loads = report(step, f"faulty:{fault}=n77")
    assert blamed == {"LeakyRelu": ("n77",)}
    assert len(loads) < NODES / 4


def test_the_whole_graph_is_not_tried_again_for_a_node_that_no_pass_touches(report):
    result, blamed, loads = report(
        lambda n: f"{'Sin' if n == 9 else 'Neg'} (v{n})", "faulty:refuse=Sin"
    )
    assert blamed == {"Sin": ("n9",)}
    assert result.detail.endswith("no installed pass replaces Sin")
    assert loads.count(NODES) == 2  # The file as it is, and as an import would leave it.
