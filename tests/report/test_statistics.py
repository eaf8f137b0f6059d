"""Intervals and tests, on simulated data whose truth is known."""

from itertools import pairwise
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from tests.report.simulate import cell, graded, outcomes, questions, report_of
from vsx_ray.report import panel as panel_module
from vsx_ray.report.panel import Figure, Panel, Sample
from vsx_ray.report.statistics import accuracy_interval, estimate, holm_sidak

TRIALS = 1500
OVERALL = -1


def panel_of(images, sensors=("thermal",), **more):
    return Panel(questions(images, sensors, **more), paper_averages=True)


def trials(panel, images, accuracy, *, seeds=1, seed_sd=0.0, rows=1, count=TRIALS):
    """For each trial, [row][seed] samples. An image is equally hard in all its questions, rows and seeds."""
    rng = np.random.default_rng(1)
    shape = (count, rows, seeds, panel.questions[OVERALL])
    difficulty = rng.normal(size=(count, 1, 1, images)).repeat(shape[-1] // images, axis=-1)
    truth = (accuracy + seed_sd * rng.normal(size=(*shape[:-1], 1))).clip(0.01, 0.99)
    correct = outcomes(rng, np.broadcast_to(difficulty, shape), truth)
    samples = iter(panel.resample(correct.reshape(-1, shape[-1]).astype(float)))
    return [[[next(samples) for _ in range(seeds)] for _ in range(rows)] for _ in range(count)]


@pytest.mark.parametrize(
    ("images", "accuracy", "seeds", "seed_sd"),
    [
        (40, 0.6, 1, 0),
        (40, 0.9, 1, 0),
        (15, 0.5, 1, 0),
        (200, 0.75, 1, 0),
        (40, 0.6, 3, 0.02),
        (40, 0.6, 3, 0.08),
    ],
)
def test_intervals_cover_the_truth(images, accuracy, seeds, seed_sd):
    panel = panel_of(images)
    covered = []
    for (samples,) in trials(panel, images, accuracy, seeds=seeds, seed_sd=seed_sd):
        low, high = accuracy_interval(panel, estimate(panel, samples))
        covered.append((low <= 100 * accuracy) & (100 * accuracy <= high))
    coverage = dict(zip((figure.task for figure in panel.figures), np.mean(covered, axis=0), strict=True))
    print({task: round(float(share), 3) for task, share in coverage.items()})
    for task in ("all", "perception"):
        assert 0.93 <= coverage[task] <= (0.97 if seeds == 1 else 0.98)
    # With one or two questions an image the score is coarse, and its interval errs on the wide side.
    assert all(0.93 <= share <= 0.99 for share in coverage.values())


@pytest.mark.parametrize(("seeds", "seed_sd"), [(1, 0), (3, 0), (3, 0.03)])
def test_equal_cells_are_rarely_called_different(seeds, seed_sd):
    panel = panel_of(40)
    different = [
        estimate(panel, [a - b for a, b in zip(*rows, strict=True)], paired=True).p_value() < 0.05
        for rows in trials(panel, 40, 0.6, seeds=seeds, seed_sd=seed_sd, rows=2, count=1000)
    ]
    rates = np.mean(different, axis=0)
    print(rates.round(3))
    assert rates.mean() <= 0.06
    assert 0.005 <= rates[OVERALL] <= 0.065


def normal_coverage(seeds, seed_sd, luck, count=400):
    """Integrated over the seeds' spread. Image noise has an SD of 1, and the share `luck` of it differs by seed."""
    own = np.sqrt(luck * seeds)
    quantiles = stats.chi2.ppf((np.arange(count) + 0.5) / count, seeds - 1) / (seeds - 1)
    means = np.outer(stats.zscore(range(seeds), ddof=1), np.hypot(own, seed_sd) * np.sqrt(quantiles))
    # Orthogonal resamples give the bootstrap exactly these variances.
    basis = np.sqrt(seeds + 1) * np.eye(seeds + 1)
    errors = np.sqrt(1 - luck) * basis[0] + own * basis[1:]
    samples = [
        Sample(mean / 100, np.tile(error / 100, (count, 1)))
        for mean, error in zip(means, errors, strict=True)
    ]
    # Each quantile is a figure of its own, on 200 images.
    sizes = dict.fromkeys(["effective_groups", "stratum_groups", "stratum_questions"], np.full(count, 200))
    margin = estimate(SimpleNamespace(weights=np.eye(count), **sizes), samples).margin()
    return np.mean(2 * stats.norm.cdf(margin / np.sqrt(1 + seed_sd**2 / seeds)) - 1)


@pytest.mark.parametrize("seeds", [2, 3, 5])
def test_few_seeds_cover_the_truth_however_much_they_disagree(seeds):
    coverage = [
        normal_coverage(seeds, sd, luck)
        for sd in (0, *np.geomspace(0.5, 64, 15))
        for luck in (0.02, 0.3, 0.9)
    ]
    print(seeds, min(coverage), max(coverage))
    assert min(coverage) >= 0.94


@pytest.mark.parametrize(("seeds", "seed_sd"), [(2, 0.04), (2, 0.1), (3, 0.06)])
def test_two_or_three_seeds_that_disagree_are_covered(seeds, seed_sd, monkeypatch):
    monkeypatch.setattr(panel_module, "RESAMPLES", 300)
    panel = panel_of(200, tasks=["counting", "position"])
    covered, same = [], []
    for ours, theirs in trials(panel, 200, 0.6, seeds=seeds, seed_sd=seed_sd, rows=2):
        low, high = accuracy_interval(panel, estimate(panel, ours))
        covered.append(low[OVERALL] <= 60 <= high[OVERALL])
        difference = estimate(panel, [a - b for a, b in zip(ours, theirs, strict=True)], paired=True)
        same.append(difference.p_value()[OVERALL] >= 0.05)
    print(np.mean(covered), np.mean(same))
    assert min(np.mean(covered), np.mean(same)) >= 0.93


@pytest.mark.parametrize(
    "frames",
    [[10] * 30, [20] * 5, [30] * 2, [60], [100] + [1] * 50, [40, 20, 10, 5] + [1] * 25],
    ids=["30 videos", "5 videos", "2 videos", "1 video", "1 video and photos", "unequal videos"],
)
def test_frames_of_one_video_are_resampled_together(frames, monkeypatch):
    monkeypatch.setattr(panel_module, "RESAMPLES", 300)
    rng, video = np.random.default_rng(3), np.repeat(range(len(frames)), frames)
    asked = questions(len(video), ["thermal"], ["counting"])
    correct = outcomes(rng, rng.normal(size=(TRIALS, len(frames)))[:, video], 0.6).astype(float)

    def coverage(panel):
        limits = np.array(
            [accuracy_interval(panel, estimate(panel, [one])) for one in panel.resample(correct)]
        )
        return np.mean((limits[:, 0, OVERALL] <= 60) & (limits[:, 1, OVERALL] >= 60))

    grouped, apart = (
        coverage(Panel(one, paper_averages=False))
        for one in (asked.assign(lookalikes=video.astype(str)), asked)
    )
    print(grouped, apart)
    assert grouped >= 0.93 > 0.8 > apart
    panel = Panel(asked.assign(lookalikes=video.astype(str)), paper_averages=False)
    samples = panel.resample(correct)
    same = [estimate(panel, [a - b], paired=True).p_value()[OVERALL] >= 0.05 for a, b in pairwise(samples)]
    print(np.mean(same))
    assert np.mean(same) >= 0.93


def test_holm_sidak_steps_down():
    adjusted = holm_sidak(np.array([0.03, 1.0, 0.01, 0.031, 0.0]))
    assert adjusted == pytest.approx([1 - 0.97**3, 1, 1 - 0.99**4, 1 - 0.97**3, 0])


def test_a_table_of_equal_cells_rarely_shows_a_difference(monkeypatch):
    monkeypatch.setattr(panel_module, "RESAMPLES", 500)
    rng, asked = np.random.default_rng(2), questions(40, ["thermal"], ["counting", "position"])
    cells = [cell(), *(cell("dna", k, 8, 0) for k in range(1, 6))]
    starred, untied = [], []
    for _ in range(80):
        difficulty = rng.normal(size=40).repeat(2)
        report = report_of(cells, [graded(asked, outcomes(rng, difficulty, 0.6), one.cell) for one in cells])
        overall = "sensor == 'all' and task == 'all'"
        findings = report.comparisons.query(f"{overall} and kind == 'k'")["finding"]
        starred.append((findings != "no detectable difference").any())
        untied.append(not report.summary.query(overall).eval("best or tied").all())
    print(sum(starred), sum(untied))
    # At a true rate of 5%, more than eight of 80 has a probability of 2%.
    assert sum(starred) <= 8
    assert sum(untied) <= 8


def test_one_question_an_image_gives_the_textbook_results():
    panel, rng = panel_of(400, tasks=["counting"]), np.random.default_rng(0)
    correct = (rng.random((2, 400)) < [[0.7], [0.64]]).astype(float)
    first, second = panel.resample(correct)
    low, high = accuracy_interval(panel, estimate(panel, [first]))
    wilson = stats.binomtest(int(correct[0].sum()), 400).proportion_ci(method="wilson")
    assert (low[OVERALL], high[OVERALL]) == pytest.approx((100 * wilson.low, 100 * wilson.high), abs=0.2)
    difference, paired = estimate(panel, [first - second], paired=True), stats.ttest_rel(*correct)
    assert difference.value[OVERALL] / difference.standard_error[OVERALL] == pytest.approx(
        paired.statistic, rel=0.04
    )


def test_repeating_an_images_question_adds_no_certainty():
    right = np.arange(30) % 3 > 0
    once, six_times = panel_of(30, tasks=["counting"]), panel_of(30)
    limits = [
        np.array(accuracy_interval(panel, estimate(panel, panel.resample(correct[None].astype(float)))))[
            :, OVERALL
        ]
        for panel, correct in ((once, right), (six_times, right.repeat(6)))
    ]
    assert limits[0] == pytest.approx(limits[1], abs=0.01)


@pytest.mark.parametrize("images", [1, 3, 8, 40])
def test_a_perfect_or_zero_score_is_about_as_wide_as_the_exact_interval(images):
    panel = panel_of(images)
    perfect, zero = panel.resample(np.array([[1.0], [0.0]]).repeat(6 * images, axis=1))
    exact = 100 * (1 - stats.binomtest(images, images).proportion_ci().low)
    low, high = accuracy_interval(panel, estimate(panel, [perfect]))
    assert high == pytest.approx(100)
    assert 100 - low == pytest.approx(exact, rel=0.25)
    assert accuracy_interval(panel, estimate(panel, [zero]))[1] == pytest.approx(100 - low)


def test_a_tiny_perfect_task_widens_the_average_that_it_is_half_of():
    asked = questions(500, ["thermal"], ["contextual", "sensor_understanding"])
    asked = asked[(asked["task"] == "contextual") | (asked.index < 6)]
    panel = Panel(asked, paper_averages=True)
    correct = ((asked["task"] != "contextual") | (asked.index % 4 == 0)).to_numpy(float)
    low, _ = accuracy_interval(panel, estimate(panel, panel.resample(correct[None])))
    assert low[panel.figures.index(Figure("thermal", "understanding"))] < 50


def test_tasks_that_cancel_on_every_image_still_get_an_interval():
    panel = panel_of(4, tasks=["counting", "position"])
    samples = panel.resample(np.array([[1.0, 0, 0, 1, 1, 0, 0, 1]]))
    low, high = accuracy_interval(panel, estimate(panel, samples))
    assert low[OVERALL] < 25 < 75 < high[OVERALL]


def test_seeds_that_disagree_widen_the_interval():
    panel = panel_of(500, tasks=["counting"])
    samples = panel.resample(np.array([np.arange(500) < count for count in (250, 300, 350)], dtype=float))
    pooled = estimate(panel, samples)
    assert (pooled.value[OVERALL], pooled.spread[OVERALL]) == pytest.approx((60, 10))
    assert pooled.margin()[OVERALL] > 3 * estimate(panel, samples[1:2]).margin()[OVERALL]


@given(
    st.lists(
        st.tuples(
            st.sampled_from("ab"), st.sampled_from(["counting", "position", "x"]), st.sampled_from("pqrs")
        ),
        min_size=1,
        max_size=12,
    ),
    st.integers(1, 3),
    st.randoms(use_true_random=False),
)
def test_any_questions_get_a_finite_interval_around_their_share(lines, seeds, random):
    panel = Panel(pd.DataFrame(lines, columns=["sensor", "task", "image"]), paper_averages=True)
    correct = np.array([[random.randint(0, 1) for _ in lines] for _ in range(seeds)], dtype=float)
    accuracy = estimate(panel, panel.resample(correct))
    low, high = accuracy_interval(panel, accuracy)
    assert accuracy.value[OVERALL] == pytest.approx(100 * correct.mean())
    assert np.all((low >= 0) & (low <= accuracy.value) & (accuracy.value <= high) & (high - low > 5))
