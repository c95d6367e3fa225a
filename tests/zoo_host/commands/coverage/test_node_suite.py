import shutil

import onnx.parser
import pytest

from zoo import UsageError, Zoo
from zoo._base.events import listening
from zoo._commands.coverage import operators
from zoo._commands.coverage.node_tests import stamp_oldest


@pytest.fixture(scope="module")
def generated(tmp_path_factory):
    """A store that holds the generated tests, and no result."""
    home = tmp_path_factory.mktemp("generated")
    Zoo(home=home).operator_coverage(["Abs"], backends=[])
    return home


@pytest.fixture
def zoo(generated, tmp_path):
    return Zoo(home=shutil.copytree(generated, tmp_path / "home"))


def statuses(report):
    found = {}
    for operator in report.operators:
        found.setdefault(operator.op_type, set()).update(
            result.status for result in operator.results.values()
        )
    return found


def test_each_fault_is_blamed_on_its_operator_and_the_run_goes_on(zoo):
    backend = "faulty:abort=Acos,refuse=Cos,skew=Exp"
    report = zoo.operator_coverage(["abs", "ACOS", "Cos", "Exp", "Tanh"], backends=[backend])
    assert (report.suite, report.models) == ("onnx-node-tests", ())
    assert statuses(report) == {
        "Abs": {"ok"},
        "Acos": {"crashed"},
        "Cos": {"unsupported"},
        "Exp": {"mismatch"},
        "Tanh": {"ok"},
    }
    (cos,) = (operator for operator in report.operators if operator.op_type == "Cos")
    assert (cos.graph, cos.domain, cos.count) == (None, "ai.onnx", 2)
    assert (cos.dtypes.inputs, cos.dtypes.outputs) == (("float32",), ("float32",))
    assert cos.results[backend].nodes == ("test_cos_example", "test_cos")
    assert cos.results[backend].detail == (
        "2 of 2 tests failed; test_cos_example: Unimplemented(Cos)"
    )


def test_a_hang_is_a_timeout_of_that_test_alone(zoo, monkeypatch):
    monkeypatch.setattr(operators, "_SECONDS_FOR_A_TEST", 3.0)
    report = zoo.operator_coverage(["Abs", "Erf"], backends=["faulty:hang=Abs"])
    assert statuses(report) == {"Abs": {"timeout"}, "Erf": {"ok"}}


def test_the_tolerance_is_that_of_the_test(zoo):
    within, beyond = "faulty:noise=0.0005", "faulty:noise=0.002"  # ONNX's rtol is 0.001.
    (operator,) = zoo.operator_coverage(["Abs"], backends=[within, beyond]).operators
    assert [operator.results[id].status for id in (within, beyond)] == ["ok", "mismatch"]


def test_a_function_body_is_not_blamed_on_the_operator_that_it_defines(zoo):
    report = zoo.operator_coverage(["Relu", "Relu_expanded"], backends=["faulty:refuse=Max"])
    assert statuses(report) == {"Relu": {"ok"}, "Relu_expanded": {"unsupported"}}


def test_sequences_optionals_strings_and_narrow_types_pass_and_random_values_are_unknown(zoo):
    names = ["SequenceInsert", "OptionalHasElement", "StringConcat", "DequantizeLinear"]
    report = zoo.operator_coverage([*names, "Bernoulli", "Dropout"], backends=["reference"])
    assert statuses(report) == {name: {"ok"} for name in names} | {
        "Bernoulli": {"unknown"},
        "Dropout": {"ok", "unknown"},
    }
    types = {dtype for operator in report.operators for dtype in operator.dtypes.inputs}
    assert {"seq(int64)", "optional(int32)", "string", "float8_e4m3fn", "int4"} <= types


def test_a_backend_that_cannot_run_anything_is_unavailable_throughout(zoo):
    report = zoo.operator_coverage(["Abs", "Add"], backends=["faulty:abort=Relu"])
    assert statuses(report) == {"Abs": {"unavailable"}, "Add": {"unavailable"}}


def test_nothing_is_generated_or_run_twice_until_the_backend_changes(zoo, monkeypatch):
    def steps(operators):
        events = []
        with listening(events.append):
            zoo.operator_coverage(operators, backends=["faulty"])
        return [event.text for event in events if "ONNX's tests" in event.text]

    assert steps(["Cos"]) == ["running ONNX's tests on faulty: 0 of 2"]
    assert steps(["Abs", "Cos"]) == ["running ONNX's tests on faulty: 0 of 1"]
    monkeypatch.setenv("FAULTY_VERSION", "2")
    assert steps(["Abs", "Cos"]) == ["running ONNX's tests on faulty: 0 of 3"]


def test_an_unknown_operator_is_refused_with_the_nearest(zoo):
    with pytest.raises(UsageError, match="Sofmax") as refusal:
        zoo.operator_coverage(["Sofmax"], backends=[])
    assert refusal.value.hint.startswith("did you mean Softmax")


def test_the_opset_is_the_oldest_with_the_same_operators_also_in_a_branch():
    # By ONNX's changelog, If changed in opsets 13, 16 and 19, and Mish came in 18.
    model = onnx.parser.parse_model("""
        <ir_version: 10, opset_import: ["": 18]> g (bool c, float[2] x) => (float[2] y) {
            y = If (c) <then_branch = t () => (float[2] a) { a = Mish (x) },
                        else_branch = e () => (float[2] b) { b = Abs (x) }>
        }""")
    stamp_oldest(model)
    assert (model.opset_import[0].version, model.ir_version) == (18, 8)
    model.graph.node[0].attribute[0].g.node[0].op_type = "Neg"
    stamp_oldest(model)
    assert (model.opset_import[0].version, model.ir_version) == (16, 8)
