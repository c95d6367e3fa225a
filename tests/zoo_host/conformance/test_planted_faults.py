"""A check passes a sound plugin, and fails the same plugin with one fault."""

import pytest

from support.command_line import install_plugin
from support.planted import HOOKS
from zoo import testing

SUM = "g (float[2] a, float[2] b) => (float[2] y) { y = Sum (a, b) }"
FAULTS = {
    "Backend": """crash runs_a_lone_relu, position binds_values_by_name,
        widen keeps_types_and_shapes, guess computes_right_or_refuses,
        wrap keeps_wide_values_or_refuses, round keeps_wide_values_or_refuses,
        guess refuses_an_unknown_operator, embedded reads_external_weights,
        in-place leaves_its_inputs_alone, in-place takes_any_array_layout,
        buffer keeps_earlier_results, baked follows_symbolic_sizes, shared keeps_no_state,
        number describes_itself, race is_as_thread_safe_as_it_says,
        spelling places_the_graphs_own_nodes""",
    "Pass": """idle changes_the_sample, invalid leaves_a_valid_graph, rename keeps_the_interface,
        wrong keeps_the_numbers, modest reports_modified_truly, random is_deterministic,
        shallow handles_subgraphs, wrong keeps_values_that_are_outputs,
        fussy harms_no_other_graph""",
    "Importer": """greedy declines_what_is_not_its_own, root fetches_and_plans_every_file_it_reads,
        absent accepts_the_sample, invalid gives_valid_graphs, wrong matches_its_reference,
        path is_deterministic, litter leaves_the_source_alone, raw explains_a_damaged_file""",
    "Exporter": """name gives_the_path_that_it_wrote, litter writes_only_in_its_folder,
        wrong computes_the_same, raw explains_an_unknown_operator""",
    "Source": """greedy declines_what_is_not_its_own, escape keeps_paths_inside,
        hash gives_the_files_that_it_lists, drift repeats_a_revision,
        text locates_the_sample, growing has_one_spelling, online locates_without_the_network,
        newest refuses_an_unknown_revision""",
}


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    install_plugin(site := tmp_path_factory.mktemp("site"), "planted", HOOKS)
    return site


@pytest.mark.parametrize(
    ("kind", "fault", "check"),
    [(kind, *pair.split()) for kind, text in FAULTS.items() for pair in text.split(",")],
)
def test_the_fault_is_found(kind, fault, check, site, tmp_path, tmp_path_factory, monkeypatch):
    monkeypatch.syspath_prepend(site)
    (tmp_path / "model.text").write_text(f'<ir_version: 8, opset_import: ["": 13]> {SUM}')
    sample = {"Pass": SUM, "Importer": tmp_path, "Source": "p://model"}.get(kind)
    suite = getattr(testing, f"{kind}Suite")()
    suite.name = "p"
    suite.test_it(check, sample, tmp_path_factory.mktemp("sound"))
    suite.name = f"p:fault={fault}"
    with pytest.raises((pytest.fail.Exception, pytest.skip.Exception), match="The rule: "):
        suite.test_it(check, sample, tmp_path_factory.mktemp("faulty"))
