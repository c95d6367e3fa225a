import runpy
from pathlib import Path

import pytest

from zoo import Zoo
from zoo.testing import TaskSuite


@pytest.fixture(scope="module")
def guesser(tmp_path_factory):
    folder = tmp_path_factory.mktemp("guesser")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        runpy.run_path(Path(__file__).parents[1] / "make_guesser.py")
    return folder / "guesser"


class TestGuessLanguage(TaskSuite):
    name = "language-guessing"

    @pytest.fixture
    def sample(self, guesser):
        return guesser


def test_it_knows_italian(guesser, tmp_path):
    zoo = Zoo(home=tmp_path)
    with zoo.session(zoo.import_model(guesser, task="language-guessing")) as session:
        (guess,) = session.predict(text="Una pizza alla romana", at_least=0.5)
    assert guess["label"] == "Italian"
