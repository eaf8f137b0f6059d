"""The files and the terminal output that a reader gets."""

import csv
import io
import shutil
import subprocess
from pathlib import Path

import pandas as pd
import pytest
from markdown_it import MarkdownIt
from PIL import Image
from rich.console import Console

from tests.browser import page  # noqa: F401
from tests.report.simulate import cell, four_cells, manifest_of, questions, search_of, write_sweep
from vsx_ray import progress
from vsx_ray.cli import main
from vsx_ray.report import plots
from vsx_ray.report.build import build_report
from vsx_ray.report.formats import latex_text, to_latex
from vsx_ray.report.gallery import gallery
from vsx_ray.report.manifest import Manifest
from vsx_ray.report.results import load_report
from vsx_ray.report.spreadsheets import write_cells
from vsx_ray.report.tables import Table
from vsx_ray.report.terminal import show
from vsx_ray.storage import Location

AWKWARD = "=1+1 <b id='x'>|*a*_b_ [c](d) $e^{2}$ \\f 50% & #1 ~ é [red]"


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    cells = [*four_cells(), cell("dna", 3, 16, 0), cell("dpo", 1, 8, 0, status="failed", error="No memory")]
    return build_report(write_sweep(tmp_path_factory.mktemp("runs"), cells, synthetic=True))


@pytest.fixture(scope="module")
def awkward(tmp_path_factory):
    asked = questions(3, [AWKWARD, "depth"], ["counting", "@" + AWKWARD]).assign(question=AWKWARD)
    cells = [cell(), cell("dna", 3, 8, 0, cell="[" + AWKWARD, swept={"train.data": "-" + AWKWARD})]
    settings = {"mlflow": {"uri": "http://me:secret@127.0.0.1:9"}}
    folder = write_sweep(tmp_path_factory.mktemp("runs"), cells, asked, blind=False, settings=settings)
    Manifest.read(folder).model_copy(update={"name": AWKWARD}).write(folder)
    return build_report(folder)


def path(report, name):
    return Path(report.folder.uri, name)


def printed(report, width):
    console = Console(width=width, file=io.StringIO())
    show(report, console)
    return console.file.getvalue()


def test_the_csv_files_have_their_columns_and_the_predictions_accuracies(report):
    cells, results = (
        pd.read_csv(path(report, name), dtype={"k": str}) for name in ("cells.csv", "results.csv")
    )
    assert list(cells)[:9] == [
        "cell", "status", "objective", "k", "n", "seed", "adapter", "mlflow_run_id", "train_seconds",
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


def test_a_search_is_explained_and_plotted(tmp_path):
    cells = [cell(), *(cell(*method, 8, seed) for method in (("sft", None), ("dna", 3)) for seed in (0, 1))]
    report = build_report(
        write_sweep(tmp_path, cells, questions(3, ["depth"]), blind=False, **search_of(cells))
    )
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


def test_a_browser_finds_the_cells_figures_and_pictures_offline(report, page):  # noqa: F811
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    page.goto(path(report, "report.html").as_uri())
    best = report.summary.query("benchmark == 'test' and sensor == 'all' and task == 'all' and best").iloc[0]
    row = page.locator("table").first.locator("tr", has_text=best["row"])
    assert row.locator("b").inner_text() == f"{best['accuracy']:.1f}"
    assert page.get_by_text("No memory").is_visible()
    assert page.locator("img.plot").count() == 6
    assert page.locator(".card img").count() == 4 * 6
    assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
    assert [url for url in requests if not url.startswith("data:")] == [page.url]


def test_users_text_stays_text_in_the_page(awkward, page):  # noqa: F811
    page.goto(path(awkward, "report.html").as_uri())
    assert page.locator("h1").inner_text() == AWKWARD
    assert page.locator(".card b", has_text=AWKWARD).count() > 0
    assert page.locator("#x").count() == 0
    assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
    assert "secret" not in page.content()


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


def test_the_gallery_counts_changes_and_never_shows_a_picture_that_changed(tmp_path):
    report = load_report(write_sweep(tmp_path, four_cells()[:2]))
    right = report.predictions.query("benchmark == 'test'").pivot(
        index="id", columns="cell", values="correct"
    )
    for file in tmp_path.glob("*.png"):
        if int(file.stem) % 2:
            file.unlink()
        else:
            Image.new("RGB", (8, 8)).save(file)
    (changes,) = gallery(report)
    count, examples = changes.kinds["Fixed"]
    assert count == (right[changes.cell] & ~right["base"]).sum()
    assert all(example["after"] == example["answer_text"] != example["before"] for example in examples)
    assert not any(example["picture"] for _, shown in changes.kinds.values() for example in shown)


def test_plots_are_drawn_again_only_when_their_data_change(tmp_path, monkeypatch):
    folder = write_sweep(tmp_path, four_cells()[:2], questions(3, ["depth"]))
    before = path(build_report(folder), "report.html").read_bytes()
    with monkeypatch.context() as patch:
        patch.setattr(plots, "draw", None)
        assert path(build_report(folder), "report.html").read_bytes() == before
    report = build_report(write_sweep(tmp_path, four_cells()[:1], questions(3, ["depth"])))
    assert {file.stem for file in path(report, "plots").glob("*.pdf")} == {"objectives", "time"}


def test_a_sweep_with_no_results_yet_has_a_report(tmp_path, capsys):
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
