"""Figures, comparisons and controls, on answers chosen so that the result can be worked out here."""

import pandas as pd
import pytest

from tests.report.simulate import cell, first, graded, manifest_of, questions, report_of
from vsx_ray.report import paper, tables
from vsx_ray.report.manifest import BenchmarkInfo, ReportSettings
from vsx_ray.report.pairs import comparisons
from vsx_ray.report.results import analyse
from vsx_ray.report.rows import pool_seeds

BASE, SFT, DNA = cell(), cell("sft", n=8, seed=0), cell("dna", 3, 8, 0)


def line(table, **wanted):
    wanted = {"benchmark": "test", "sensor": "all", "task": "all"} | wanted
    (found,) = table[(table[list(wanted)] == pd.Series(wanted)).all(axis=1)].to_dict("records")
    return found


def test_averages_weigh_tasks_equally_and_all_weighs_questions_equally():
    asked = pd.concat(
        [questions(30, ["thermal"], ["counting"]), questions(10, ["thermal", "depth"], ["position"])],
        ignore_index=True,
    )
    correct = (asked["task"] == "position") & (asked["sensor"] == "thermal")
    results = report_of([BASE], [graded(asked, correct, "base")]).results
    perception = line(results, sensor="thermal", task="perception")
    assert (perception["accuracy"], perception["questions"], perception["images"]) == (50, 40, 30)
    assert perception["missing_tasks"] == "existence description"
    assert line(results, sensor="thermal")["accuracy"] == 25
    assert line(results, task="position")["accuracy"] == 50
    assert line(results, task="perception")["accuracy"] == 25
    assert line(results)["accuracy"] == pytest.approx(20)
    assert "understanding" not in set(results["task"])


def test_a_circular_question_counts_once_and_unreadable_replies_are_counted():
    asked = questions(4, ["thermal"], ["counting"])
    passes = [
        graded(asked.assign(id=asked["id"] + tag), right, "base")
        for tag, right in (("", 1), ("#1", [1, 0, 0, 0]))
    ]
    passes[1].loc[3, "predicted"] = None
    total = line(report_of([BASE], passes).results)
    assert (total["accuracy"], total["questions"], total["unreadable"], total["chance"]) == (25, 4, 12.5, 25)


def test_a_users_labels_are_not_mistaken_for_totals():
    asked = questions(5, ["all", "depth"], ["perception", "counting"])
    results = report_of([BASE], [graded(asked, asked["task"] == "counting", "base")]).results
    assert not results.duplicated(["sensor", "task"]).any()
    assert line(results, sensor="all (label)", task="perception (label)")["accuracy"] == 0


def test_mme_gets_its_own_score_and_none_of_the_papers_averages():
    asked = questions(10, ["rgb"], ["existence", "existence"]).assign(id=range(20), unit=range(20))
    asked["group"] = asked["image"]
    answers = [graded(asked, True, "base"), graded(asked, first(0.75, asked), DNA.cell)]
    report = report_of([BASE, DNA], answers, layout="mme")
    total = line(report.results, cell=DNA.cell)
    assert (total["score"], total["score_change"], total["change_from_base"]) == (75 + 70, -55, -25)
    assert set(report.results["task"]) == {"existence", "all"}
    (block,) = tables.overview_table(report, report.manifest.benchmarks[0]).blocks.values()
    assert block[1][1]["score"] == tables.Entry("145.0", mark=tables.PARTIAL)


