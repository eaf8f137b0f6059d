"""The opening sentences claim what the tests show, and no more."""

import pytest

from tests.report.simulate import cell, first, graded, questions, report_of
from vsx_ray.report.finding import finding, short_tables

ASKED = questions(200, ["thermal"], ["counting"])
BASE, SFT, DNA = cell(), cell("sft", n=8, seed=0), cell("dna", 3, 8, 0)
OTHER = cell(cell="big base", base="big base", model="big")


def report_with(*scored, extra=(), **fields):
    answers = [graded(ASKED, first(share, ASKED), one.cell) for one, share in scored if share is not None]
    return report_of([one for one, _ in scored], [*answers, *extra], **fields)


def said(*scored, **fields):
    sentences = finding(report_with(*scored, **fields))
    assert len(sentences) <= 3
    return " ".join(sentences)


def test_a_clear_winner_is_named_with_its_gain_and_its_lead():
    text = said((BASE, 0.3), (SFT, 0.5), (DNA, 0.7))
    assert text.startswith(
        "On test, dna k=3 n=8 scored highest, 70.0%, 40.0 points above the base (95% interval +"
    )
    assert text.endswith(
        "which is beyond noise. Its lead of 20.0 points over sft n=8, the next best, is beyond noise. "
        "Keep in mind: one seed cannot show the noise of training."
    )


@pytest.mark.parametrize(
    ("shares", "words", "claims"),
    [
        ((0.3, 0.69, 0.7), "Its lead of 1.0 points over sft n=8 is within noise.", 1),
        ((0.3, 0.7, 0.7), "sft n=8 and dna k=3 n=8 share the highest accuracy, 70.0%", 1),
        ((0.69, 0.69, 0.7), "which is within noise.", 0),
        (
            (0.7, 0.69, 0.7),
            "no adapter beat the base: dna k=3 n=8 scored highest among them, 70.0%, the same as",
            0,
        ),
        ((0.7, 0.4, 0.5), "20.0 points below the base", 1),
        ((None, 0.4, 0.5), "there is no result of the base", 0),
        ((0.3, None, None), "On test, base scored 30.0% (95% interval ", 0),
    ],
)
def test_nothing_is_called_beyond_noise_that_is_not(shares, words, claims):
    text = said(*zip((BASE, SFT, DNA), shares, strict=True))
    assert words in text
    assert text.count("beyond noise") == claims


def test_a_gain_that_only_the_luckiest_of_many_rows_has_is_within_noise():
    rows = [(cell("sft", n=8, seed=0, swept={"train.lr": lr}), 0.5 + 0.025 * (lr == 3)) for lr in range(8)]
    assert "which is beyond noise" in said((BASE, 0.5), rows[3])
    text = said((BASE, 0.5), *rows)
    assert "within noise once the number of rows is allowed for" in text
    assert "optimistic" in text
    assert "beyond" not in text


def test_a_lead_over_the_next_best_is_no_win_while_a_noisier_row_may_be_better():
    steady = [(cell("sft", n=8, seed=0), 0.6), (DNA, 0.9)]
    noisy = [(cell("dpo", 1, 8, seed), share) for seed, share in enumerate([0.89, 0.2])]
    assert "is clear, but it cannot be told apart from dpo k=1 n=8." in said((BASE, 0.3), *steady, *noisy)


def test_many_close_rows_are_counted_and_not_listed():
    rows = [(cell("sft", n=n, seed=0), 0.7 - n / 200) for n in range(1, 5)]
    assert "sft n=2 is within noise, and so is its lead over sft n=3." in said((BASE, 0.3), *rows[:3])
    assert "and so is its lead over 2 other rows." in said((BASE, 0.3), *rows)


def test_a_lead_that_has_a_star_in_the_table_says_why_it_is_within_noise():
    rows = (BASE, 0.3), (SFT, 0.675), (DNA, 0.7)
    assert "2.5 points over sft n=8 is within noise once every pair of rows is allowed for." in said(
        *rows, *((cell("sft", n=n, seed=0), 0.3) for n in range(1, 7))
    )


def test_seeds_that_disagree_make_no_winner():
    seeds = [(cell("dna", 3, 8, seed), share) for seed, share in enumerate([0.5, 0.5, 0.9])]
    text = said((BASE, 0.5), *seeds)
    assert "13.3 points above the base" in text
    assert text.endswith("within noise.")


def test_what_limits_a_finding_is_said_with_it():
    failed, rgb = cell("dpo", 1, 8, 0, status="failed"), questions(200, ["rgb"], ["counting"])
    extra = [
        graded(ASKED, first(share, ASKED), name, "test-blind")
        for name, share in (("base", 0.2), (DNA.cell, 0.5))
    ]
    extra += [
        graded(rgb, first(share, rgb), name, "photos") for name, share in (("base", 0.9), (DNA.cell, 0.5))
    ]
    text = said((BASE, 0.3), (DNA, 0.7), (failed, None), extra=extra, synthetic=True)
    for words in ("synthetic", "1 of 3 cells failed", "blank image", f"degraded for {DNA.cell}"):
        assert words in text


@pytest.mark.parametrize("protocol", ["generate", "text"])
def test_a_gain_from_favouring_a_luckier_letter_is_not_left_to_stand(protocol):
    asked = ASKED.assign(answer=list("ABCCD") * 40)
    cells = [cell(protocol=protocol), cell("sft", n=8, seed=0, protocol=protocol)]
    answers = [
        graded(asked, asked["answer"] == letter, one.cell).assign(predicted=letter)
        for one, letter in zip(cells, "AC", strict=True)
    ]
    text = " ".join(finding(report_of(cells, answers)))
    assert "20.0 points above the base" in text
    warning = (
        "letter bias may explain this, as base gives A in 100% of its replies and sft n=8 gives C in 100%"
    )
    assert (warning in text) == (protocol == "generate")


def test_rows_of_several_bases_are_measured_by_their_own_gains():
    big = cell("dna", 3, 8, 0, cell="big dna", base=OTHER.cell, model="big", protocol="letter")
    text = said((BASE, 0.3), (DNA, 0.5), (OTHER, 0.89), (big, 0.9))
    assert "1 of 2 rows beat their own base beyond noise" in text
    assert "is dna k=3 n=8, 20.0 points above" in text
    assert "different protocols" in text


def test_untrained_models_are_ranked_only_on_the_same_questions():
    assert "Its lead of 20.0 points over base, the next best, is beyond noise." in said(
        (BASE, 0.3), (OTHER, 0.5)
    )
    fewer = [graded(ASKED.head(50), True, OTHER.cell)]
    assert "different questions, so they are not ranked" in said((BASE, 0.3), (OTHER, None), extra=fewer)


def test_the_short_table_has_the_highest_rows_and_their_base():
    rows = [(cell("sft", n=n, seed=0), 0.3 + n / 100) for n in range(1, 21)]
    (table,) = short_tables(report_with((BASE, 0.3), *rows))
    lines = dict(table.blocks[""])
    assert list(lines) == [*(f"sft n={n}" for n in range(20, 12, -1)), "base"]
    assert [entry.text for entry in lines["sft n=20"].values()] == ["50.0", "+20.0", "yes"]
    assert table.notes == ["Only 9 of the 21 rows are shown here."]
