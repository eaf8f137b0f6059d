import json

import pandas as pd
import pytest
from typer.testing import CliRunner

from tests.evaluation.samples import Scripted, evaluate, knowing, question_file, table, vs_tdx_row
from vsx_ray.cli import app
from vsx_ray.errors import VsxError
from vsx_ray.evaluation.scoring import score
from vsx_ray.models.interface import Completion


@pytest.fixture
def published(shared):
    return shared / "data/benchmarks"


@pytest.fixture
def sweep(load, tmp_path):
    """A sweep's folder, with two cells and a blind pass."""
    benchmark = load(question_file(tmp_path))
    graded = {
        "base": evaluate(benchmark, Scripted(lambda prompt: "Based on it")),
        "sft": evaluate(benchmark, knowing("Two.")),
    }
    parts = [
        rows.assign(cell=cell, benchmark=name)
        for cell, rows in graded.items()
        for name in ("own", "own-blind")
    ]
    (tmp_path / "sweep").mkdir()
    pd.concat(parts).to_parquet(tmp_path / "sweep/predictions.parquet")
    (tmp_path / "sweep/cells.csv").write_text("cell\nbase\n")
    return tmp_path / "sweep"


def run(*arguments):
    return CliRunner().invoke(app, ["score", *map(str, arguments)], catch_exceptions=False).stdout


def authors_csv(folder, sensor, replies):
    rows = [
        {
            "question_id": n,
            **vs_tdx_row(0, sensor_type=sensor, question_type=task),
            "prediction": reply,
            "correct": "",
        }
        for n, (task, reply) in enumerate(replies)
    ]
    return table(
        folder / f"model_{sensor}_results.csv",
        [{k: v for k, v in row.items() if k not in ("id", "image")} for row in rows],
    )


def test_mme_as_published(published):
    figures = json.loads(run(published / "mme", "--benchmark", "MME", "--json"))
    assert [round(figures[name], 2) for name in ("perception", "cognition", "score")] == [
        963.61,
        249.64,
        1213.25,
    ]
    assert [round(figures[name], 2) for name in ("count", "OCR", "celebrity")] == [88.33, 107.5, 47.35]


def test_mmbench_as_published_from_both_files(published):
    figures = score(published / "mmbench").as_dict()
    assert list(figures["score"].values()) == [pytest.approx(100 * 796 / 1176)] * 2
    assert figures["cells"]["llava-v1.5-13b.tsv"]["all_passes"] == pytest.approx(100 * 3346 / 4377)


def test_seed_as_published(published):
    answers = published / "seed/GPT-4V.json"
    assert score(answers).as_dict()["score"] == pytest.approx(100 * 9836 / 14240)
    llava = published / "seed/llava-v1.5-13b.jsonl"
    assert score(llava, answers=answers).as_dict()["score"] == pytest.approx(100 * 9708 / 14233)
    with pytest.raises(VsxError, match=r"no answers.*--answers"):
        score(llava, "seed")


def test_mmmu_is_within_half_a_point_of_the_published_figure(published):
    scores = score(published / "mmmu", answers=published / "mmmu/answer_dict_val.json")
    right = {
        cell: rows.groupby(rows["options"] > 0)["correct"].sum().tolist()
        for cell, rows in scores.cells.items()
    }
    assert right == {"llava1.5_13b": [2, 327], "llava1.5_13b_final.json": [2, 328]}
    assert score(published / "mmmu/llava1.5_13b").as_dict()["score"] == pytest.approx(36.4, abs=0.5)


def test_the_authors_files_under_both_reading_rules(tmp_path):
    authors_csv(
        tmp_path,
        "thermal",
        [("Existence", "B"), ("Existence", "B."), ("Existence", ""), ("Count", "Based on it, C")],
    )
    authors_csv(tmp_path, "depth", [("Contextual Reasoning", "The engine"), ("Sensory Reasoning", "A")])
    strict = score(tmp_path, "vs-tdx").as_dict()
    assert strict["sensors"]["thermal"] == pytest.approx(
        {"existence": 200 / 3, "counting": 0, "score": 50, "perception_partial": 100 / 3}
    )
    assert (strict["score"], strict["understanding"], strict["unreadable"]) == pytest.approx(
        (50, 50, 100 / 6)
    )
    theirs = score(tmp_path / "model_thermal_results.csv", reading="authors").as_dict()
    assert theirs["score"] == 75
    assert "gives 75.00" in run(tmp_path / "model_thermal_results.csv")