def test_which_rows_are_compared():
    def trained(objective, k, n=8, **swept):
        return cell(objective, k, n, 0, swept=swept)

    cells = [
        trained("sft", None, lr=1), trained("sft", None, lr=2), trained("sft", None, 50, lr=1),
        trained("dpo", 1, lr=1), trained("dna", 1, lr=1, alpha=2), trained("dna", 3, lr=1, alpha=2),
        trained("ipo", 2, lr=2), trained("dna", 3, lr=2, alpha=5),
        cell("dna", 1, 8, 0, cell="other dna", base="other base"),
    ]  # fmt: skip
    assert {(kind, row.name, other.name) for kind, row, other in comparisons(pool_seeds(cells))} == {
        ("sft", "dpo k=1 n=8 lr=1", "sft n=8 lr=1"),
        ("sft", "dna k=1 n=8 lr=1 alpha=2", "sft n=8 lr=1"),
        ("sft", "dna k=3 n=8 lr=1 alpha=2", "sft n=8 lr=1"),
        ("sft", "ipo k=2 n=8 lr=2", "sft n=8 lr=2"),
        ("sft", "dna k=3 n=8 lr=2 alpha=5", "sft n=8 lr=2"),
        ("objective", "dna k=1 n=8 lr=1 alpha=2", "dpo k=1 n=8 lr=1"),
        ("k", "dna k=3 n=8 lr=1 alpha=2", "dna k=1 n=8 lr=1 alpha=2"),
        ("setting", "sft n=8 lr=2", "sft n=8 lr=1"),
        ("setting", "sft n=50 lr=1", "sft n=8 lr=1"),
        ("objective_and_k", "dna k=3 n=8 lr=2 alpha=5", "ipo k=2 n=8 lr=2"),
    }


def test_the_only_sft_at_that_n_is_the_rival_even_with_a_learning_rate_of_its_own():
    rows = pool_seeds([cell("sft", n=8, seed=0, swept={"lr": 1}), cell("dna", 3, 8, 0, swept={"lr": 2})])
    assert list(comparisons(rows)) == [("sft", rows[1], rows[0])]


def test_seeds_are_paired_and_a_missing_one_is_left_out():
    asked = questions(100, ["thermal"], ["counting"])
    sft = [cell("sft", n=8, seed=seed) for seed in range(3)]
    dna = [cell("dna", 3, 8, seed) for seed in range(3)]
    shares = zip([*sft, *dna[:2]], [0.2, 0.4, 0.9, 0.3, 0.5], strict=True)
    report = report_of([*sft, *dna], [graded(asked, first(share, asked), one.cell) for one, share in shares])
    gain = line(report.comparisons, kind="sft")
    assert (gain["row"], gain["against"], gain["seeds"]) == ("dna k=3 n=8", "sft n=8", 2)
    assert (gain["difference"], gain["spread"]) == pytest.approx((10, 0))
    assert line(report.summary, row="sft n=8")["accuracy"] == pytest.approx(50)
    rows, notes = overview(report)
    assert rows["dna k=3 n=8"]["sft"].remark == "2 of 3 seeds"
    assert "only the seeds that both rows finished" in notes


def test_cells_that_answered_other_questions_are_not_paired():
    asked = questions(10)
    answers = [graded(asked, False, "base"), graded(asked.assign(question="Another"), True, DNA.cell)]
    report = report_of([BASE, DNA], answers)
    assert report.comparisons.empty
    assert line(report.results, cell=DNA.cell)["accuracy"] == pytest.approx(100)


def test_the_gain_splits_into_a_blind_part_and_the_rest_whatever_the_row_order():
    asked = questions(200, ["thermal"], ["counting"])
    shares = {
        ("base", "test"): 0.3,
        (DNA.cell, "test"): 0.8,
        ("base", "test-blind"): 0.25,
        (DNA.cell, "test-blind"): 0.45,
    }
    answers = [graded(asked, first(share, asked), *key) for key, share in shares.items()]
    report = report_of([BASE, DNA], answers)
    assert line(report.comparisons, kind="base")["difference"] == pytest.approx(50)
    assert line(report.comparisons, kind="base", benchmark="test-blind")["difference"] == pytest.approx(20)
    rest = line(report.comparisons, kind="picture")
    assert (rest["difference"], rest["finding"]) == (pytest.approx(30), "better")
    shuffled = report_of(
        [BASE, DNA], [table.sample(frac=1, random_state=n) for n, table in enumerate(answers)]
    )
    pd.testing.assert_frame_equal(shuffled.comparisons, report.comparisons)


def test_the_best_is_marked_and_so_is_what_cannot_be_told_from_it():
    asked = questions(100, ["thermal"], ["counting"])
    shares = {"base": 0.3, SFT.cell: 0.68, DNA.cell: 0.7}
    report = report_of([BASE, SFT, DNA], [graded(asked, first(shares[name], asked), name) for name in shares])
    marks = [
        [line(report.summary, objective=one)[mark] for mark in ("best", "tied")]
        for one in ("base", "sft", "dna")
    ]
    assert marks == [[False, False], [False, True], [True, False]]


