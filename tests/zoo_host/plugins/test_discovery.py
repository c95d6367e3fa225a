import os

import numpy as np
import pytest

from support.acme import save_difference
from support.command_line import install_plugin, zoo
from zoo import Zoo
from zoo._plugins import discovery
from zoo._plugins.choice import choose
from zoo._plugins.sources import locate
from zoo._runtime.availability import describe_backend
from zoo._worker.worker import Worker
from zoo.plugin import BackendSpec, SourceSpec


def registering(spec, hook="zoo_register_backends", before=""):
    return f"from zoo.plugin import *\n{before}\n@hookimpl\ndef {hook}():\n    yield {spec}\n"


SOME = "BackendSpec(name='some', target='some:Backend')"
BROKEN = {
    "import_error": ("import no_such_module", "No module named 'no_such_module'"),
    "deep": ("import json\ndef f():\n json.loads('')\nf()", "(deep.py, line 3)"),
    "argument": ("from zoo.plugin import *\n@hookimpl\ndef zoo_register_passes(x): 0", "no argum"),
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
    "no_cosine": (
        registering("PassSpec(name='p', target='x:y', floor=99)", "zoo_register_passes"),
        "no cosine",
    ),
    "segfault": ("import ctypes; ctypes.string_at(0)", "SIGSEGV"),
    "hard_exit": ("import os; os._exit(7)", "status 7"),
    "interrupts": ("raise KeyboardInterrupt", "KeyboardInterrupt"),
    "endless": (registering(f"from iter(lambda: {SOME}, None)"), "more than 200 specs"),
    "odd_requires": (
        registering("BackendSpec(name='odd', target='x:y', requires=('acme >>> 2',))"),
        "pip cannot read",
    ),
    "no_target": (registering("BackendSpec(name='n1', target='gone:y')"), "named 'gone'"),
    "no_callable": (registering("BackendSpec(name='n2', target='math:pi')"), "no class or func"),
    "no_method": (registering("BackendSpec(name='n3', target='builtins:dict')"), "no method load"),
    "dying_target": (registering("BackendSpec(name='n4', target='os:abort')"), "SIGABRT"),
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
    "noisy": registering(
        "BackendSpec(name='noisy', target='noisy:Backend')",
        before="import os; os.write(1, b'hello')\nclass Backend:\n def load(self, model): ...",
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
    install_plugin(site, "torn", "")
    (site / "torn-1.0.dist-info/entry_points.txt").write_text("[zoo]\nno equals sign\n")
    install_plugin(site, "stranger", "")
    (site / "stranger-1.0.dist-info/entry_points.txt").write_bytes(b"[console_scripts]\n\xff\n")
    return site


@pytest.fixture(scope="module")
def errors(site):
    listed = zoo("plugins", "--json", env={"PYTHONPATH": str(site)}).json["plugins"]
    return {plugin["name"]: plugin["error"] for plugin in listed}


@pytest.fixture
def installed(site, monkeypatch):
    monkeypatch.syspath_prepend(site)


@pytest.mark.parametrize("name", BROKEN)
def test_a_broken_plugin_is_listed_with_its_fault(errors, name):
    assert BROKEN[name][1] in errors[name]


def test_only_the_broken_ones_have_a_fault(errors):
    assert "entry_points.txt" in errors["torn"]
    assert "hello" not in errors["segfault"]  # Those are the words of "noisy", read before it.
    assert "no method locate or snapshot" in errors["bad_source"]
    assert "SyntaxError" in errors["bad_target"]
    assert errors["builtin-backends"] is errors["noisy"] is errors["demanding"] is None


def test_broken_plugins_do_not_stop_an_import_or_a_run(installed, tmp_path):
    with pytest.warns(UserWarning, match="the source bad failed"):
        model = Zoo().import_model(save_difference(tmp_path))
    assert model.verification.status == "verified"
    with Zoo().session(model) as session:
        np.testing.assert_equal(session.run({"a": [[5, 3]], "b": [[1, 1]]})["y"], [[4, 2]])


def test_a_backend_that_cannot_start_is_unavailable(installed):
    with Worker(60) as worker:
        needy, demanding = (
            describe_backend(worker, choose(BackendSpec, name)) for name in ("needy", "demanding")
        )
    assert (needy.detail, needy.hint) == (
        "it needs acme-runtime>=2",
        "pip install 'acme-runtime>=2'",
    )
    assert demanding.detail == "demanding needs the option key"


def test_a_module_that_hangs_is_left_out(tmp_path, monkeypatch):
    install_plugin(tmp_path, "sleeper", "import time; time.sleep(600)")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(discovery, "PATIENCE", 0.5)
    with pytest.warns(UserWarning, match="hangs as it loads") as said:
        plugins = discovery.discover()
    assert any("ZOO_DISABLE_PLUGINS=sleeper" in str(warning.message) for warning in said)
    assert "timed out" in {plugin.name: plugin.error for plugin in plugins.loaded}["sleeper"]
    assert plugins.get(BackendSpec, "onnxruntime")


def test_a_plugin_is_turned_off_by_any_spelling_of_its_name(tmp_path):
    env = install_plugin(tmp_path, "acme_zoo", f"open({str(tmp_path / 'ran')!r}, 'w')")
    (tmp_path / "acme_zoo-1.0.dist-info/entry_points.txt").write_text("[zoo]\nacme = acme_zoo\n")
    done = zoo("plugins", env=env | {"ZOO_DISABLE_PLUGINS": "Acme.Zoo, builtin-exporters,typo"})
    assert "acme (acme_zoo 1.0): disabled" in done.out
    assert done.out.count(": disabled") == 2
    assert done.err.count("which is no plugin") == 1
    assert "names typo" in done.err
    zoo("list", env=env)
    assert not (tmp_path / "ran").exists()
    assert "acme (acme_zoo 1.0): broken" in zoo("plugins", env=env).out


@pytest.mark.parametrize(("mark", "is_here"), [("", False), (" [unguarded]", True)])
def test_any_plugin_can_choose_to_run_in_the_commands_own_process(
    tmp_path, monkeypatch, mark, is_here
):
    name = f"teller{is_here:d}"
    source = registering(
        f"SourceSpec(name='teller', target='{name}:Teller', description=str(os.getpid()))",
        "zoo_register_sources",
        before="import os\nclass Teller:\n def locate(self, text, base):\n"
        "  return Location(source=text, name=str(os.getpid()))",
    )
    install_plugin(tmp_path, name, source)
    entry = f"[zoo]\n{name} = {name}{mark}\n"
    (tmp_path / f"{name}-1.0.dist-info/entry_points.txt").write_text(entry)
    monkeypatch.syspath_prepend(tmp_path)
    loaded_in = discovery.discover().require(SourceSpec, "teller").description
    asked_in = locate("teller://model", tmp_path).location.name
    assert [int(pid) == os.getpid() for pid in (loaded_in, asked_in)] == [is_here, is_here]
