"""The tables that readers see, which the terminal, HTML, Markdown and LaTeX each print in their way."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from vsx_ray.evaluation.averages import GROUPS
from vsx_ray.report import paper
from vsx_ray.report.analysis import PICTURE, UNDECIDED, flag, has_paper_tasks
from vsx_ray.report.controls import NOTABLE_BIAS
from vsx_ray.report.manifest import BenchmarkInfo
from vsx_ray.report.notes import tuned_keys
from vsx_ray.report.panel import ALL
from vsx_ray.report.report import WITHOUT, Report, overall
from vsx_ray.report.rows import BASE, SFT

TIED, SIGNIFICANT, PARTIAL, UNREADABLE = "†", "*", "‡", "§"
SENSOR_ORDER = ["thermal", "depth", "xray"]
BOLD = "Bold: the best."
DIFFERENT = f"{SIGNIFICANT} Not zero, after a correction for multiple comparisons that the intervals lack."
COMPARISON_TITLES = {
    "objective": "Objectives at equal k and n",
    "objective_and_k": "Objectives at equal n but unequal k, which mixes the two effects",
    "k": "More negatives against fewer",
}
OVERVIEW_HEADINGS = {
    "score": "Official score", "score_without": "Score without near-copies", "score_change": "Score change",
    "accuracy": "Accuracy", "without": "Without near-copies", BASE: "vs base",
    "base_without": "vs base without near-copies", SFT: "vs SFT", "blind": "Gain when blind",
    PICTURE: "Gain from picture", "seeds": "Seeds", "spread": "Seed SD", "unreadable": "Unreadable %",
    "cut_off": "Cut off %", "rgb": "RGB",
}  # fmt: skip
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

    def has_mark(self, mark: str) -> bool:
        return any(
            mark in one.mark for block in self.blocks.values() for _, row in block for one in row.values()
        )


def sensor_order(sensor: str) -> tuple[bool, int, str]:
    return sensor == ALL, [*SENSOR_ORDER, sensor].index(sensor), sensor


def evaluated(report: Report) -> list[BenchmarkInfo]:
    """The benchmarks that have results, without their blind passes."""
    return [
        one
        for one in report.manifest.benchmarks
        if not one.blind_of and len(report.lines(report.summary, one))
    ]


def marks(report: Report) -> str:
    by_base = len({row.first.base for row in report.rows}) > 1 and not all(row.is_base for row in report.rows)
    best = f"{BOLD} {TIED} Cannot be told apart from the best." + " Both within one base model." * by_base
    return best + " The best setting was picked on these questions, so its figure is optimistic." * bool(
        tuned_keys(report)
    )


def publication_tables(report: Report) -> Iterator[Table]:
    for benchmark in evaluated(report):
        if has_paper_tasks(benchmark):
            yield task_table(report, benchmark)
        yield overview_table(report, benchmark)
        yield from comparison_tables(report, benchmark)


def task_table(report: Report, benchmark: BenchmarkInfo) -> Table:
    """The paper's layout: a block per sensor, a column per task and average."""
    lines = report.lines(report.summary, benchmark)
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
    lines = overall(report.lines(report.summary, benchmark), name)
    entries: dict[str, dict[str, Entry]] = {}
    for line in lines.to_dict("records"):
        row = entries[line["row"]] = {
            "accuracy": _accuracy(line),
            "unreadable": Entry(f"{line['unreadable']:.1f}"),
        }
        if lines["cut_off"].any():
            row["cut_off"] = Entry(f"{line['cut_off']:.1f}")
        if pd.notna(line[f"accuracy{WITHOUT}"]):
            row["without"] = _accuracy(_without_near_training(line))
        if line["objective"] != BASE and lines["seeds"].max() > 1:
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
        ours = differences[(differences["kind"] == kind) & differences["row"].isin(entries)]
        # A row with several SFT rivals has a table of its own, since no one of them is the right one.
        for line in ours.drop_duplicates("row", keep=False).to_dict("records"):
            entries[line["row"]][key] = _difference(line)
            if key == BASE and pd.notna(line[f"difference{WITHOUT}"]):
                entries[line["row"]]["base_without"] = _difference(_without_near_training(line))
    if not has_paper_tasks(benchmark):
        _add_scores(report, name, entries)

    used = {key for row in entries.values() for key in row}
    columns = {key: heading for key, heading in OVERVIEW_HEADINGS.items() if key in used}
    table = Table(_title(report, benchmark, "overall"), columns, {"": list(entries.items())})
    table.notes = [*_overview_notes(report, benchmark, lines, table), *_unreadable_note(table)]
    return table