@pytest.mark.parametrize(
    ("images", "lost", "margin", "verdict"),
    [
        (1000, 0.005, 2, "preserved"),
        (1000, 0.02, 2, "inconclusive"),
        (1000, 0.06, 2, "degraded"),
        (1000, 0.06, 10, "preserved"),
        (20, 0, 2, "inconclusive"),
    ],
)
def test_rgb_verdict(images, lost, margin, verdict):
    asked, other = questions(images, ["rgb"], ["counting"]), questions(500, ["rgb"], ["counting"])
    answers = [graded(asked, first(0.8, asked), "base"), graded(asked, first(0.8 - lost, asked), DNA.cell)]
    answers += [
        graded(other, first(share, other), name, "other") for name, share in (("base", 0.5), (DNA.cell, 0.6))
    ]
    report = report_of([BASE, DNA], answers, report=ReportSettings(rgb_margin=margin))
    assert report.rgb_verdicts == {"dna k=3 n=8": verdict}
    assert report.cells["rgb_verdict"].tolist() == [None, verdict]


@pytest.mark.parametrize("protocol", ["generate", "letter", "text"])
def test_a_model_that_always_says_b_is_called_biased_and_at_chance(protocol):
    asked = questions(30)
    cells = [cell(protocol=protocol), cell("dna", 3, 8, 0, protocol=protocol)]
    always_b = graded(asked, asked["answer"] == "B", "base").assign(predicted="B")
    notes = " ".join(report_of(cells, [always_b, graded(asked, first(0.7, asked), DNA.cell)]).notes)
    assert ("letter bias in base (B is 100% of replies" in notes) == (protocol != "text")
    assert ("eval.protocol=text" in notes) == (protocol != "text")
    assert "dna" not in notes


@pytest.mark.parametrize(("count", "quoted"), [(10_160, True), (10_162, False)])
def test_the_paper_is_quoted_only_beside_vs_tdx_itself(count, quoted):
    report = report_of([BASE], [graded(questions(600).head(count), True, "base")], layout="vs-tdx")
    table = tables.task_table(report, report.manifest.benchmarks[0])
    assert ("paper: Qwen2-VL-7B" in dict(table.blocks["depth"])) == quoted
    assert any("Chung" in note for note in table.notes) == quoted


def test_quoted_figures_are_the_papers(shared):
    printed = pd.read_csv(shared / "paper" / "tables.csv").query("table == 'II'").set_index(["sensor", "row"])
    for sensor, rows in paper.FIGURES.items():
        for name, values in rows.items():
            assert tuple(printed.loc[(sensor, name.replace("SAFT", "Ours")), list(paper.COLUMNS)]) == values


def overview(report, at=0):
    table = tables.overview_table(report, report.manifest.benchmarks[at])
    return dict(table.blocks[""]), " ".join(table.notes)


def test_look_alikes_count_once_and_few_groups_are_explained():
    photos = questions(8, ["thermal"], ["counting"])
    frames = questions(80, ["thermal"], ["counting"]).assign(lookalikes=photos["image"].repeat(10).array)
    few, many = (report_of([BASE], [graded(one, first(0.75, one), "base")]) for one in (photos, frames))
    total = line(many.results)
    assert (total["images"], total["groups"]) == (80, 8)
    assert total["ci_low"] == pytest.approx(line(few.results)["ci_low"])
    assert any("80 images look so alike that they count as only 8," in note for note in many.notes)
    assert not few.notes


def test_a_score_is_also_given_without_near_copies_of_training_images():
    asked = questions(100, ["thermal"], ["counting"])
    near = first(0.2, asked)
    answers = [graded(asked, asked.index % 2, "base"), graded(asked, near | (asked.index % 2), DNA.cell)]
    report = report_of([BASE, DNA], [answers[0], answers[1].assign(near_training=near)])
    total = line(report.results, cell=DNA.cell)
    assert [total[f"{key}_without_near_training"] for key in ("accuracy", "score", "questions")] == [
        50,
        50,
        80,
    ]
    rows, notes = overview(report)
    dna = {key: entry.text for key, entry in rows["dna k=3 n=8"].items()}
    assert (
        dna.items()
        >= {"accuracy": "60.0", "without": "50.0", "base": "+10.0", "base_without": "+0.0"}.items()
    )
    assert "80 remain" in notes
    assert "near-cop" not in overview(report_of([BASE, DNA], answers))[1]
    everything = report_of([BASE, DNA], [one.assign(near_training=True) for one in answers])
    assert "Every picture here has a near-copy" in overview(everything)[1]


