"""The files and the terminal output that a reader gets."""

import csv
import io
import shutil
import subprocess
from dataclasses import replace

import pandas as pd
import pytest
from markdown_it import MarkdownIt
from PIL import Image
from rich.console import Console

from tests.report.simulate import (
    AWKWARD,
    cell,
    four_cells,
    manifest_of,
    path,
    questions,
    search_of,
    write_sweep,
)
from vsx_ray import progress
from vsx_ray.cli import main
from vsx_ray.report import plots, thumbnails
from vsx_ray.report.answers import answer_data
from vsx_ray.report.build import build_report
from vsx_ray.report.finding import finding
from vsx_ray.report.formats import latex_text, to_latex
from vsx_ray.report.manifest import ReportSettings
from vsx_ray.report.results import load_report
from vsx_ray.report.spreadsheets import write_cells
from vsx_ray.report.table import Table
from vsx_ray.report.terminal import show
from vsx_ray.storage import Location


def printed(report, width, full=True):
    console = Console(width=width, file=io.StringIO())
    show(report, console, full=full)
    return console.file.getvalue()


def test_the_csv_files_have_their_columns_and_the_predictions_accuracies(report):
    cells, results = (
        pd.read_csv(path(report, name), dtype={"k": str}) for name in ("cells.csv", "results.csv")
    )
    assert list(cells)[:9] == [
        "cell", "status", "objective", "k", "n", "seed", "accuracy", "adapter", "mlflow_run_id",
    ]  # fmt: skip
    assert list(results)[:12] == [
        "cell", "objective", "k", "n", "seed", "benchmark", "sensor", "task",
        "accuracy", "questions", "ci_low", "ci_high",
    ]  # fmt: skip
    assert cells["k"].fillna("").tolist() == ["", "", "1", "3", "3", "1"]
    keys = ["cell", "benchmark", "sensor", "task"]
    counted = 100 * pd.read_parquet(path(report, "predictions.parquet")).groupby(keys)["correct"].mean()
    assert results.set_index(keys)["accuracy"][counted.index].tolist() == pytest.approx(counted.tolist())


def test_cells_and_trials_are_written_from_the_manifest_alone(tmp_path):
    cells = [cell(), cell("sft", n=8, seed=0), cell("dna", 3, 8, 0, devices=["cpu"], versions={"torch": "1"})]
    write_cells(Location.of(tmp_path), manifest_of(cells, **search_of(cells, 3)))
    trials, written = (pd.read_csv(tmp_path / name) for name in ("trials.csv", "cells.csv"))
    assert list(trials)[:9] == [
        "trial", "objective", "train.lr", "train.lora_rank", "train.dna.alpha",
        "steps", "validation", "stopped_early", "chosen",
    ]  # fmt: skip
    assert trials.loc[trials["chosen"], "validation"].tolist() == pytest.approx([59, 62])
    assert trials["train.dna.alpha"].isna().tolist() == [True] * 3 + [False] * 3
    assert written.loc[2, ["train.lr", "devices", "versions"]].tolist() == [1e-4, "cpu", "torch 1"]


def test_a_search_is_explained_and_plotted(searched):
    report = searched
    assert "| sft n=8 | 6.31e-05 | 8 | – | 59.0 | 6 | 3 | 48 |" in path(report, "table.md").read_text()
    for text in (printed(report, 400), path(report, "report.html").read_text()):
        assert "highest accuracy on the validation set" in text
        assert "optimistic" not in text
    drawn = {file.stem: file.read_text() for file in path(report, "plots").glob("*.svg")}
    assert ">0.0001<" in drawn["search-train.lr"]
    searched = {f"search-{key}" for key in report.manifest.search.space}
    assert drawn.keys() >= {*searched, "validation-accuracy", "validation-loss", "log-probs"}
    assert ("sft n=8" in drawn["search-train.lr"], "sft n=8" in drawn["search-train.dna.alpha"]) == (
        True,
        False,
    )


