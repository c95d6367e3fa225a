"""Verification can fail: faults are planted by passes, and `zoo import` has to find them."""

import re

import pytest

from support.checkpoints import save_checkpoint
from support.command_line import hide_modules, install_plugin, zoo
from support.importing import stored_files

PLUGIN = """
    import numpy as np
    from zoo.plugin import PassSpec, hookimpl

    @hookimpl
    def zoo_register_passes():
        yield PassSpec(name="fault", target="faults:fault")

    def fault(kind):
        import onnx_ir as ir

        def constant(graph, before, value):
            node = ir.node("Constant", [], {"value": ir.tensor(value)})
            graph.insert_before(before, node)
            return node.outputs[0]

        def mask(graph):
            value = next(value for value in graph.inputs if value.name == "attention_mask")
            for user, index in list(value.uses()):
                ones = ir.node("Max", [value, constant(graph, user, np.array(1))])
                graph.insert_before(user, ones)
                user.replace_input_with(index, ones.outputs[0])

        def length(graph):
            # Positions stop at the length of the first case, as if they had been traced there.
            lookup = next(
                node for node in graph
                if node.inputs and "position_embeddings" in (node.inputs[0].name or "")
            )
            table = lookup.inputs[0].const_value.numpy().copy()
            table[7:] = table[6]
            lookup.replace_input_with(0, constant(graph, lookup, table))

        def gelu(graph):
            for erf in [node for node in graph if node.op_type == "Erf"]:
                x = erf.inputs[0].producer().inputs[0]
                nodes = [ir.node("Pow", [x, constant(graph, erf, np.array(3, np.float32))])]
                for op, other in (("Mul", 0.044715), ("Add", x), ("Mul", (2 / np.pi) ** 0.5)):
                    if other is not x:
                        other = constant(graph, erf, np.array(other, np.float32))
                    nodes.append(ir.node(op, [nodes[-1].outputs[0], other]))
                graph.insert_before(erf, nodes)
                erf.replace_input_with(0, nodes[-1].outputs[0])
                erf.op_type = "Tanh"

        def weight(graph):
            value = next(v for v in graph.initializers.values() if tuple(v.shape) == (32, 32))
            changed = value.const_value.numpy().copy()
            changed[3, 5] += 0.1
            value.const_value = ir.tensor(changed, name=value.name)

        plant = locals()[kind]

        class Fault(ir.passes.InPlacePass):
            def call(self, model):
                plant(model.graph)
                return ir.passes.PassResult(model, True)

        return Fault()
"""


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    """A locked checkpoint, and the environments with torch and without."""
    folder = tmp_path_factory.mktemp("project")
    save_checkpoint(folder / "bert")
    (folder / "zoo.yaml").write_text("models:\n  bert:\n    source: ./bert\n")
    zoo("lock", cwd=folder, env={"ZOO_HOME": str(folder / "store")})
    install_plugin(folder / "bare", "faults", PLUGIN)
    return folder, {
        "transformers": install_plugin(folder / "full", "faults", PLUGIN),
        "zoo.lock": hide_modules(folder / "bare", "torch", "transformers"),
    }


def import_bert(project, reference, *flags, expect):
    folder, environments = project
    # Outside the project there is no lock, so transformers is the only reference.
    source, cwd = ("bert", folder) if reference == "zoo.lock" else (folder / "bert", None)
    return zoo("import", source, *flags, cwd=cwd, env=environments[reference], expect=expect)


@pytest.mark.parametrize("fault", ["mask", "length", "gelu", "weight"])
@pytest.mark.parametrize("reference", ["transformers", "zoo.lock"])
def test_a_planted_fault_fails_the_import(project, own_store, reference, fault):
    error = import_bert(project, reference, "--pass", f"fault:kind={fault}", expect=1).err
    assert f"differs from {reference}" in error
    assert re.search(r"logits\[\d+, \d+, \d+\] is \S+, not \S+: off by \d", " ".join(error.split()))
    assert not stored_files(own_store)


def test_a_failed_import_leaves_the_verified_one_in_place(project, own_store):
    verification = import_bert(project, "zoo.lock", "--json", expect=0).json["models"][0][
        "verification"
    ]
    assert verification["status"] == "verified"
    assert verification["reference"].startswith("zoo.lock (transformers")
    before = stored_files(own_store)
    import_bert(project, "zoo.lock", "--force", "--pass", "fault:kind=gelu", expect=1)
    assert stored_files(own_store) == before


def test_a_checkpoint_without_a_reference_is_unverified(project):
    folder, environments = project
    done = zoo("import", folder / "bert", "--json", env=environments["zoo.lock"])
    assert done.json["models"][0]["verification"]["status"] == "unverified"
    assert done.json["models"][0]["verification"]["hint"]