def test_cut_off_replies_are_counted_apart_from_unreadable_ones():
    asked = questions(10, ["thermal"], ["counting"])
    replies = graded(asked, asked.index >= 4, "base").assign(cut_off=asked.index.isin([0, 1, 2, 9]))
    replies.loc[:3, "predicted"] = None
    report = report_of([BASE], [replies.assign(sampled=True)])
    assert [line(report.results)[key] for key in ("accuracy", "cut_off", "unreadable")] == [60, 30, 10]
    assert overview(report)[0]["base"]["cut_off"].text == "30.0"
    assert any("base (30%). Raise eval.max_new_tokens" in note for note in report.notes)
    assert any("tiny were sampled" in note for note in report.notes)


@pytest.mark.parametrize(
    ("unreadable", "points", "marked"), [(range(50, 65), 15, True), (range(65, 100), 5, False)]
)
def test_a_difference_that_comes_from_unreadable_replies_says_so(unreadable, points, marked):
    asked = questions(100, ["thermal"], ["counting"])
    base = graded(asked, first(0.5, asked), "base")
    base.loc[unreadable, "predicted"] = None
    report = report_of([BASE, DNA], [base, graded(asked, first(0.7, asked), DNA.cell)])
    gain = line(report.comparisons)
    assert (gain["difference"], gain["from_unreadable"], gain["mostly_unreadable"]) == (20, points, marked)
    rows, notes = overview(report)
    assert ("§" in rows["dna k=3 n=8"]["base"].mark) == ("§ Mostly" in notes) == marked


@pytest.mark.parametrize(
    ("objectives", "key", "optimistic"),
    [
        (["dna", "dna"], "train.lr", True),
        (["dna", "dpo"], "train.lr", False),
        (["dna", "dna"], "train.data", False),
    ],
)
def test_a_setting_picked_on_the_test_set_is_called_optimistic(objectives, key, optimistic):
    cells = [cell(one, 3, 8, 0, swept={key: value}) for value, one in enumerate(objectives)]
    report = report_of(cells, [graded(questions(3), True, one.cell) for one in cells])
    assert ("optimistic" in " ".join(report.notes)) == ("optimistic" in overview(report)[1]) == optimistic


@pytest.mark.parametrize(("device", "mixed"), [("cpu", False), ("NVIDIA L40S", True)])
def test_a_table_that_mixes_devices_says_so(device, mixed):
    cells = [cell(devices=["cpu"]), cell("sft", n=8, seed=0, devices=[device]), cell("dna", 3, 8, 0)]
    notes = report_of(cells, [graded(questions(3), True, one.cell) for one in cells]).notes
    assert ("mix devices: cpu (base); NVIDIA L40S (sft n=8 seed=0)" in " ".join(notes)) == mixed


def test_each_file_of_a_swept_benchmark_has_its_own_table_and_layout():
    ours = questions(10, ["thermal"], ["counting"])
    mme = questions(10, ["rgb"], ["existence"] * 2).assign(
        id=range(20), unit=range(20), group=lambda one: one["image"]
    )
    manifest = manifest_of([cell(cell=name, base=name) for name in ("base a", "base b")])
    manifest.benchmarks = [
        BenchmarkInfo(name="test", layout="questions", source="a.jsonl", cells=["base a"]),
        BenchmarkInfo(name="test", layout="mme", source="b", cells=["base b"]),
    ]
    answers = pd.concat([graded(ours, first(0.6, ours), "base a"), graded(mme, True, "base b")])
    report = analyse(None, manifest, answers, pd.DataFrame())
    assert [line(report.results, cell=name)["score"] for name in ("base a", "base b")] == [60, 200]
    shown = {
        one.title: list(dict(one.blocks[""])) for one in tables.publication_tables(report) if "" in one.blocks
    }
    assert shown == {"test (a.jsonl): overall": ["base a"], "test (b): overall": ["base b"]}


