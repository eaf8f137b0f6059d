"""The tables that readers see, which the terminal, HTML, Markdown and LaTeX each print in their way."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from vsx_ray.evaluation.averages import GROUPS
from vsx_ray.report import paper
from vsx_ray.report.analysis import PICTURE, UNDECIDED, has_paper_tasks
from vsx_ray.report.controls import NOTABLE_BIAS
from vsx_ray.report.manifest import BenchmarkInfo
from vsx_ray.report.panel import ALL
from vsx_ray.report.results import Report
from vsx_ray.report.rows import BASE, SFT

TIED, SIGNIFICANT, PARTIAL = "†", "*", "‡"
SENSOR_ORDER = ["thermal", "depth", "xray"]
BOLD = "Bold: the best."
DIFFERENT = f"{SIGNIFICANT} Not zero, after a correction for multiple comparisons that the intervals lack."
COMPARISON_TITLES = {
    "objective": "Objectives at equal k and n",
    "objective_and_k": "Objectives at equal n but unequal k, which mixes the two effects",
    "k": "More negatives against fewer",
}
Line = Mapping[str, Any]


@dataclass(frozen=True, slots=True)
class Entry:
    text: str = "–"
    interval: tuple[str, str] | None = None
    mark: str = ""
    bold: bool = False


@dataclass
class Table:
    title: str
    # Keys and headings of the columns after the row's name.
    columns: dict[str, str]
    # By the heading of their block ("" for none), the lines: a name, and entries by column key.
    blocks: dict[str, list[tuple[str, dict[str, Entry]]]]
    notes: list[str] = field(default_factory=list)


def sensor_order(sensor: str) -> tuple[bool, int, str]:
    return sensor == ALL, [*SENSOR_ORDER, sensor].index(sensor), sensor


def overall(table: pd.DataFrame, benchmark: str | None) -> pd.DataFrame:
    return table[(table["benchmark"] == benchmark) & (table["sensor"] == ALL) & (table["task"] == ALL)]


def evaluated(report: Report) -> list[BenchmarkInfo]:
    """The benchmarks that have results, without their blind passes."""
    names = set(report.summary["benchmark"])
    return [one for one in report.manifest.benchmarks if one.name in names and not one.blind_of]


def marks(report: Report) -> str:
    by_base = len({row.first.base for row in report.rows}) > 1 and not all(row.is_base for row in report.rows)
    return f"{BOLD} {TIED} Cannot be told apart from the best." + " Both within one base model." * by_base


def publication_tables(report: Report) -> Iterator[Table]:
    for benchmark in evaluated(report):
        if has_paper_tasks(benchmark):
            yield task_table(report, benchmark)
        yield overview_table(report, benchmark)
        yield from comparison_tables(report, benchmark)


def task_table(report: Report, benchmark: BenchmarkInfo) -> Table:
    """The paper's layout: a block per sensor, a column per task and average."""
    lines = report.summary[report.summary["benchmark"] == benchmark.name]
    tasks = set(lines["task"])
    ours = [name for group, members in GROUPS.items() for name in (*members, group) if name in tasks]
    ours = ours if has_paper_tasks(benchmark) else []
    columns = {task: task.replace("_", " ").capitalize() for task in ours}
    columns |= {task: task for task in sorted(tasks - {*ours, ALL})} | {ALL: "All"}
    sensors = sorted(set(lines["sensor"]), key=sensor_order)
    table = Table(_title(report, benchmark, "accuracy by sensor and task"), columns, {})
    table.notes.append(f"Percent, with 95% intervals over images{_and_seeds(lines)}. {marks(report)}")

    is_published = benchmark.layout == "vs-tdx" and lines["questions"].max() == paper.QUESTIONS
    for sensor in sensors[:1] if len(sensors) == 2 else sensors:
        entries: dict[str, dict[str, Entry]] = {}
        for line in lines[lines["sensor"] == sensor].to_dict("records"):
            entries.setdefault(line["row"], {})[line["task"]] = _accuracy(line)
        block = table.blocks["all sensors" if sensor == ALL else sensor] = list(entries.items())
        for name, values in paper.FIGURES.get(sensor, {}).items() if is_published else ():
            block.append(
                (f"paper: {name}", dict(zip(paper.COLUMNS, map(Entry, map(str, values)), strict=True)))
            )
    if (lines["missing_tasks"] != "").any():
        table.notes.append(f"{PARTIAL} Averages only the tasks present, so it is not the paper's average.")
    if is_published:
        table.notes.append(f"Rows marked “paper” are from {paper.CREDIT}.")
    return table


