import pytest

from zoo._commands.bench.bench import judged
from zoo._plugins.choice import choose
from zoo._timing.race import Deviation, Timing
from zoo._types.specs import BackendSpec

NEAR = Deviation(1, 0.9, "it is below the floor", approximate=True)


@pytest.mark.parametrize(
    ("backend", "deviation", "status"),
    [
        ("paced", None, "unknown"),
        ("paced", Deviation(1, 0.99, "it differs"), "mismatch"),
        ("paced", NEAR, "ok"),
        ("paced:factor=3", NEAR, "mismatch"),
        ("paced", Deviation(1, 0.0, "it is NaN", approximate=True), "mismatch"),
    ],
)
def test_only_a_near_miss_in_lower_precision_goes_to_the_stored_cases(
    zoo, backend, deviation, status
):
    timing = Timing("", rounds=([1.0],), deviation=deviation)
    assert judged(*zoo._find("double"), choose(BackendSpec, backend), timing).status == status
