from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from support.acme import install_acme, save_difference
from zoo import UsageError, Zoo, ZooError


@pytest.fixture(scope="module")
def place(tmp_path_factory):
    place = tmp_path_factory.mktemp("sessions")
    install_acme(place / "site")
    Zoo(home=place / "home").import_model(save_difference(place), verify=False)
    return place


@pytest.fixture
def zoo(place, monkeypatch):
    monkeypatch.syspath_prepend(place / "site")
    return Zoo(home=place / "home")


def minus_one(session, number):
    return session.run({"b": [[1, 1]], "a": [[number, number]]})["y"][0, 0]


@pytest.mark.parametrize(
    ("backend", "isolated"), [("onnxruntime", False), ("acme", False), ("acme", True)]
)
def test_threads_share_a_session(zoo, backend, isolated):
    with (
        zoo.session("difference", backend=backend, isolated=isolated) as session,
        ThreadPoolExecutor(8) as pool,
    ):
        assert list(pool.map(lambda n: minus_one(session, n), range(64))) == list(range(-1, 63))


def test_an_isolated_session_survives_a_crash(zoo):
    with zoo.session("difference", backend="acme:fault=segfault", isolated=True) as session:
        with pytest.raises(ZooError, match=r"running difference on acme.* crashed.*SIGSEGV"):
            minus_one(session, 13)
        assert minus_one(session, 3) == 2


def test_closing_lets_the_calls_under_way_finish(zoo):
    session = zoo.session("difference", backend="acme", isolated=True)
    with ThreadPoolExecutor(4) as pool:
        calls = [pool.submit(minus_one, session, 3) for _ in range(200)]
        calls[0].result()
        session.close()
    assert all(isinstance(call.exception(), UsageError) or call.result() == 2 for call in calls)
    with pytest.raises(UsageError, match="closed"):
        minus_one(session, 3)


def test_inputs_without_names_are_refused(zoo):
    with zoo.session("difference") as session, pytest.raises(UsageError, match="by name"):
        session.run([np.ones((1, 2)), np.ones((1, 2))])
