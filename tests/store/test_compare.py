"""`vsx compare`, on the records of sweeps that were planned as any other."""

import shutil
from pathlib import Path

import pytest

from tests.project import Echo, edit, evaluate, finish, plan
from vsx_ray.cli import main
from vsx_ray.config.load import load_sweep
from vsx_ray.errors import VsxError
from vsx_ray.experiment.record import Record
from vsx_ray.report import compare as comparing
from vsx_ray.report.report import overall
from vsx_ray.report.results import load_report
from vsx_ray.storage import Location


def sweep(name, *overrides, base="A", trained="B"):
    planned = plan(f"name={name}", *overrides)
    record = Record(planned)
    for one in planned.cells:
        if one.training:
            finish(one.training, one.training.id.encode())
        evaluate(one, Echo(trained if one.training else base))
        record.update(one)
    record.write()
    return planned.folder


@pytest.fixture
def compare(monkeypatch):
    """Without drawing anything."""
    monkeypatch.setattr(comparing, "build_report", load_report)
    return lambda *folders: comparing.compare(folders, Location.of("both"))


def pairs(report, benchmark="b"):
    lines = overall(report.comparisons, benchmark)
    return {frozenset(pair) for pair in zip(lines["row"], lines["against"], strict=True)}


def test_the_command_pairs_equal_questions_under_any_name_and_keeps_each_figure(capsys):
    shutil.copytree("data", "moved")
    first = sweep("first", "eval.blind=true")
    second = sweep("second", "train.lr=0.1", "eval.benchmarks={other: moved/test.jsonl}", trained="C")
    stored = {file: file.read_bytes() for file in Path("out").rglob("*") if file.is_file()}
    with pytest.raises(SystemExit, match="0"):
        main(["compare", first.uri, second.uri, "-o", "both"])
    assert stored == {file: file.read_bytes() for file in Path("out").rglob("*") if file.is_file()}
    assert "report.html" in capsys.readouterr().out and Path("both/report.html").exists()

    report, one, two = load_report(Location.of("both")), "first: dna k=3 n=all", "second: dna k=3 n=all"
    assert [row.name for row in report.rows] == ["base", one, two]
    assert [benchmark.name for benchmark in report.manifest.benchmarks] == ["b", "b-blind"]
    assert pairs(report) == {frozenset(pair) for pair in [(one, "base"), (two, "base"), (one, two)]}
    alone = [*overall(load_report(first).summary, "b")["accuracy"]]
    alone.append(overall(load_report(second).summary, "other")["accuracy"].iloc[1])
    assert overall(report.summary, "b")["accuracy"].tolist() == alone
    with pytest.raises(VsxError, match="compares sweeps"):
        load_sweep("both/sweep.json")


@pytest.mark.parametrize(
    "change", ["negatives", "answer", "sensors.thermal.display.invert=true", "eval.protocol=text"]
)
def test_other_questions_under_one_name_and_path_stay_apart(change, compare):
    first = sweep("first")
    if "=" not in change:
        other = {"negatives": ["X", "Y", "Z"], "answer": "Five"}[change]
        edit("data/test.jsonl", lambda rows: [rows[0] | {change: other}, *rows[1:]])
    report = compare(first, sweep("second", *[change] * ("=" in change)))
    assert [benchmark.name for benchmark in report.manifest.benchmarks] == ["b (first)", "b (second)"]
    for name in ("first", "second"):
        assert pairs(report, f"b ({name})") == {frozenset([f"{name}: dna k=3 n=all", f"{name}: base"])}
    assert any("b (first) is not paired with second" in note for note in report.notes)