def test_vlmevalkit_workbooks(tmp_path):
    pair = {"question": "Q?", "image_path": "color/1.jpg", "category": "color", "prediction": "Yes"}
    pd.DataFrame([pair | {"index": 0, "answer": "Yes"}, pair | {"index": 1, "answer": "No"}]).to_excel(
        tmp_path / "mme.xlsx", index=False
    )
    assert score(tmp_path / "mme.xlsx").as_dict()["score"] == 50
    row = {
        "index": 0,
        "question": "Q?",
        "A": 1,
        "B": "None",
        "C": 3,
        "D": 4,
        "answer": "B",
        "category": "c",
        "prediction": "None",
    }
    pd.DataFrame([row]).to_excel(tmp_path / "seed.xlsx", index=False)
    assert score(tmp_path / "seed.xlsx", "SEEDBench_IMG").as_dict()["score"] == 100


def test_a_sweeps_predictions_hold_several_cells_and_benchmarks(sweep):
    assert json.loads(run(sweep, "--benchmark", "own", "--json"))["score"] == {"base": 0, "sft": 100}
    assert json.loads(run(sweep, "--benchmark", "own", "--cell", "base", "--json"))["unreadable"] == 100
    assert "own, sft: 100.00 on 12 questions" in run(sweep / "predictions.parquet", "--benchmark", "own")
    with pytest.raises(VsxError, match="own, own-blind"):
        score(sweep)
    with pytest.raises(VsxError, match="It has base, sft"):
        score(sweep, "own", cell="dna")


def test_a_sweeps_replies_can_be_read_again(sweep):
    saved = pd.read_parquet(sweep / "predictions.parquet")
    expected = {"base": pytest.approx(100 * (saved["answer"] == "B").mean()), "sft": 100}
    assert score(sweep, "own", reading="authors").as_dict()["score"] == expected
    assert expected["base"] != 0


def test_the_fewest_columns_of_ours_saved_by_a_spreadsheet(tmp_path):
    row = {"sensor": "X-ray", "task": "Count", "reply": "A", "predicted": "A"}
    rows = [row | {"id": n, "correct": verdict} for n, verdict in enumerate(["TRUE", "FALSE", "False", "0"])]
    assert score(table(tmp_path / "quiz.csv", rows)).as_dict()["sensors"]["xray"]["counting"] == 25
    with pytest.raises(VsxError, match=r"(?s)id 0 is repeated.*`correct` is 'maybe'"):
        score(table(tmp_path / "bad.csv", [*rows, rows[0], row | {"id": 9, "correct": "maybe"}]))


def test_bare_replies_are_scored_against_a_question_file(load, tmp_path):
    questions = question_file(tmp_path)
    replies = evaluate(load(questions), knowing("Two."))[["id", "reply"]].to_dict("records")
    figures = score(table(tmp_path / "replies.csv", replies[:9]), answers=questions).as_dict()
    assert (figures["score"], figures["questions"]) == (100, 9)
    assert "3 questions" in figures["notes"][0]
    with pytest.raises(VsxError, match="no questions with the ids stray"):
        score(table(tmp_path / "stray.csv", [{"id": "stray", "reply": "A"}]), answers=questions)


def test_replies_without_an_answer_and_ambiguous_answers_are_refused(tmp_path):
    replies = table(tmp_path / "replies.csv", [{"question_id": n, "prediction": "A"} for n in (1, 2)])
    one = [{"question_id": 1, "gt_answer": "A"}]
    with pytest.raises(VsxError, match="row 3"):
        score(replies, answers=table(tmp_path / "few.csv", one))
    with pytest.raises(VsxError, match="different answers, sensors or tasks for the id '1'"):
        score(replies, answers=table(tmp_path / "twice.csv", [*one, {"question_id": 1, "gt_answer": "B"}]))
    with pytest.raises(VsxError, match="do not tell its benchmark"):
        score(replies)