def test_each_adapter_has_its_own_rgb_verdict_with_the_reason():
    easy = questions(1000, ["rgb"], ["counting"])
    mixed = pd.concat([questions(994, ["rgb"], ["counting"]), questions(6, ["rgb"], ["contextual"])])
    seeds = [cell("dna", 3, 8, seed) for seed in range(3)]
    answers = [graded(easy, first(0.8, easy), one.cell) for one in (BASE, *seeds[:2])]
    answers += [graded(easy, first(0.71, easy), seeds[2].cell)]
    answers += [graded(mixed, first(0.997, mixed), one.cell, "other") for one in (BASE, *seeds[1:])]
    answers += [graded(mixed, first(0.994, mixed), seeds[0].cell, "other")]
    report = report_of([BASE, *seeds], answers)
    # MLflow's tags are these.
    assert report.cells["rgb_verdict"].tolist() == [None, "preserved", "preserved", "degraded"]
    assert overview(report)[0]["dna k=3 n=8"]["rgb"].text == "1 degraded, 2 preserved"
    (table,) = tables.rgb_tables(report)
    shown = {name: [one.text for one in entries.values()] for name, entries in table.blocks[""]}
    assert shown[seeds[0].cell] == ["preserved", "other", "−0.3", "contextual", "from 50.0 to 0.0"]
    assert shown[seeds[2].cell] == ["degraded", "test", "−9.0", "counting", "from 80.0 to 71.0"]
    assert dict(table.blocks[""])[seeds[1].cell]["change"].remark == "same answers"
    assert f"fell sharply in {seeds[0].cell} (contextual, by 50 points on 6 questions)." in " ".join(
        report.notes
    )


def test_equal_answers_are_explained_and_an_equal_column_has_no_best():
    asked = questions(10, ["thermal"], ["counting", "position"])
    right = first(0.5, asked) & (asked["task"] == "position")
    swapped = ~first(0.5, asked) & (asked["task"] == "position")
    answers = [
        graded(asked, one, name) for one, name in ((right, "base"), (right, SFT.cell), (swapped, DNA.cell))
    ]
    report = report_of([BASE, SFT, DNA], answers)
    assert not report.summary[["best", "tied"]].any(axis=None)
    rows, notes = overview(report)
    assert [rows[name]["base"].remark for name in ("sft n=8", "dna k=3 n=8")] == ["same answers", ""]
    assert "could still differ on other images" in notes


def test_a_best_row_that_is_behind_on_the_shared_seed_has_not_beaten_its_rival():
    asked, sft, dna = questions(400, ["thermal"], ["counting"]), [SFT, cell("sft", n=8, seed=1)], DNA
    shares = {sft[0].cell: 0.7, sft[1].cell: 0.3, dna.cell: 0.6}
    report = report_of([*sft, dna], [graded(asked, first(shares[name], asked), name) for name in shares])
    assert line(report.summary, objective="sft")["tied"]


def test_rows_that_differ_in_one_key_are_compared_as_one_family():
    asked = questions(100, ["thermal"], ["counting"])
    cells = [
        cell("sft", None, 8, 0, swept={"train.lr": lr, "train.lora_rank": rank, "train.lora_alpha": rank})
        for lr in (2, 1)
        for rank in (8, 64)
    ]
    shares = zip(cells, [0.55, 0.7, 0.5, 0.6], strict=True)
    report = report_of(cells, [graded(asked, first(share, asked), one.cell) for one, share in shares])
    found = report.comparisons.query("sensor == task == 'all'")
    ranks = "train.lora_rank, train.lora_alpha"
    assert found["setting"].tolist() == ["train.lr", "train.lr", ranks, ranks]
    assert found["difference"].tolist() == [5, 10, 15, 10]
    assert found["p_adjusted"].min() == pytest.approx(1 - (1 - found["p_value"].min()) ** 4)
    (table,) = tables.comparison_tables(report, report.manifest.benchmarks[0])
    assert list(table.blocks) == [f"Rows that differ only in {keys}" for keys in ("train.lr", ranks)]