def test_sweeps_of_one_name_stay_apart_and_a_base_that_answered_otherwise_is_noted(compare):
    report = compare(sweep("s"), sweep("s", "output=gpu", "train.seed=1", base="D"))
    assert [row.name for row in report.rows] == ["base", "out/s: dna k=3 n=all", "gpu/s: dna k=3 n=all"]
    assert frozenset(row.name for row in report.rows[1:]) in pairs(report)
    assert set(report.predictions.query("cell == 'base'")["predicted"]) == {"A"}
    assert any("answered 6 of the 6 questions of b otherwise" in note for note in report.notes)


def test_other_models_keep_their_bases(compare):
    report = compare(sweep("first"), sweep("second", "model.quantization=none"))
    bases = {cell.cell: cell.base for cell in report.manifest.cells}
    assert set(bases.values()) == {"first: base", "second: base"}
    assert all(cell.partition(":")[0] == base.partition(":")[0] for cell, base in bases.items())
    assert frozenset(["first: dna k=3 n=all", "second: dna k=3 n=all"]) in pairs(report)


def kinds(report):
    lines = overall(report.comparisons, "b").query("kind != 'base'")
    return {(line.row, line.against): line.setting or line.kind for line in lines.itertuples()}


def test_two_rows_are_said_to_differ_in_one_key_only_if_they_do(compare):
    first, pair = sweep("first"), ("second: dna k=3 n=all", "first: dna k=3 n=all")
    second = sweep("second", "train.lr=0.1")
    assert kinds(compare(first, second)) == {pair: "train.lr"}
    for rate, kind in (([], "model.quantization"), (["train.lr=0.1"], "sweep")):
        assert kinds(compare(first, sweep("second", "model.quantization=none", *rate)))[pair] == kind
    edit("data/train.jsonl", lambda rows: [rows[0] | {"answer": "Five"}, *rows[1:]])
    assert kinds(compare(first, sweep("second", "train.lr=0.1"))) == {pair: "train.data, train.lr"}


def test_a_setting_that_one_record_lacks_counts_at_its_default(compare):
    first, pair = sweep("first"), ("second: dna k=3 n=all", "first: dna k=3 n=all")
    record = (first / "sweep.json").read_record()
    for cell in record["cells"]:
        for key in ("lora_tokens", "lora_dropout", "format", "keep", "sft_weight", "validation"):
            cell["params"].pop(f"train.{key}", None)
    (first / "sweep.json").write_record(record)
    assert kinds(compare(first, sweep("second", "train.lr=0.1"))) == {pair: "train.lr"}
    second = sweep("second", "train.lr=0.1", "train.lora_tokens=after_image")
    assert kinds(compare(first, second)) == {pair: "train.lr, train.lora_tokens"}


def test_a_key_that_only_one_sweep_sets_in_a_block_is_a_difference(compare):
    report = compare(sweep("first"), sweep("second", "model.processor.max_pixels=3136"))
    assert set(kinds(report).values()) == {"model.processor.max_pixels"}


def test_the_sweeps_report_settings_hold_in_their_comparison(compare):
    first = sweep("first", "report={rgb_margin: 5, names: {dna k=3 n=all: Ours, base: Untrained}}")
    report = compare(first, sweep("second", "report={rgb_margin: 4, pictures: false, names: {dna: DNA}}"))
    assert [row.name for row in report.rows] == ["Untrained", "first: Ours", "second: DNA k=3 n=all"]
    assert (report.manifest.report.rgb_margin, report.manifest.report.pictures) == (4, False)
    assert any("The smallest, 4, is used" in note for note in report.notes)


def test_only_an_earlier_comparison_is_overwritten(compare):
    first, second = sweep("first"), sweep("second")
    for used in (first, sweep("third"), Location.of("data"), Location.of("s.yaml"), Location.of("out")):
        with pytest.raises(VsxError, match="Name a new folder"):
            comparing.compare([first, second], used)
    compare(first, second)
    compare(second, first)
    for folders, message in [
        ([first], "two or more"),
        ([first, first], "each once"),
        ([first, first.parent], "no sweep"),
    ]:
        with pytest.raises(VsxError, match=message):
            compare(*folders)
