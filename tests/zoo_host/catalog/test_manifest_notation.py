import pytest

from zoo._base.errors import UsageError
from zoo._catalog.notation import check_name, format_input, parse_dim, parse_dim_range, parse_input
from zoo._types.model import DimRange, TensorInfo


def test_a_dimension_may_have_any_name_that_exporters_give():
    assert parse_dim(" past_sequence_length + 1 = 8 ") == ("past_sequence_length + 1", 8)


def test_one_size_is_a_range_too():
    assert parse_dim_range("sequence=1..128") == ("sequence", DimRange(1, 128))
    assert parse_dim_range("sequence=8") == ("sequence", DimRange(8, 8))


@pytest.mark.parametrize(
    ("text", "tensor"),
    [
        ("x=float32[batch,3,?]", TensorInfo("x", "float32", ("batch", 3, None))),
        ("input:0=int64[]", TensorInfo("input:0", "int64", ())),
        ("x=bool", TensorInfo("x", "bool", None)),
    ],
)
def test_an_input_is_read_and_written_alike(text, tensor):
    assert parse_input(text) == tensor
    assert format_input(tensor) == text


def test_an_input_may_be_spelled_as_torch_users_do():
    assert parse_input("x = Long[-1, 3]") == TensorInfo("x", "int64", (None, 3))


@pytest.mark.parametrize(
    ("parse", "text"),
    [
        *((parse_dim, text) for text in ("batch", "=1", "n=", "n=0", "n=-1", "n=1..2", "n=²")),
        (parse_dim, "n=" + "9" * 5000),
        *((parse_dim_range, text) for text in ("n=8..1", "n=1..", "n=1..2..3")),
        *(
            (parse_input, text)
            for text in ("x", "x=[1]", "x=int[1]", "x=bool[1,,2]", "x=bool[1x3]")
        ),
        *((check_name, text) for text in ("", " a", "a\n", "a\x1b[0m", "a" * 121)),
    ],
    ids=lambda value: getattr(value, "__name__", repr(value)[:20]),
)
def test_wrong_text_is_a_usage_error_with_a_hint(parse, text):
    with pytest.raises(UsageError) as caught:
        parse(text)
    assert caught.value.hint
