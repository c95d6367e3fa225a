import pytest

pytest.importorskip("torch")

from support.torch_sweep import ROUTES, differences
from zoo import ZooError

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::UserWarning")

WRITES = [
    "a.view(-1).masked_fill_(f.view(-1) > 1, 0.0); a",
    "v = a[0]; a.add_(1); v",
    "a.t()[1].zero_(); a",
    "a[1:5:2, -2] = 7.0; a",
    "u, v = a.split(3); u.mul_(v); a",
    "a.narrow(1, 1, 2).sigmoid_(); a",
    "a.detach().add_(1); a",
    "v = a.view(2, -1); w = a.t(); v[1] = 0.0; w[0] += 1; v + w.reshape(2, -1)",
    "v = a[0]; a[0] = a[1]; a[1] = v; a",
    "a[1:, p[:2]] += 1.0; a",
    # Whether these are views depends on the strides and the type.
    "a.reshape(-1)[3] = 5.0; a",
    "a.t().reshape(-1)[3] = 5.0; a",
    "a.contiguous().add_(1); a",
    "v = a.t().contiguous().add_(1); a + v",
    "v = a.double().add_(1); a + v",
]
WRITES_UNDER_CONTROL = [
    "if f.max() > 2:;     a.view(-1)[1] = 5.0; a",
    "v = a[0]; for n in range(f.size(0)):;     a[n] += v; a",
    "if f.max() > 2:;     a[:, b[0]] = 3.0; a",
    "for v in a.split(2):;     v.add_(1); a",
    "w = [f]; for n in range(f.size(0)):;     a = a * 2;     a += 1;     w.append(a); torch.cat(w)",
]


def on_a_tensor(cases):
    return [f"a = f * 2; {case}" for case in cases]


@pytest.mark.parametrize("route", ROUTES)
def test_a_write_reaches_every_tensor_that_shares_its_memory(route):
    assert differences(on_a_tensor(WRITES), route) == []


def test_a_write_through_a_view_is_followed_in_branches_and_loops():
    assert differences(on_a_tensor(WRITES_UNDER_CONTROL), "script") == []


@pytest.mark.parametrize(
    ("case", "cause"),
    [
        ("v = a if f.max() > 2 else f * 3; v.add_(1); a", "through a branch"),
        ("v = a; for n in range(f.size(0)):;     v += 1; v + a", "through a loop"),
        ("if f.max() > 2:;     a.reshape(-1)[1] = 5.0; a", "through aten::reshape"),
        ("torch.add(f, f, out=a); a", "as `out`"),
        ("a.fill_diagonal_(0.0); a", "aten::fill_diagonal_"),
    ],
)
def test_a_write_that_cannot_be_followed_is_refused(case, cause):
    with pytest.raises(ZooError, match=cause):
        differences(on_a_tensor([case]), "script")
