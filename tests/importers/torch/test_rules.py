import pytest

pytest.importorskip("torch")

import torch

from support.torch_archives import exported, import_file, noise, traced
from support.torch_sweep import ROUTES, differences, module_of
from zoo import ZooError

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::UserWarning")

# Cases are apart by a bar with two spaces around it. support/torch_sweep.py has the values.
TABLE = """
i // j  |  i // -3  |  k.int() // 2  |  i % j  |  i % -3  |  i.fmod(j)  |  i >> 3  |  i >> 63
x // y  |  x // 0.1  |  x % y  |  x % -0.3  |  x.fmod(y)  |  k + (k.size(0) - 9) // 2
i.div(j, rounding_mode="floor")  |  i.div(j, rounding_mode="trunc")
x.div(y, rounding_mode="floor")  |  x.div(y, rounding_mode="trunc")
x.atan2(y)  |  k.atan2(k.flip(0))  |  x**0.5  |  (k + 1000) ** 6  |  x.xlogy(y)  |  x.heaviside(y)
x.logaddexp(y)  |  x.logaddexp2(y)  |  x.log1p()  |  (f * 1e-9).log1p() * 1e9  |  x.expm1()
(f * 1e-9).expm1() * 1e9  |  x.sign()  |  x.signbit()  |  x.frac()  |  x.logit(0.2)  |  x.round()
i.floor()  |  i.trunc()  |  i.relu()  |  i.isnan()  |  ~i  |  k.exp()  |  k.sigmoid()
x.clamp(min=0)  |  x.clamp_max(1)  |  x.clamp(2, -1)  |  x.clamp(y, y + 1)  |  k.clamp(-0.5, 1.5)
x.max(y)  |  i.min(j)  |  b + c  |  b <= c  |  torch.where(b, c, b)
F.softplus(x)  |  F.softplus(x, 2.0, 1.0)  |  F.softplus(x, 1.0, 2.0)  |  F.logsigmoid(x)
F.elu(x, 2.5)  |  F.celu(x, 0.5)  |  F.selu(x)  |  torch.ops.aten.elu(x, 2.0, 3.0, 0.5)
F.mish(x)  |  F.silu(x)  |  F.hardswish(x)  |  F.hardtanh(x, -2.0, 0.5)  |  F.leaky_relu(x, -2.0)
F.hardshrink(x, 1.5)  |  F.softshrink(x, 1.5)  |  F.threshold(x, 1.0, -7.0)
r.softmax(1)  |  r.log_softmax(1)  |  k.softmax(1, torch.float32)  |  r.logsumexp(1)
r.amax(1)  |  r.min()  |  r.max(1)[0]  |  r.min(-1, True)[1]  |  r.argmax(1)  |  b.amax(1)
torch.argmax(f, keepdim=True)  |  r.any(1)  |  r.all(1)  |  k.any(1)  |  f[:, :0].any(1)
k.mean(1, dtype=torch.float32)  |  f[f > 99].mean()  |  f[:0].sum()  |  b.sum(1)
r.cummax(1)[1]  |  r.cummin(1)[0]  |  r.cumprod(1)  |  r.logcumsumexp(1)  |  b.cumsum(0)
f.norm(3, 1)  |  f.norm(0, 1)  |  torch.linalg.vector_norm(f, 2, keepdim=True)
F.cosine_similarity(f * 1e-6, f * 1e-6)  |  F.pairwise_distance(f, f, 1.0, 0.5)
torch.searchsorted(torch.tensor([-1.0, 0.0, 2.0]), x)  |  torch.isin(k, torch.tensor([1.5, 2.0]))
f[p, p]  |  f[None][:, p, None, p]  |  f.narrow(1, -2, 2)  |  r.diagonal(-1)  |  k.diagonal(2)
f[k[1] > 0, p[:1]]  |  f[p.int()]  |  f[b]  |  f[:, b[1]]
f.chunk(4, 1)[-1]  |  f.scatter(-1, k.abs()[:, :1], f)  |  f.scatter_add(1, k.abs()[:3, :2], f)
f.scatter_reduce(1, k.abs(), f, "mean", include_self=False)
k.scatter_reduce(1, k.abs(), k, "mean")
f.index_put([p], f[:4], True)  |  f.index_put([p[:2]], f[0])  |  f.index_put([b], f[0, 0], True)
f.var(-1, correction=0.5)  |  f.var(1, correction=9)  |  torch.std(f, False)  |  f.std([0, -1])
f.double() % 0.3  |  x.double().nan_to_num()  |  x.nan_to_num(1.0, 2.0)  |  x.angle()
F.binary_cross_entropy_with_logits(f * 50, b.float(), f.abs(), reduction="none")
F.pad(f[None], [-1, 2], "circular")  |  F.pad(f[None], [2, 0, 1, 3], "circular")
F.avg_pool2d(f[None], 2, divisor_override=3)  |  F.max_pool2d(f[None], 3, 2, 1)
F.adaptive_avg_pool2d(f[None], [4, 5])  |  torch.baddbmm(x[None, -6:, :6], f[None], f[None], beta=0)
F.scaled_dot_product_attention(f[None, None], f[None, None], f[None, None], k > 2)
F.scaled_dot_product_attention(f[None, None], f[None, None], f[None, None], b.float().log())
F.affine_grid(f.view(6, 2, 3), [6, 1, 4, 5], align_corners=False)
F.affine_grid(f.view(3, 3, 4), [3, 1, 2, 4, 5], align_corners=True)
F.conv1d(f[None], f.view(1, 6, 6)[..., :4], f[0, :1], padding="same", dilation=3)
F.batch_norm(f.view(2, 3, 6), None, None, f[0, :3], training=True)
F.instance_norm(f.view(2, 3, 6), f[0, :3], f[1, :3].abs() + 1, use_input_stats=False)
k.byte() < 300  |  k.byte() > -1  |  k.byte() == 256  |  k.char() >= 200  |  k.byte() != -1
k > 1.5  |  k.byte() <= 1.5  |  b < 2  |  k.int() < k[3, 0] + 1099511627776
torch.tensor(300) > k.byte()  |  k.byte() < k.size(0) * 50
f[:, :0].mean(1)  |  f[:, :0].mean(-1, True)  |  f[:0].mean(-2)  |  f[:, b[2]].exp().mean(1)
f.sum([])  |  b.sum([], True)  |  f[0, 0].sum(0)  |  f[0, 0].softmax(0)  |  f[0, 0].log_softmax(-1)
torch.hstack([f[0], f[1]])  |  torch.hstack([f, k])  |  torch.hstack([f[0, 0], f[1]])
torch.vstack([k, f[0]])  |  torch.stack([k, f])  |  torch.cat([b, k, f], 1)
f.squeeze(1)  |  f[:1].squeeze(-2)
b.sort(1)[0]  |  b.sort(dim=0, descending=True, stable=True)[1]
f.as_strided([2, 2], [1, 2], 1)  |  f[1:].as_strided([2, 2], [1, 2])
"""