def _overview_notes(
    report: Report, benchmark: BenchmarkInfo, lines: pd.DataFrame, table: Table
) -> Iterator[str]:
    first, columns = lines.iloc[0], table.columns
    grouped = f" in {first['groups']:,} groups of look-alikes" * bool(first["groups"] < first["images"])
    same = lines["questions"].nunique() == 1
    size = f"{first['questions']:,} questions on {first['images']:,} images{grouped}; " * same
    yield (
        f"{size}chance is {first['chance']:.1f}%. Percent and paired differences in points, with 95% "
        f"intervals over images{_and_seeds(lines)}. {marks(report)}" + f" {DIFFERENT}" * (BASE in columns)
    )
    if (lines["objective"] != BASE).any() and "seeds" not in columns:
        yield "Each row has one seed, so the noise of training is not included."
    if table.has_mark(PARTIAL):
        yield f"{PARTIAL} Some subtasks have no questions, so this is not comparable with published scores."
    if "without" in columns:
        left = f"; {first[f'questions{WITHOUT}']:,.0f} remain" * (
            lines[f"questions{WITHOUT}"].nunique(dropna=False) == 1
        )
        yield f"Without near-copies: leaves out the questions whose picture has a near-copy in the training data{left}."
    elif (report.predictions["benchmark"][flag(report.predictions, "near_training")] == benchmark.name).any():
        yield "Every picture here has a near-copy in the training data, so no score can be given without them."
    if "blind" in columns:
        yield "Gain when blind: over base, both given a blank image. Gain from picture: the rest."
    if "rgb" in columns:
        margin = report.manifest.report.rgb_margin
        yield f"RGB: paired test on all RGB benchmarks of the sweep, with a margin of {margin:g} points."


def _unreadable_note(table: Table) -> Iterator[str]:
    if table.has_mark(UNREADABLE):
        yield f"{UNREADABLE} Mostly from questions where one of the two gave an unreadable or cut-off reply."


def comparison_tables(report: Report, benchmark: BenchmarkInfo) -> Iterator[Table]:
    """Paired differences between trained rows, overall and by sensor."""
    every = report.lines(report.comparisons, benchmark)
    totals = every[every["task"] == ALL]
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
        table = Table(_title(report, benchmark, "one method against another"), columns, blocks, [note])
        table.notes += _unreadable_note(table)
        yield table


def controls_table(report: Report) -> Table:
    """For every benchmark and blind pass, what tells an accuracy from an artefact."""
    bias = {(line["row"], line["benchmark"]): line for line in report.bias.to_dict("records")}
    blocks: dict[str, list[tuple[str, dict[str, Entry]]]] = {}
    for benchmark in report.manifest.benchmarks:
        for line in overall(report.lines(report.summary, benchmark), benchmark.name).to_dict("records"):
            entries = {key: Entry(f"{line[key]:.1f}") for key in ("chance", "unreadable", "cut_off")}
            entries["accuracy"] = _accuracy(line | {"best": False, "tied": False})
            if label := bias.get((line["row"], benchmark.name)):
                entries["label"] = Entry(label["label"], mark="!" * label["biased"])
                entries |= {key: Entry(f"{label[key]:.1f}") for key in ("chosen", "right")}
            blocks.setdefault(report.label(benchmark), []).append((line["row"], entries))
    columns = {
        "accuracy": "Accuracy", "chance": "Chance", "unreadable": "Unreadable", "cut_off": "Cut off",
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
    for row in (row for row in report.rows if row.name in entries):
        if len(ours := scores[scores["cell"].isin([cell.cell for cell in row.cells])]):
            entries[row.name]["score"] = Entry(f"{ours['score'].mean():.1f}", mark=mark)
            if ours[f"score{WITHOUT}"].notna().any():
                entries[row.name]["score_without"] = Entry(f"{ours[f'score{WITHOUT}'].mean():.1f}")
            if ours["score_change"].notna().any():
                entries[row.name]["score_change"] = Entry(_signed(ours["score_change"].mean()))


def _title(report: Report, benchmark: BenchmarkInfo, subject: str) -> str:
    return report.manifest.labelled(f"{report.label(benchmark)}: {subject}")


def _and_seeds(lines: pd.DataFrame) -> str:
    return " and seeds" if (lines["seeds"] > 1).any() else " only"


def _without_near_training(line: Line) -> Line:
    unmarked = dict.fromkeys(["best", "tied", "mostly_unreadable"], False)
    return {
        **line,
        **unmarked,
        **{key.removesuffix(WITHOUT): one for key, one in line.items() if WITHOUT in key},
    }


def _accuracy(line: Line) -> Entry:
    mark = TIED * bool(line["tied"]) + PARTIAL * bool(line["missing_tasks"])
    interval = f"{line['ci_low']:.1f}", f"{line['ci_high']:.1f}"
    return Entry(f"{line['accuracy']:.1f}", interval, mark, bool(line["best"]))


def _difference(line: Line) -> Entry:
    mark = SIGNIFICANT * (line["finding"] != UNDECIDED) + UNREADABLE * bool(line["mostly_unreadable"])
    return Entry(_signed(line["difference"]), (_signed(line["ci_low"]), _signed(line["ci_high"])), mark)


def _signed(value: float) -> str:
    return f"{value:+z.1f}".replace("-", "−")