def test_a_spreadsheets_spellings_do_not_split_a_circular_group(tmp_path):
    row = {"question": "Q?", "A": "x", "B": "y", "answer": "A"}
    rows = [
        row | {"index": "7.0", "split": "dev", "prediction": "A"},
        row | {"index": "1000007.0", "split": "Dev.", "prediction": "B"},
    ]
    figures = score(table(tmp_path / "passes.csv", rows)).as_dict()
    assert (figures["score"], figures["all_passes"], figures["questions"]) == (0, 50, 1)
    with pytest.raises(VsxError, match="Every reply"):
        score(table(tmp_path / "emptied.csv", [one | {"prediction": ""} for one in rows]))


def test_a_folder_for_each_subject_is_one_cell_and_its_summaries_are_left_out(tmp_path):
    row = {"question_type": "multiple-choice", "answer": "B", "index2ans": {"A": "Cold", "B": "Warm"}}
    for subject, reply in (("Art", "(B)"), ("Math", "Cold")):
        (tmp_path / subject).mkdir()
        name = f"validation_{subject}_1"
        (tmp_path / subject / "output.json").write_text(json.dumps([row | {"id": name, "response": reply}]))
        (tmp_path / subject / "result.json").write_text(json.dumps({"acc": 1.0}))
    summary = {"validation_Art_1": "B", "validation_Math_1": "B"}
    (tmp_path / "total.json").write_text(json.dumps(summary))
    figures = score(tmp_path, "mmmu").as_dict()
    assert (figures["score"], figures["questions"]) == (50, 2)
    assert "total.json" in figures["notes"][0]
    (tmp_path / "total.json").write_text(json.dumps(summary | {"validation_Music_1": "B"}))
    with pytest.raises(VsxError, match="has no answers"):
        score(tmp_path, "mmmu")


def test_cut_off_replies_are_counted_apart_where_the_file_tells(load, tmp_path):
    row = {"question": "Q?", "A": "x", "B": "y", "answer": "B", "split": "dev"}
    replies = [("B. It is", "length"), ("<think>It is B", "length"), ("Hm", "stop"), ("Hm", "stop")]
    rows = [row | {"index": n, "prediction": text} for n, (text, _) in enumerate(replies)]
    unknown = score(table(tmp_path / "bare.csv", rows)).as_dict()
    assert (unknown["unreadable"], "cut_off" in unknown) == (75, False)
    rows = [one | {"finish_reason": ending} for one, (_, ending) in zip(rows, replies, strict=True)]
    assert "50.0% of replies unreadable, and 25.0% cut off" in run(table(tmp_path / "told.csv", rows))

    model = Scripted()
    model.generate = lambda prompts, _: [Completion("I can see two", cut_off=True)] * len(prompts)
    evaluate(load(question_file(tmp_path)), model).to_parquet(tmp_path / "predictions.parquet")
    for reading in (None, "strict"):
        figures = score(tmp_path / "predictions.parquet", reading=reading).as_dict()
        assert (figures["score"], figures["unreadable"], figures["cut_off"]) == (0, 0, 100)


def test_half_an_emoji_in_saved_replies_is_scored_and_shown(tmp_path):
    row = {"index": 1, "question": "Q?", "A": "x", "B": "y", "answer": "B", "split": "dev", "hint": ""}
    half = row | {"prediction": "B. \ud83d", "category": "c\ud83d", "cell": "m\ud83d"}
    (tmp_path / "replies.jsonl").write_text(json.dumps(half))
    assert "c\ufffd" in run(tmp_path / "replies.jsonl")


def test_an_open_answer_is_not_taken_from_the_thinking(tmp_path):
    row = {"question_type": "short-answer", "answer": "3"}
    replies = ["<think>It is 3.</think>8", "<think>It is 8.</think>3", "<think>It is 3"]
    rows = [row | {"id": f"validation_Math_{n}", "response": text} for n, text in enumerate(replies)]
    graded = score(table(tmp_path / "open.csv", rows)).cells[""]
    assert graded["correct"].tolist() == [False, True, False]
    assert graded["predicted"].isna().tolist() == [False, False, True]