@pytest.mark.parametrize("route", ROUTES)
def test_operators_give_what_torch_gives_at_edge_values(route):
    cases = [case for line in TABLE.strip().splitlines() for case in line.split("  |  ")]
    assert differences(cases, route) == []


def test_a_script_compares_shapes_as_a_whole():
    shapes = ["f.shape == k.shape", "f.shape != f[1:].shape", "f.shape == f[0].shape"]
    shapes += ["f[b[0]].shape != [9, 6]", "f[0, 0].shape == f.shape"]
    assert differences([f"f + 1 if {test} else f" for test in shapes], "script") == []


def test_a_setting_that_cannot_be_kept_is_named():
    with pytest.raises(ZooError, match=r"avg_pool2d.*divisor_override"):
        differences(["F.avg_pool2d(f[None], 4, ceil_mode=True, divisor_override=3)"], "trace")


@pytest.mark.parametrize("route", ["trace", "pt2"])
@pytest.mark.parametrize("view", ["f.t()", "(f.t() + 1)", "f[:, 1:]", "f[1:]"])
def test_the_memory_under_a_view_is_not_read(view, route):
    with pytest.raises(ZooError, match="as_strided"):
        differences([f"{view}.as_strided([2, 2], [6, 2], 1)"], route)


@pytest.mark.parametrize("route", ["trace", "pt2"])
def test_gelu_of_infinity_is_that_of_torchs_own_kernel(route):
    with torch.backends.mkldnn.flags(enabled=False):
        assert differences(["F.gelu(x)", 'F.gelu(x, approximate="tanh")'], route) == []


@pytest.mark.parametrize("save", [traced, exported])
def test_a_mean_over_a_free_axis_is_checked_only_if_that_can_be_empty(save):
    free = {"dynamic_shapes": [{1: torch.export.Dim.AUTO}]} if save is exported else {}

    def imported(case):
        return import_file(save(module_of([case], "f"), noise(3, 5), **free), "f=float32[3,n]")

    (mean,) = imported("f[:, 1:].mean(1)").runtime.run(None, {"f": noise(3, 1).numpy()})
    assert torch.tensor(mean).isnan().all()
    assert "Where" not in {node.op_type for node in imported("f.exp().mean(1)").graph.model.graph}


def test_a_program_that_squeezes_a_free_axis_is_refused():
    module, free = module_of(["f.squeeze(1)"], "f"), [{1: torch.export.Dim.AUTO}]
    with pytest.raises(ZooError, match="`squeeze` of a free axis"):
        import_file(exported(module, noise(3, 5), dynamic_shapes=free))