def overview_table(report: Report, benchmark: BenchmarkInfo) -> Table:
    """A line per row: its accuracy, what it gained, and the controls."""
    name = benchmark.name
    blind = next((one.name for one in report.manifest.benchmarks if one.blind_of == name), None)
    lines = overall(report.summary, name)
    trained = lines["objective"] != BASE
    entries: dict[str, dict[str, Entry]] = {}
    for line, is_trained in zip(lines.to_dict("records"), trained, strict=True):
        row = entries[line["row"]] = {
            "accuracy": _accuracy(line),
            "unreadable": Entry(f"{line['unreadable']:.1f}"),
        }
        if is_trained and lines["seeds"].max() > 1:
            row["seeds"] = Entry(str(line["seeds"]))
            row["spread"] = Entry(f"{line['spread']:.1f}") if line["seeds"] > 1 else Entry()
        if verdict := report.rgb_verdicts.get(line["row"]):
            row["rgb"] = Entry(verdict)
    for key, kind, source in (
        (BASE, BASE, name),
        (SFT, SFT, name),
        ("blind", BASE, blind),
        (PICTURE, PICTURE, name),
    ):
        differences = overall(report.comparisons, source)
        # A row with several SFT rivals has a table of its own, since no one of them is the right one.
        for line in (
            differences[differences["kind"] == kind].drop_duplicates("row", keep=False).to_dict("records")
        ):
            entries.get(line["row"], {})[key] = _difference(line)
    if not has_paper_tasks(benchmark):
        _add_scores(report, name, entries)

    headings = {
        "score": "Official score", "score_change": "Score change", "accuracy": "Accuracy",
        BASE: "vs base", SFT: "vs SFT", "blind": "Gain when blind", PICTURE: "Gain from picture",
        "seeds": "Seeds", "spread": "Seed SD", "unreadable": "Unreadable %", "rgb": "RGB",
    }  # fmt: skip
    columns = {
        key: heading for key, heading in headings.items() if any(key in one for one in entries.values())
    }
    first = lines.iloc[0]
    same = lines["questions"].nunique() == 1
    size = f"{first['questions']:,} questions on {first['images']:,} images; " if same else ""
    notes = [
        f"{size}chance is {first['chance']:.1f}%. Percent and paired differences in points, with 95% "
        f"intervals over images{_and_seeds(lines)}. {marks(report)}" + f" {DIFFERENT}" * (BASE in columns)
    ]
    if trained.any() and "seeds" not in columns:
        notes.append("Each row has one seed, so the noise of training is not included.")
    if any(row.get("score", Entry()).mark for row in entries.values()):
        notes.append(
            f"{PARTIAL} Some subtasks have no questions, so this is not comparable with published scores."
        )
    if "blind" in columns:
        notes.append("Gain when blind: over base, both given a blank image. Gain from picture: the rest.")
    if "rgb" in columns:
        margin = report.manifest.report.rgb_margin
        notes.append(
            f"RGB: paired test on all RGB benchmarks of the sweep, with a margin of {margin:g} points."
        )
    return Table(_title(report, benchmark, "overall"), columns, {"": list(entries.items())}, notes)


