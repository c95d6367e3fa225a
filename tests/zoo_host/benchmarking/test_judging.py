import pytest

from zoo._benchmarking.judging import judged
from zoo._benchmarking.timing import Deviation, Timing
from zoo._contract.specs import BackendSpec
from zoo._host.targets import choose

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
