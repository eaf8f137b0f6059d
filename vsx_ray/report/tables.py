"""The tables of accuracies, differences and controls."""

from collections.abc import Iterator

import pandas as pd

from vsx_ray.evaluation.averages import GROUPS
from vsx_ray.report import paper
from vsx_ray.report.analysis import PICTURE, flag, has_paper_tasks
from vsx_ray.report.controls import NOTABLE_BIAS
from vsx_ray.report.manifest import BenchmarkInfo
from vsx_ray.report.notes import tuned_keys
from vsx_ray.report.pairs import SETTING, SWEEP
from vsx_ray.report.panel import ALL
from vsx_ray.report.report import WITHOUT, Report, overall
from vsx_ray.report.rgb import VERDICTS
from vsx_ray.report.rows import ADAPTER, BASE, SFT, cell_names
from vsx_ray.report.table import (
    PARTIAL,
    SAME,
    SIGNIFICANT,
    TIED,
    Entry,
    Line,
    Table,
    accuracy_entry,
    difference_entry,
    difference_notes,
    signed,
)

SENSOR_ORDER = ["thermal", "depth", "xray"]
BOLD = "Bold: the best."
DIFFERENT = f"{SIGNIFICANT} Not zero, after a correction for multiple comparisons that the intervals lack."
COMPARISON_TITLES = {
    "objective": "Objectives at equal k and n",
    "objective_and_k": "Objectives at equal n but unequal k, which mixes the two effects",
    "k": "More negatives against fewer",
    ADAPTER: "Against adapters that were trained elsewhere",
    SFT: "Against SFT",
    SWEEP: "One sweep against another",
    SETTING: "Rows that differ only in ",
}
OVERVIEW_HEADINGS = {
    "score": "Official score", "score_without": "Score without near-copies", "score_change": "Score change",
    "accuracy": "Accuracy", "without": "Without near-copies", BASE: "vs base",
    "base_without": "vs base without near-copies", SFT: "vs SFT", "blind": "Gain when blind",
    PICTURE: "Gain from picture", "seeds": "Seeds", "spread": "Seed SD", "unreadable": "Unreadable %",
    "cut_off": "Cut off %", "rgb": "RGB",
}  # fmt: skip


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
    by_base = len({row.first.base for row in report.rows}) > 1 and (report.summary["objective"] != BASE).any()
    best = f"{BOLD} {TIED} Cannot be told apart from the best." + " Both within one base model." * bool(
        by_base
    )
    return best + " The best setting was picked on these questions, so its figure is optimistic." * bool(
        tuned_keys(report)
    )


def publication_tables(report: Report) -> Iterator[Table]:
    for benchmark in evaluated(report):
        if has_paper_tasks(benchmark):
            yield task_table(report, benchmark)
        yield overview_table(report, benchmark)
        yield from comparison_tables(report, benchmark)
    yield from rgb_tables(report)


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
            entries.setdefault(line["row"], {})[line["task"]] = accuracy_entry(line)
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
            "accuracy": accuracy_entry(line),
            "unreadable": Entry(f"{line['unreadable']:.1f}"),
        }
        if lines["cut_off"].any():
            row["cut_off"] = Entry(f"{line['cut_off']:.1f}")
        if pd.notna(line[f"accuracy{WITHOUT}"]):
            row["without"] = accuracy_entry(_without_near_training(line))
        if line["objective"] not in (BASE, ADAPTER) and lines["seeds"].max() > 1:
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
            entries[line["row"]][key] = difference_entry(line)
            if key == BASE and pd.notna(line[f"difference{WITHOUT}"]):
                entries[line["row"]]["base_without"] = difference_entry(_without_near_training(line))
    if not has_paper_tasks(benchmark):
        _add_scores(report, name, entries)

    used = {key for row in entries.values() for key in row}
    columns = {key: heading for key, heading in OVERVIEW_HEADINGS.items() if key in used}
    table = Table(_title(report, benchmark, "overall"), columns, {"": list(entries.items())})
    table.notes = [*_overview_notes(report, benchmark, lines, table), *difference_notes(table)]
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
    if (~lines["objective"].isin([BASE, ADAPTER])).any() and "seeds" not in columns:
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
        yield "RGB: the verdicts of the row's adapters, one for each seed. The RGB table gives the reasons."