def test_vsx_report_shows_its_progress(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(progress, "_QUIET_SECONDS", 0)
    with pytest.raises(SystemExit, match="0"):
        main(["report", write_sweep(tmp_path, [cell()], questions(1, ["depth"])).uri])
    assert "Building the report: 1/4 parts" in capsys.readouterr().err


def test_everything_says_synthetic(report):
    assert pd.read_csv(path(report, "results.csv"))["synthetic"].all()
    titles = [line for line in path(report, "table.md").read_text().splitlines() if line.startswith("#")]
    titles += [line for line in path(report, "table.tex").read_text().splitlines() if "caption" in line]
    drawings = {file.stem: file.read_text() for file in path(report, "plots").glob("*.svg")}
    assert set(drawings) == {
        "objectives",
        "accuracy-by-k",
        "accuracy-by-n",
        "log-probs",
        "rgb-trade-off",
        "time",
    }
    assert all("synthetic" in text for text in [*titles, *drawings.values()])
    assert all(path(report, f"plots/{name}.pdf").read_bytes().startswith(b"%PDF") for name in drawings)


@pytest.mark.parametrize("width", [80, 120])
def test_the_terminal_cuts_no_number(report, width):
    text = printed(report, width)
    assert max(map(len, text.splitlines())) <= width
    for line in report.summary.query(
        "benchmark == 'test' and sensor == 'all' and task == 'all'"
    ).itertuples():
        assert f"{line.ci_low:.1f}…{line.ci_high:.1f}" in text
    assert "inconclusive" in text
    assert "1 of 6 cells failed: dpo k=1 n=8 seed=0" in text


def test_the_terminal_ends_with_the_finding_and_one_table_without_marks(report):
    text = printed(report, 80, full=False)
    before, _, table = text.partition("Highest accuracy first")
    assert " ".join(before.split()).endswith(" ".join(finding(report)))
    assert len(table.strip().splitlines()) == 3 + 5 + 1  # title and headings, rows, and a note
    assert not set("▲†*‡§") & set(text)


def test_users_text_stays_text_in_csv_markdown_and_the_terminal(awkward):
    fields = {
        field
        for file in path(awkward, "").glob("*.csv")
        for row in csv.reader(io.StringIO(file.read_text()))
        for field in row
        if AWKWARD in field
    }
    assert fields == {"'" + AWKWARD, "'@" + AWKWARD, "'-" + AWKWARD, "[" + AWKWARD}
    tokens = MarkdownIt().enable("table").parse(path(awkward, "table.md").read_text())
    texts = {child.content for token in tokens for child in token.children or () if "1+1" in child.content}
    assert {AWKWARD, "@" + AWKWARD, "[" + AWKWARD} <= texts
    assert all(AWKWARD in text for text in texts)
    assert "[red]" in printed(awkward, 200)


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex with booktabs")
def test_the_latex_compiles(report, awkward, tmp_path):
    tables = "".join(path(one, "table.tex").read_text() for one in (report, awkward))
    tables += to_latex([Table("Tall", {"a": "A"}, {"": [(f"*{row}", {}) for row in range(150)]})])
    tables += latex_text(" ".join(map(chr, [*range(0x500), 0x70ED, 0x1F525])))
    preamble = r"\documentclass{article}\usepackage{booktabs,graphicx}\begin{document}\raggedright"
    (tmp_path / "paper.tex").write_text(f"{preamble}\n{tables}\\end{{document}}")
    command = ["pdflatex", "-no-shell-escape", "-halt-on-error", "-interaction=nonstopmode", "paper.tex"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout
    assert "Float too large" not in done.stdout
    assert "Overfull" not in done.stdout


def test_plots_are_drawn_again_only_when_their_data_change(tmp_path, monkeypatch):
    folder = write_sweep(tmp_path, four_cells()[:2], questions(3, ["depth"]))
    before = path(build_report(folder), "report.html").read_bytes()
    with monkeypatch.context() as patch:
        patch.setattr(plots, "draw", None)
        assert path(build_report(folder), "report.html").read_bytes() == before
    report = build_report(write_sweep(tmp_path, four_cells()[:1], questions(3, ["depth"])))
    assert {file.stem for file in path(report, "plots").glob("*.pdf")} == {"objectives", "time"}


def test_thumbnails_are_made_once_and_never_of_a_picture_that_changed(tmp_path, monkeypatch):
    report = load_report(write_sweep(tmp_path, [cell()], questions(4, ["depth"])))
    keys = report.predictions["image"].unique().tolist()
    (tmp_path / "0.png").unlink()
    Image.new("RGB", (8, 8)).save(tmp_path / "1.png")
    data = answer_data(report)
    assert (data.index["lost"], list(data.pictures)) == (keys[:2], keys[2:])
    (tmp_path / "2.png").unlink()
    rendered, render = [], thumbnails.render
    monkeypatch.setattr(thumbnails, "render", lambda picture: rendered.append(picture.key) or render(picture))
    assert answer_data(report) == data
    assert set(rendered) == set(keys[:2])

    comparison = replace(report, folder=Location.of(tmp_path / "comparison"))
    comparison.manifest.compared = [report.folder.uri]
    assert answer_data(comparison).pictures == data.pictures

    report.manifest.report = ReportSettings(pictures=False)
    assert not answer_data(report).pictures
    assert not path(report, "thumbnails").exists()


def test_a_sweep_with_no_results_yet_has_a_report(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(plots, "draw", None)
    folder = write_sweep(tmp_path, [cell(status="pending"), cell("sft", n=8, seed=0, status="pending")])
    (folder / "steps.parquet").delete()
    with pytest.raises(SystemExit, match="0"):
        main(["report", folder.uri])
    assert "2 of 2 cells pending" in capsys.readouterr().out
    assert pd.read_csv((folder / "results.csv").uri).empty


@pytest.mark.parametrize("file", ["sweep.json", "predictions.parquet"])
def test_a_damaged_file_is_named(tmp_path, capsys, file):
    folder = write_sweep(tmp_path, [cell()], questions(1))
    (folder / file).write((folder / file).read()[:50])
    with pytest.raises(SystemExit, match="2"):
        main(["report", folder.uri])
    assert file in capsys.readouterr().err
