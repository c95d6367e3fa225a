import numpy as np
import pytest

from support.acme import save_difference
from support.command_line import install_plugin, zoo
from zoo import Zoo


def registering(spec, hook="zoo_register_backends", before=""):
    return f"from zoo.plugin import *\n{before}\n@hookimpl\ndef {hook}():\n    yield {spec}\n"


SOME = "BackendSpec(name='some', target='some:Backend')"
BROKEN = {
    "import_error": ("import no_such_module", "No module named 'no_such_module'"),
    "exits": ("raise SystemExit(4)", "SystemExit"),
    "misspelt": (registering(SOME, "zoo_register_backend"), "did you mean zoo_register_backends"),
    "unmarked": ("def zoo_register_passes(): return []", "not marked"),
    "newer": (registering(SOME, before="ZOO_API = 99"), "needs ZOO_API 99"),
    "a_taker": (registering("BackendSpec(name='onnxruntime', target='x:y')"), "already taken"),
    "wrong_spec": (registering(SOME, "zoo_register_passes"), "not a PassSpec"),
    "colon": (registering("BackendSpec(name='a:b', target='x:y')"), "'a:b'"),
    "no_tuple": (registering("BackendSpec(name='t', target='x:y', requires='x')"), "requires"),
    "no_number": (
        registering("SourceSpec(name='s', target='x:y', priority='top')", "zoo_register_sources"),
        "priority",
    ),
    "needy": (
        registering("BackendSpec(name='needy', target='x:y', requires=('acme-runtime>=2',))"),
        "pip install 'acme-runtime>=2'",
    ),
}
BROKEN_WHEN_USED = {
    "bad_target": """
        from zoo.plugin import *
        @hookimpl
        def zoo_register_importers():
            yield ImporterSpec(name="bad", target="bad_syntax:Importer", priority=999)
        @hookimpl
        def zoo_register_passes():
            yield PassSpec(name="bad", target="bad_syntax:Pass", kind="repair")
        """,
    "bad_source": registering(
        "SourceSpec(name='bad', target='builtins:object', priority=999)", "zoo_register_sources"
    ),
    "demanding": registering(
        "BackendSpec(name='demanding', target='demanding:make')", before="def make(key): ..."
    ),
}


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    site = tmp_path_factory.mktemp("site")
    for name, source in ({n: s for n, (s, _) in BROKEN.items()} | BROKEN_WHEN_USED).items():
        install_plugin(site, name, source)
    (site / "bad_syntax.py").write_text("def (")
    return site


@pytest.fixture(autouse=True)
def installed(site, monkeypatch):
    monkeypatch.syspath_prepend(site)


@pytest.mark.parametrize("name", BROKEN)
def test_a_broken_plugin_is_listed_with_its_fault(name):
    errors = {plugin.name: plugin.error for plugin in Zoo().plugins()}
    assert BROKEN[name][1] in errors[name]
    assert errors["builtin-backends"] is None


def test_the_command_shows_them_and_succeeds(site):
    out = zoo("plugins", env={"PYTHONPATH": str(site)}).out
    assert all(f"{name} ({name} 1.0): broken" in out for name in BROKEN)


def test_broken_plugins_do_not_stop_an_import_or_a_run(tmp_path):
    with pytest.warns(UserWarning, match="the source bad failed"):
        model = Zoo().import_model(save_difference(tmp_path))
    assert model.verification.status == "verified"
    with Zoo().session(model) as session:
        np.testing.assert_equal(session.run({"a": [[5, 3]], "b": [[1, 1]]})["y"], [[4, 2]])


def test_a_backend_that_cannot_start_is_unavailable_and_hides_no_other():
    backends = {backend.name: backend for backend in Zoo().backends()}
    assert backends["onnxruntime"].available
    assert backends["needy"].detail == "it needs acme-runtime>=2"
    assert backends["needy"].hint == "pip install 'acme-runtime>=2'"
    assert backends["demanding"].detail == "demanding needs the option key"


def test_a_plugin_can_be_turned_off(monkeypatch):
    monkeypatch.setenv("ZOO_DISABLE_PLUGINS", "exits, newer")
    assert BROKEN.keys() - {plugin.name for plugin in Zoo().plugins()} == {"exits", "newer"}
