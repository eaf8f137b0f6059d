import pytest
from pydantic import BaseModel, ValidationError

from vsx_ray.errors import Problems, VsxError, did_you_mean, explain


def test_problems_are_listed_once_for_each_cause_in_the_order_of_the_file():
    problems = Problems("Heading:", catches=(ValueError,), limit=3)
    problems.raise_any()
    for row, cause in [(9, "late"), (4, "empty"), (2, "empty"), (3, "empty"), (7, "empty"), (7, "late")]:
        problems.add("a.csv", cause, row)
    for place in ("x", "y"):
        with problems.at(place):
            raise ValueError("odd")
    with problems.at("z"):
        raise VsxError("other")
    with pytest.raises(KeyError), problems.at("a bug"):
        raise KeyError
    with pytest.raises(VsxError) as error:
        problems.raise_any()
    assert str(error.value).split("\n  ") == [
        "Heading:",
        "a.csv, rows 2-4, 7: empty",
        "a.csv, rows 7, 9: late",
        "x, y: odd",
        "and 1 more problem",
    ]
    assert (len(problems), problems.count_places()) == (9, 8)


@pytest.mark.parametrize(
    ("word", "valid", "meant"),
    [
        ("Infrno", ["inferno", "magma"], "inferno"),
        ("quant", ["quantization", "dtype"], "quantization"),
        ("VS_TDX", ["vs-tdx", "mme"], "vs-tdx"),
        ("xpo", ["dpo", "ipo", "sft"], "dpo or ipo"),
        ("val_data", ["data"], None),
        ("no_blind", ["blind"], None),
        ("min_pixels", ["max_pixels"], None),
        ("n", ["k"], None),
        ("zebra", ["car", "person"], None),
        ("anything", [], None),
    ],
)
def test_only_what_is_close_is_suggested(word, valid, meant):
    assert did_you_mean(word, valid) == (f" Did you mean {meant}?" if meant else "")


def test_a_union_gets_one_sentence_under_its_own_key():
    class Block(BaseModel):
        sizes: list[int | list[int]]

    with pytest.raises(ValidationError) as error:
        Block(sizes=[1, None])
    assert explain(error.value, Block, "top") == [
        "top.sizes.1 cannot be None: Input should be a valid integer; or Input should be a valid list."
    ]