@pytest.mark.parametrize(("values", "pairs"), [(2, 1), (5, 10), (6, 9), (200, 397)])
def test_comparisons_grow_no_faster_than_a_keys_values(values, pairs):
    cells = [cell("sft", None, 8, 0, swept={"train.lr": rate}) for rate in range(values, 0, -1)]
    found = list(comparisons(pool_seeds(cells)))
    assert len(found) == pairs
    assert all(row.first.swept["train.lr"] > other.first.swept["train.lr"] for _, row, other in found)


def test_an_outside_adapter_meets_the_base_and_every_seed():
    asked = questions(100, ["thermal"], ["counting"])
    outside = [cell("adapter", cell=name, swept={"eval.adapters": name}) for name in ("mine", "theirs")]
    cells = [BASE, DNA, cell("dna", 3, 8, 1), *outside]
    shares = zip(cells, [0.3, 0.6, 0.7, 0.5, 0.4], strict=True)
    report = report_of(cells, [graded(asked, first(share, asked), one.cell) for one, share in shares])
    found = report.comparisons.query("sensor == task == 'all'")
    assert found[["kind", "row", "against", "difference", "seeds"]].to_numpy().tolist() == [
        ["base", "dna k=3 n=8", "base", 35, 2],
        ["base", "mine", "base", 20, 1],
        ["base", "theirs", "base", 10, 1],
        ["adapter", "dna k=3 n=8", "mine", 15, 2],
        ["adapter", "dna k=3 n=8", "theirs", 25, 2],
        ["adapter", "mine", "theirs", 10, 1],
    ]


def test_rows_of_two_sweeps_are_compared_with_no_seed_used_twice():
    asked = questions(100, ["thermal"], ["counting"])
    cells = [cell("dna", 3, 8, seed, sweep="a", swept={"train.lr": 1}) for seed in (0, 1)]
    cells += [cell("dpo", 1, 8, seed, sweep="b", swept={"train.lr": 2}) for seed in (5, 6)]
    shares = zip(cells, [0.6, 0.7, 0.5, 0.4], strict=True)
    report = report_of(cells, [graded(asked, first(share, asked), one.cell) for one, share in shares])
    found = line(report.comparisons)
    assert (found["kind"], found["difference"], found["seeds"]) == ("sweep", -20, 2)


@pytest.mark.parametrize("chosen", [{}, {"train.lr": 1e-4}])
def test_a_row_meets_its_own_sweeps_rivals_and_the_other_sweeps_counterpart(chosen):
    methods = [("sft", None, 8), ("dna", 3, 8), ("dpo", 3, 8), ("dna", 3, 16)]
    cells = [
        cell(*method, 0, cell=f"{sweep}: {method[0]} {method[2]}", sweep=sweep, chosen=searched)
        for sweep, searched in (("a", {}), ("b", chosen))
        for method in methods
    ]
    found = [(kind, row.name, other.name) for kind, row, other in comparisons(pool_seeds(cells))]
    within = [("sft", "dna 8", "sft 8"), ("sft", "dpo 8", "sft 8"), ("objective", "dna 8", "dpo 8")]
    within += [("setting", "dna 16", "dna 8")]
    expected = [
        (kind, f"{sweep}: {row}", f"{sweep}: {other}") for sweep in "ab" for kind, row, other in within
    ]
    expected += [("sweep", f"b: {name} {n}", f"a: {name} {n}") for name, _, n in methods]
    assert sorted(found) == sorted(expected)


def test_rows_can_be_named_whole_or_word_by_word():
    cells = [BASE, SFT, DNA, cell("dna", 1, 8, 0), cell("dpo", 1, 8, 0)]
    names = {"dna k=3 n=8": "Ours", "dpo k=1 n=8": "Ours", "dna": "DNA", "sft n=9": "SFT"}
    answers = [graded(questions(3), True, one.cell) for one in cells]
    report = report_of(cells, answers, report=ReportSettings(names=names))
    assert list(overview(report)[0]) == [
        "base",
        "sft n=8",
        "Ours (dna k=3 n=8)",
        "DNA k=1 n=8",
        "Ours (dpo k=1 n=8)",
    ]
    assert report.cells["cell"].tolist() == [one.cell for one in cells]
    assert [note for note in report.notes if "report.names has 'sft n=9'" in note]