def comparison_tables(report: Report, benchmark: BenchmarkInfo) -> Iterator[Table]:
    """Paired differences between trained rows, overall and by sensor."""
    every = report.comparisons
    totals = every[(every["benchmark"] == benchmark.name) & (every["task"] == ALL)]
    sensors = sorted(set(totals["sensor"]), key=sensor_order)
    columns = {ALL: "All"} | {sensor: sensor for sensor in (sensors[:-1] if len(sensors) > 2 else [])}
    several_rivals = totals[totals["kind"] == SFT].duplicated(["row", "sensor"]).any()
    blocks = {}
    for kind, title in (COMPARISON_TITLES | ({SFT: "Against SFT"} if several_rivals else {})).items():
        entries: dict[str, dict[str, Entry]] = {}
        for line in totals[totals["kind"] == kind].to_dict("records"):
            entries.setdefault(f"{line['row']} − {line['against']}", {})[line["sensor"]] = _difference(line)
        if entries:
            blocks[title] = list(entries.items())
    if blocks:
        note = (
            f"Paired differences in points, with 95% intervals over images{_and_seeds(totals)}. {DIFFERENT}"
        )
        yield Table(_title(report, benchmark, "one method against another"), columns, blocks, [note])


def controls_table(report: Report) -> Table:
    """For every benchmark and blind pass, what tells an accuracy from an artefact."""
    bias = {(line["row"], line["benchmark"]): line for line in report.bias.to_dict("records")}
    blocks: dict[str, list[tuple[str, dict[str, Entry]]]] = {}
    for benchmark in report.manifest.benchmarks:
        for line in overall(report.summary, benchmark.name).to_dict("records"):
            entries = {key: Entry(f"{line[key]:.1f}") for key in ("chance", "unreadable")}
            entries["accuracy"] = _accuracy(line | {"best": False, "tied": False})
            if label := bias.get((line["row"], benchmark.name)):
                entries["label"] = Entry(label["label"], mark="!" * label["biased"])
                entries |= {key: Entry(f"{label[key]:.1f}") for key in ("chosen", "right")}
            blocks.setdefault(benchmark.name, []).append((line["row"], entries))
    columns = {
        "accuracy": "Accuracy", "chance": "Chance", "unreadable": "Unreadable",
        "label": "Most over-chosen answer", "chosen": "Chosen", "right": "Right",
    }  # fmt: skip
    note = f"Percent. ! Letter bias: chosen at least {NOTABLE_BIAS} points more often than it is right."
    return Table(
        report.manifest.labelled("Chance, unreadable replies and letter bias"), columns, blocks, [note]
    )


def _add_scores(report: Report, benchmark: str, entries: dict[str, dict[str, Entry]]) -> None:
    scores = report.scores[(report.scores["benchmark"] == benchmark) & (report.scores["figure"] == "score")]
    figures = report.scores.loc[report.scores["benchmark"] == benchmark, "figure"]
    mark = PARTIAL * bool(
        figures.str.endswith("_partial").any()
    )  # as `headline` names a sum that lacks a part
    for row in report.rows:
        if len(ours := scores[scores["cell"].isin([cell.cell for cell in row.cells])]):
            entries[row.name]["score"] = Entry(f"{ours['score'].mean():.1f}", mark=mark)
            if ours["score_change"].notna().any():
                entries[row.name]["score_change"] = Entry(_signed(ours["score_change"].mean()))


def _title(report: Report, benchmark: BenchmarkInfo, subject: str) -> str:
    return report.manifest.labelled(f"{benchmark.name}: {subject}")


def _and_seeds(lines: pd.DataFrame) -> str:
    return " and seeds" if (lines["seeds"] > 1).any() else " only"


def _accuracy(line: Line) -> Entry:
    mark = TIED * bool(line["tied"]) + PARTIAL * bool(line["missing_tasks"])
    interval = f"{line['ci_low']:.1f}", f"{line['ci_high']:.1f}"
    return Entry(f"{line['accuracy']:.1f}", interval, mark, bool(line["best"]))


def _difference(line: Line) -> Entry:
    mark = SIGNIFICANT * (line["finding"] != UNDECIDED)
    return Entry(_signed(line["difference"]), (_signed(line["ci_low"]), _signed(line["ci_high"])), mark)


def _signed(value: float) -> str:
    return f"{value:+z.1f}".replace("-", "−")