def comparison_tables(report: Report, benchmark: BenchmarkInfo) -> Iterator[Table]:
    """Paired differences between rows, overall and by sensor."""
    every = report.lines(report.comparisons, benchmark)
    totals = every[every["task"] == ALL]
    sensors = sorted(set(totals["sensor"]), key=sensor_order)
    columns = {ALL: "All"} | {sensor: sensor for sensor in (sensors[:-1] if len(sensors) > 2 else [])}
    several_rivals = totals[totals["kind"] == SFT].duplicated(["row", "sensor"]).any()
    entries: dict[str, dict[str, dict[str, Entry]]] = {}
    for kind in (kind for kind in COMPARISON_TITLES if kind != SFT or several_rivals):
        for line in totals[totals["kind"] == kind].to_dict("records"):
            block = entries.setdefault(COMPARISON_TITLES[kind] + line["setting"], {})
            block.setdefault(f"{line['row']} − {line['against']}", {})[line["sensor"]] = difference_entry(
                line
            )
    blocks = {title: list(block.items()) for title, block in entries.items()}
    if blocks:
        note = (
            f"Paired differences in points, with 95% intervals over images{_and_seeds(totals)}. {DIFFERENT}"
        )
        table = Table(_title(report, benchmark, "one row against another"), columns, blocks, [note])
        table.notes += difference_notes(table)
        yield table


def rgb_tables(report: Report) -> Iterator[Table]:
    """A line per adapter, since an adapter is what gets used, and a mean over seeds can hide a bad one."""
    names = cell_names(report.rows)
    lines = []
    for line in sorted(report.rgb.to_dict("records"), key=lambda line: VERDICTS.index(line["verdict"])):
        entries = {key: Entry(line[key]) for key in ("verdict", "benchmark")}
        interval = signed(line["ci_low"]), signed(line["ci_high"])
        entries["change"] = Entry(signed(line["change"]), interval, remark=SAME * (line["disagreement"] == 0))
        if pd.notna(line["task"]):
            before = line["task_accuracy"] - line["task_change"]
            entries["task"] = Entry(line["task"].replace("_", " "), remark=line["task_benchmark"])
            entries["fall"] = Entry(
                f"from {before:z.1f} to {line['task_accuracy']:.1f}",
                remark=f"{line['task_questions']:,.0f} questions",
            )
        lines.append((names[line["cell"]], entries))
    columns = {
        "verdict": "Verdict", "benchmark": "Decided by", "change": "Change there",
        "task": "Task that fell most", "fall": "Its accuracy",
    }  # fmt: skip
    note = (
        "Paired changes from the base in points, with 95% intervals. Preserved: every RGB benchmark rules out a loss "
        f"of more than {report.manifest.report.rgb_margin:g} points. Degraded: one shows such a loss, after a "
        "correction for their number. The verdict is about whole benchmarks, so a task can fall under any verdict; "
        "with few questions, it may fall by chance."
    )
    if lines:
        table = Table(report.manifest.labelled("RGB accuracy of each adapter"), columns, {"": lines}, [note])
        table.notes += difference_notes(table)
        yield table


def controls_table(report: Report) -> Table:
    """For every benchmark and blind pass, what tells an accuracy from an artefact."""
    bias = {(line["row"], line["benchmark"]): line for line in report.bias.to_dict("records")}
    blocks: dict[str, list[tuple[str, dict[str, Entry]]]] = {}
    for benchmark in report.manifest.benchmarks:
        for line in overall(report.lines(report.summary, benchmark), benchmark.name).to_dict("records"):
            entries = {key: Entry(f"{line[key]:.1f}") for key in ("chance", "unreadable", "cut_off")}
            entries["accuracy"] = accuracy_entry(line | {"best": False, "tied": False})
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
                entries[row.name]["score_change"] = Entry(signed(ours["score_change"].mean()))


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
