import numpy as np
import pytest
import torch

from support.coreml_networks import assert_close, converted, network, noise, run

STEPS, BATCH, INPUT, HIDDEN = 5, 2, 3, 4
X = noise(STEPS, BATCH, INPUT)


def blob(array):
    return np.asarray(array)[..., None, None]


def gates(module, order, suffix=""):
    """Torch's weights for each gate, in the order that coremltools' builder takes them."""

    def parts(name):
        rows = np.split(getattr(module, f"{name}_l0{suffix}").detach().numpy(), len(order))
        return np.stack([rows[index] for index in order])

    biases = parts("bias_ih") + parts("bias_hh")
    return {"W_x": parts("weight_ih"), "W_h": parts("weight_hh"), "b": biases}


def results(add, states, outputs, **options):
    """One recurrent layer on X, with flexible sequence and batch axes."""
    inputs = {"x": blob(X)} | {f"state{i}": blob(state) for i, state in enumerate(states)}
    names = [f"y{index}" for index in range(outputs)]
    builder = network(inputs, names)
    sizes = {"hidden_size": HIDDEN, "input_size": INPUT}
    getattr(builder, add)("it", input_names=list(inputs), output_names=names, **sizes, **options)
    return [y[..., 0, 0] for y in run(builder.spec, inputs, x=["steps", "batch", INPUT, 1, 1])]


def states(count):
    return [noise(1, BATCH, HIDDEN, seed=seed) for seed in range(count)]


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)
    with torch.no_grad():
        yield


@pytest.mark.parametrize("kind", ["tanh", "relu"])
@pytest.mark.parametrize("backwards", [False, True])
def test_simple(kind, backwards):
    module, given = torch.nn.RNN(INPUT, HIDDEN, nonlinearity=kind), states(1)
    options = {name: array[0] for name, array in gates(module, [0]).items()}
    options |= {"activation": kind.upper(), "output_all": True, "reverse_input": backwards}
    expected = module(torch.tensor(X[:: -1 if backwards else 1].copy()), torch.tensor(given[0]))
    for actual, wanted in zip(
        results("add_simple_rnn", given, 2, **options), expected, strict=True
    ):
        assert_close(actual, wanted)


@pytest.mark.parametrize(
    ("kind", "function"),
    [("LINEAR", lambda x: x), ("SCALED_TANH", np.tanh)],
)
def test_activations_have_their_fixed_constants_and_a_limited_input(kind, function):
    w, r, h = 20 * noise(HIDDEN, INPUT), noise(HIDDEN, HIDDEN) / 9, np.zeros((BATCH, HIDDEN))
    for x in X:
        h = function(np.clip(x @ w.T + h @ r.T, -50, 50))
    (actual,) = results("add_simple_rnn", [], 1, W_x=w, W_h=r, b=None, activation=kind)
    assert_close(actual, h[None])


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def test_gru_resets_the_state_before_the_product():
    w, r, b = noise(3, HIDDEN, INPUT), noise(3, HIDDEN, HIDDEN), noise(3, HIDDEN)
    h = np.zeros((BATCH, HIDDEN))
    for x in X:
        z, reset = (np.clip(0.2 * (x @ w[i].T + h @ r[i].T + b[i]) + 0.5, 0, 1) for i in (0, 1))
        h = z * h + (1 - z) * np.tanh(x @ w[2].T + (reset * h) @ r[2].T + b[2])
    (actual,) = results("add_gru", [], 1, W_x=w, W_h=r, b=b, inner_activation="SIGMOID_HARD")
    assert_close(actual, h[None])


@pytest.mark.parametrize("limit", [50.0, 50000.0])
@pytest.mark.parametrize(("given", "forget_bias"), [(0, False), (2, False), (2, True)])
def test_lstm(limit, given, forget_bias):
    """Apple's Keras converter sets `forgetBias`, and stores the trained bias unchanged."""
    module, first = torch.nn.LSTM(INPUT, HIDDEN), states(given)
    options = {**gates(module, [0, 1, 3, 2]), "output_all": True, "cell_clip_threshold": limit}
    steps, last = module(torch.tensor(X), tuple(map(torch.tensor, first)) or None)
    actual = results("add_unilstm", first, 3, forget_bias=forget_bias, **options)
    for got, wanted in zip(actual, [steps, *last], strict=True):
        assert_close(got, wanted)


@pytest.mark.parametrize(("limit", "coupled"), [(50000.0, False), (0.3, False), (50000.0, True)])
def test_lstm_with_peepholes_and_a_limited_cell(limit, coupled):
    w, r = noise(4, HIDDEN, INPUT), noise(4, HIDDEN, HIDDEN)
    b, peep = noise(4, HIDDEN), noise(3, HIDDEN)
    h = c = np.zeros((BATCH, HIDDEN))
    for x in X:
        i, f, o, z = (x @ w[k].T + h @ r[k].T + b[k] for k in range(4))
        i = sigmoid(i + peep[0] * c)
        f = 1 - i if coupled else sigmoid(f + peep[1] * c)
        c = np.clip(f * c + i * np.tanh(z), -limit, limit)
        h = sigmoid(o + peep[2] * c) * np.tanh(c)
    options = {"cell_clip_threshold": limit, "coupled_input_forget_gate": coupled}
    actual = results("add_unilstm", [], 3, W_x=w, W_h=r, b=b, peep=peep, **options)
    for got, wanted in zip(actual, [h, h, c], strict=True):
        assert_close(got, wanted[None])


@pytest.mark.parametrize("whole", [True, False])
def test_bidirectional_lstm(whole):
    module, first = torch.nn.LSTM(INPUT, HIDDEN, bidirectional=True), states(4)
    order = [0, 1, 3, 2]
    back = {f"{name}_back": array for name, array in gates(module, order, "_reverse").items()}
    actual = results("add_bidirlstm", first, 5, **gates(module, order), **back, output_all=whole)
    start = tuple(torch.tensor(np.concatenate(first[index::2])) for index in (0, 1))
    steps, (h, c) = module(torch.tensor(X), start)
    both = steps if whole else torch.cat([h[:1], h[1:]], -1)
    for got, wanted in zip(actual, [both, h[:1], c[:1], h[1:], c[1:]], strict=True):
        assert_close(got, wanted)


def test_five_axes_take_one_step_with_its_states_or_a_whole_sequence():
    module = torch.nn.LSTM(INPUT, HIDDEN)
    builder = network({"x": X[0, 0]}, five_axes=True)
    builder.spec.description.output[0].type.multiArrayType.shape.append(HIDDEN)
    builder.add_optionals([("h", HIDDEN), ("c", HIDDEN)], [("h_out", HIDDEN), ("c_out", HIDDEN)])
    names = {"input_names": ["x", "h", "c"], "output_names": ["y", "h_out", "c_out"]}
    sizes = {"hidden_size": HIDDEN, "input_size": INPUT}
    builder.add_unilstm("it", **gates(module, [0, 1, 3, 2]), **names, **sizes, output_all=True)
    expected, _ = module(torch.tensor(X[:, :1]))
    zeros = h = c = np.zeros(HIDDEN, np.float32)
    for x, wanted in zip(X[:, 0], expected[:, 0], strict=True):
        y, h, c = run(builder.spec, {"x": x, "h": h, "c": c})
        assert_close(y, wanted)
    whole = run(builder.spec, {"x": X[:, :1], "h": zeros, "c": zeros}, x=["steps", 1, INPUT])
    assert_close(whole[0], expected)
    assert "LSTM" in {node.op_type for node in converted(builder.spec).graph.node}
