import pytest

from zoo import GraphInfo, TensorInfo, UsageError
from zoo._timing.sizes import check_dims, rows_of, shapes_for
from zoo._timing.stopwatch import seeded_inputs
from zoo._types.model import DimRange


def graph(inputs, outputs=None, **dims):
    def infos(shapes):
        return tuple(TensorInfo(name, "float32", shape) for name, shape in shapes.items())

    return GraphInfo("model", "", infos(inputs), infos(outputs or {}), dims)


TEXT = graph({"ids": ("batch", "sequence")}, {"h": ("batch", "sequence", 8)})
SHORT = graph({"ids": ("batch", "sequence")}, sequence=DimRange(1, 77))
PAST = {"past_key_values.0.key": ("batch", 2, "past", 4), "mask": ("batch", "total")}
DECODER = graph({"ids": ("batch", "sequence"), **PAST}, past=DimRange(0), total=DimRange(1, 200))


@pytest.mark.parametrize(
    ("model", "dims", "shapes"),
    [
        (TEXT, {}, [(1, 128)]),
        (SHORT, {"batch": 4}, [(4, 77)]),
        (graph({"x": (None, 3, None, None)}), {}, [(1, 3, 224, 224)]),
        (graph({"x": ("n", 3, "height", "width")}), {"height": 64}, [(1, 3, 64, 64)]),
        (graph({"x": ("batch", "samples")}), {}, [(1, 80_000)]),
        (DECODER, {}, [(1, 128), (1, 2, 0, 4), (1, 128)]),
        (DECODER, {"sequence": 1, "past": 99}, [(1, 1), (1, 2, 99, 4), (1, 100)]),
        (DECODER, {"past": 150}, [(1, 50), (1, 2, 150, 4), (1, 200)]),
        (DECODER, {"past": 9, "total": 10}, [(1, 1), (1, 2, 9, 4), (1, 10)]),
        (graph({"ids": ("batch", 1), **PAST}), {}, [(1, 1), (1, 2, 127, 4), (1, 128)]),
    ],
)
def test_sizes_follow_what_a_dimension_measures(model, dims, shapes):
    check_dims([[model]], dims)
    assert list(shapes_for([model], dims)[0].values()) == shapes


def test_a_decoder_attends_to_as_much_as_its_encoder_gives():
    decoder = graph({"states": ("batch", "encoder_sequence", 8)})
    assert shapes_for([TEXT, decoder], {"sequence": 9})[1] == {"states": (1, 9, 8)}
    listener = graph({"x": ("batch", 80, 3000)}, {"h": ("batch", 1500, 8)})
    assert shapes_for([listener, decoder], {})[1] == {"states": (1, 1500, 8)}


def test_a_merged_decoder_is_told_that_its_cache_is_empty():
    merged = graph({"ids": ("batch", "sequence"), **PAST}, {"present.0.key": ()})
    flag = TensorInfo("use_cache_branch", "bool", (1,))
    merged = GraphInfo("model", "", (*merged.inputs, flag), merged.outputs)
    for dims, cached in [({}, False), ({"past": 3}, True)]:
        assert seeded_inputs(merged, shapes_for([merged], dims)[0])[flag.name] == [cached]


def test_a_dimension_of_one_model_leaves_the_others_alone():
    table = graph({"x": ("rows", 4)})
    check_dims([[TEXT], [table]], {"rows": 32})
    assert [rows_of(g, shapes_for([g], {"rows": 32})[0]) for g in (TEXT, table)] == [1, 32]


@pytest.mark.parametrize(
    ("dims", "message"),
    [
        ({"sequnce": 4}, "no symbolic dimension called sequnce"),
        ({"sequence": 78}, "sequence is 78, and the model takes at most 77"),
        ({"batch": 0}, "at least 1"),
        ({"batch": "2"}, "the size of batch is '2'"),
        ({"batch": 10**12}, "too large"),
        ({"sequence": 70, "past": 190}, "add up to 260"),
    ],
)
def test_wrong_sizes_are_refused(dims, message):
    with pytest.raises(UsageError, match=message):
        check_dims([[SHORT], [DECODER]], dims)
