import shutil
from pathlib import Path

import numpy as np
import pytest
from onnx import numpy_helper

from support.command_line import install_plugin, zoo
from support.graphs import parse, save
from zoo import VerificationError, Zoo, ZooError

SUBTRACT = "g (float[batch, 3] a, float[batch, 3] b) => (float[batch, 3] y) { y = Sub (a, b) }"
A = np.arange(6, dtype=np.float32).reshape(2, 3)
B = np.ones((2, 3), np.float32)


def folder_with(path, text=SUBTRACT, **values):
    save(parse(text), path / "m" / "model.onnx")
    if values:
        np.savez(path / "m" / "io.npz", **values)
    return path / "m"


def write_data_set(folder, inputs, outputs):
    folder.mkdir(parents=True)
    for stem, values in (("input", inputs), ("output", outputs)):
        for number, (name, value) in enumerate(values):
            tensor = numpy_helper.from_array(value, name)
            (folder / f"{stem}_{number}.pb").write_bytes(tensor.SerializeToString())
    return folder


@pytest.mark.parametrize(
    ("path", "reference", "cases"),
    [
        ("flaubert_fused", "io.npz", 1),
        ("bert_squad_keras2onnx/model.onnx", "test_data_set", 1),
        ("mnist_cntk_opset8", "test_data_set", 3),
        ("keras_tf2onnx/model.onnx", "io.npz", 1),
        ("byte_sb_bidi_lstm", "io.npz", 1),
        ("ort_fused_attention/model.onnx", "evaluator", 5),
        ("skl2onnx_lr_mnist", "evaluator", 5),
    ],
)
def test_real_files_are_verified(corpus, path, reference, cases):
    verification = Zoo().import_model(corpus / "onnx" / path).verification
    assert (verification.status, verification.cases) == ("verified", cases)
    assert reference in verification.reference
    assert verification.detail is None


def test_a_file_that_nothing_runs_is_unverified(corpus):
    assert Zoo().import_model(corpus / "onnx/mnist_cntk_old").verification.status == "unverified"


def test_a_wrong_bundle_exits_1(tmp_path):
    wrong = A - B
    wrong[1, 2] += 0.25
    error = zoo("import", folder_with(tmp_path, a=A, b=B, y=wrong), expect=1).err
    assert "y[1, 2] is 4, not 4.25: off by 0.25" in " ".join(error.split())
    with pytest.raises(ZooError):
        Zoo().model("m")


def test_a_given_data_set_wins_and_is_bound_by_name(tmp_path):
    folder = folder_with(tmp_path, a=A, b=B, y=A + B)
    given = write_data_set(tmp_path / "data", [("b", B), ("a", A)], [("y", A - B)])
    assert Zoo().import_model(folder, bundle=given).verification.status == "verified"


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"p": A, "q": B, "r": A - B}, "several ways"),
        ({"a": A, "y": A - B}, "does not fit"),
        ({"a": A.T, "b": B.T, "y": (A - B).T}, r"a has the shape \[3, 2\]"),
        ({"a": A, "b": B}, "none of the model's outputs"),
    ],
)
def test_a_bundle_that_is_ambiguous_or_does_not_fit_is_refused(tmp_path, values, message):
    with pytest.raises(ZooError, match=message) as caught:
        Zoo().import_model(folder_with(tmp_path, **values))
    assert not isinstance(caught.value, VerificationError)


def test_a_bundle_of_another_batch_still_decides_a_pinned_import(tmp_path):
    model = Zoo().import_model(folder_with(tmp_path, a=A, b=B, y=A - B), dims={"batch": 5})
    assert model.graphs[0].inputs[0].shape == (5, 3)
    for verification in (model.verification, Zoo().verify(model).verification):
        assert (verification.status, verification.reference) == ("verified", "the bundle io.npz")
    with pytest.raises(VerificationError):
        Zoo().import_model(folder_with(tmp_path, a=A, b=B, y=A + B), dims={"batch": 5})


@pytest.mark.parametrize(("y", "status"), [(A - B, "verified"), (A + B, "failed")])
@pytest.mark.parametrize("given", [False, True], ids=["beside", "given"])
def test_verify_makes_up_for_no_verify(tmp_path, y, status, given):
    folder = folder_with(tmp_path, a=A, b=B, y=y)
    bundle = shutil.move(folder / "io.npz", tmp_path / "other.npz") if given else None
    model = Zoo().import_model(folder, bundle=bundle, verify=False)
    assert model.verification.status == "unverified"
    verification = Zoo().verify(model).verification
    assert verification.status == status
    assert ".npz" in (verification.reference or verification.detail)
    assert (Zoo().model(model).verification.status == "verified") == (status == "verified")


def test_a_changed_stored_weight_fails_verify(tmp_path):
    weights = np.arange(1024, dtype=np.float32)
    proto = parse("g (float[1024] x) => (float[1024] y) { y = Add (x, w) }")
    proto.graph.initializer.append(numpy_helper.from_array(weights, "w"))
    model = Zoo().import_model(save(proto, tmp_path / "m.onnx"))
    stored = Path(f"{model.graphs[0].path}.data")
    weights[17] += 2
    stored.chmod(0o644)
    stored.write_bytes(weights.tobytes())
    done = zoo("verify", model.name, expect=1)
    assert "y[17]" in done.out + done.err


def test_a_lone_logit_near_zero_has_the_noise_of_its_terms(tmp_path):
    text = "g (float[1, 2] x) => (float[1, 1] y) <float[2, 1] w = {1, -1}> { y = MatMul (x, w) }"
    x = np.float32([[4.101, 4.1]])
    noisy = x[:, :1] - x[:, 1:] + np.float32(2e-6)
    assert (
        Zoo().import_model(folder_with(tmp_path, text, x=x, y=noisy)).verification.status
        == "verified"
    )


@pytest.mark.parametrize(("a", "b"), [(A * np.nan, B), (A[:0], B[:0])], ids=["nan", "empty"])
def test_a_bundle_without_numbers_proves_nothing(tmp_path, a, b):
    with pytest.raises(ZooError, match="proves nothing"):
        Zoo().import_model(folder_with(tmp_path, a=a, b=b, y=a - b))


def test_a_model_is_not_held_to_the_bundle_of_another_in_its_folder(tmp_path):
    folder = folder_with(tmp_path, a=A, b=B, y=A - B)
    other = save(parse(SUBTRACT.replace("Sub", "Add")), folder / "other.onnx")
    done = zoo("import", other, "--json")
    assert "evaluator" in done.json["models"][0]["verification"]["reference"]
    assert "--bundle" in done.json["models"][0]["notes"][0]
    assert "io.npz" in Zoo().import_model(folder / "model.onnx").verification.reference


def test_a_pass_that_is_wrong_only_beyond_the_bundle_fails(tmp_path):
    plugin = """
        from zoo.plugin import PassSpec, hookimpl
        import onnx_ir as ir

        @hookimpl
        def zoo_register_passes():
            yield PassSpec(name="drop-mask", target="dropping:DropMask")

        class DropMask(ir.passes.InPlacePass):
            def call(self, model):
                model.graph[0].op_type = "Identity"
                model.graph[0].resize_inputs(1)
                return ir.passes.PassResult(model, True)
    """
    text = "g (float[n, m] x, float[n, m] mask) => (float[n, m] y) { y = Mul (x, mask) }"
    folder = folder_with(tmp_path, text, x=A, mask=B, y=A)
    environment = install_plugin(tmp_path / "site", "dropping", plugin)
    assert "off by" in zoo("import", folder, "--pass", "drop-mask", env=environment, expect=1).err
