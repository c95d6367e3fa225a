import numpy as np
import onnx_ir as ir
import onnxruntime
import pytest

from zoo import ZooError

torch = pytest.importorskip("torch")
F = torch.nn.functional

from zoo_importers._torch.tracer import export  # noqa: E402


class Function(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


def exported(module, x, folder):
    axes = {"x": {axis: f"d{axis}" for axis in range(x.ndim)}}
    return export(module, [x], folder, input_names=["x"], output_names=["y"], dynamic_axes=axes)


def run(model, x):
    session = onnxruntime.InferenceSession(ir.to_proto(model).SerializeToString())
    return session.run(None, {"x": x.numpy()})[0]


def resized(x, mode):
    return F.interpolate(x[None], size=(3, 9), mode=mode, antialias=True)


def whole(x):
    return (x * 3).long()


def scattered(x):
    ways = [(how, own) for how in ("sum", "mean", "prod", "amax") for own in (False, True)]
    places = whole(x).abs().clamp(max=3)
    return torch.cat([x.scatter_reduce(1, places, -x, how, include_self=own) for how, own in ways])


FUNCTIONS = {
    "adaptive pooling": lambda x: F.adaptive_avg_pool2d(x[None], (3, 4)),
    "antialiased cubic": lambda x: resized(x, "bicubic"),
    "antialiased linear": lambda x: resized(x, "bilinear"),
    "argsort": lambda x: whole(x).argsort(dim=1, stable=True, descending=True),
    "bitwise": lambda x: (whole(x) ^ whole(x + 1)) & whole(x * 5) | whole(x),
    "count_nonzero": lambda x: whole(x).count_nonzero(1) + whole(x).count_nonzero(),
    "cummax": lambda x: torch.cat(whole(x).cummax(1)),
    "cumprod": lambda x: x.cumprod(1),
    "cumsum": lambda x: (x > 0).cumsum(-1),
    "diff": lambda x: x.diff(n=2, dim=1, prepend=x[:, :1]),
    "elementwise": lambda x: x.erfc() + x.exp2() + x.sinh() + x.cosh() + x.trunc() + x.asinh(),
    "expm1": lambda x: (x * 1e-6).expm1() * 1e6,
    "fold": lambda x: F.fold(x[:, :4, :4], (4, 4), 2, stride=2),
    "index_add": lambda x: x.index_add(1, torch.tensor([0, 0, 2]), x[:, :3], alpha=2),
    "infinities": lambda x: (1 / x.trunc()).isneginf() ^ (1 / x.relu()).isposinf(),
    "isin": lambda x: torch.isin(whole(x), torch.tensor([1, -2]), invert=True),
    "logaddexp": lambda x: torch.logaddexp(x * 100, x.flip(0)),
    "nearest": lambda x: F.interpolate(x.repeat(1, 1, 16)[None], size=(x.shape[0], 4)),
    "nearest by a factor": lambda x: F.interpolate(x[None], scale_factor=2.0),
    "negative axes": lambda x: x.permute(0, -1, -2).movedim(-1, 0).mT,
    "one_hot": lambda x: F.one_hot(whole(x).abs()),
    "repeat_interleave": lambda x: x.repeat_interleave(x.shape[0], dim=-2),
    "rms_norm": lambda x: F.rms_norm(x[..., :4], [4], eps=0.1),
    "roll": lambda x: x.roll((-1, x.shape[0]), (1, 2)).roll(3),
    "scatter_reduce": scattered,
    "searchsorted": lambda x: torch.searchsorted(whole(x).sort().values, whole(x), right=True),
    "split": lambda x: torch.cat(x.split(4, 2)[::-1], 2),
    "squeeze": lambda x: x[:, :1].squeeze(1).squeeze(0).transpose(-1, -2),
    "unique": lambda x: whole(x).unique(return_inverse=True)[1],
    "unfold": lambda x: x.unfold(1, 3, 2),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_an_operator_holds_at_other_sizes_than_it_was_traced_at(name, tmp_path):
    torch.manual_seed(0)
    model = exported(Function(FUNCTIONS[name]), torch.randn(2, 5, 6), tmp_path)
    x = torch.randn(3, 8, 7)
    expected, actual = FUNCTIONS[name](x).numpy(), run(model, x)
    assert actual.dtype == expected.dtype
    np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("script", [False, True])
@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
def test_a_tied_weight_is_stored_once(script, tmp_path):
    layers = torch.nn.Embedding(50, 8), torch.nn.Linear(8, 8), torch.nn.Linear(8, 50, bias=False)
    layers[2].weight = layers[0].weight
    module, ids = torch.nn.Sequential(*layers).eval(), torch.tensor([[1, 7, 3]])
    model = exported(torch.jit.trace(module, ids) if script else module, ids, tmp_path)
    sizes = [value.const_value.size for value in model.graph.initializers.values()]
    assert sorted(sizes) == [8, 64, 400]
    np.testing.assert_allclose(run(model, ids), module(ids).detach(), atol=1e-5)


def test_a_failure_names_the_operator_and_prints_nothing(tmp_path, capfd):
    with pytest.raises(ZooError, match="the operator aten::digamma"):
        exported(Function(torch.digamma), torch.ones(2), tmp_path)
    assert capfd.readouterr().out == ""
