"""From predictions to tables of accuracies, marks for the best, and paired comparisons."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from vsx_ray.evaluation.averages import GROUPS
from vsx_ray.evaluation.layout import sensor_accuracy
from vsx_ray.evaluation.layouts import find_layout
from vsx_ray.progress import counted
from vsx_ray.report.manifest import BenchmarkInfo, CellInfo, Manifest
from vsx_ray.report.paired import Answers, Paired
from vsx_ray.report.pairs import SETTING, comparisons, differing_keys, match_seeds
from vsx_ray.report.panel import ALL, Panel
from vsx_ray.report.rows import BASE, Row
from vsx_ray.report.statistics import ALPHA, accuracy_interval, estimate, holm_sidak
from vsx_ray.storage import digest

FIGURE = ["benchmark", "sensor", "task"]
ACCURACY_COLUMNS = [
    "row", *FIGURE, "accuracy", "questions", "ci_low", "ci_high",
    "images", "missing_tasks", "unreadable", "chance", "seeds", "spread", "cut_off", "groups",
    "effective_groups", "question_set",
]  # fmt: skip
COMPARISON_COLUMNS = [
    "kind", "row", "against", *FIGURE, "difference", "ci_low", "ci_high", "p_value", "seeds", "spread",
    "from_unreadable", "disagreement", "seeds_finished", "setting",
]  # fmt: skip
RATES = ["unreadable", "cut_off", "chance"]
PICTURE = "picture"
# A smaller difference, in points, that is not significant either needs no explanation.
NOTABLE_DIFFERENCE = 1
BETTER, WORSE, UNDECIDED = "better", "worse", "no detectable difference"


def has_paper_tasks(benchmark: BenchmarkInfo) -> bool:
    """MME has an `existence` task too, but the paper's averages mean nothing there."""
    layout = find_layout(benchmark.layout)
    return layout is not None and layout.headline is sensor_accuracy


def passes_of(
    manifest: Manifest, predictions: pd.DataFrame
) -> Iterator[tuple[BenchmarkInfo, str, pd.DataFrame]]:
    """Each cell's replies to each benchmark that it was asked, in the manifest's order."""
    places = predictions.groupby(["cell", "benchmark"], sort=False).indices
    for cell in manifest.cells:
        for benchmark in manifest.benchmarks:
            if (key := (cell.cell, benchmark.name)) in places and benchmark.covers(cell.cell):
                yield benchmark, cell.cell, predictions.iloc[places[key]]


def _panels(
    manifest: Manifest, predictions: pd.DataFrame
) -> Iterator[tuple[Panel, dict[tuple[str, str], pd.DataFrame]]]:
    """Only cells that were asked the same questions can be paired. A blind pass joins its benchmark."""
    alike: dict[tuple[Any, ...], dict[tuple[str, str], pd.DataFrame]] = defaultdict(dict)
    for benchmark, cell, replies in counted(
        passes_of(manifest, predictions), "Reading predictions", "tables"
    ):
        questions = _questions(replies)
        asked = pd.util.hash_pandas_object(questions[["unit", "sensor", "task", "question"]])
        content = benchmark.blind_of or benchmark.name, benchmark.source, digest(asked.to_numpy().tobytes())
        alike[has_paper_tasks(benchmark), content][benchmark.name, cell] = questions
    for (paper_averages, _), members in alike.items():
        yield Panel(next(iter(members.values())), paper_averages=paper_averages), members


def plain_results(manifest: Manifest, cell: CellInfo, predictions: pd.DataFrame) -> pd.DataFrame:
    """One cell's lines of results.csv without their intervals, which take far longer."""
    parts = []
    for panel, members in _panels(manifest, predictions):
        for benchmark in (benchmark for benchmark, name in members if name == cell.cell):
            ours = members[benchmark, cell.cell]
            base = members.get((benchmark, cell.base)) if cell.objective != BASE else None
            accuracy = panel.percent(ours["correct"])
            change = np.nan if base is None else accuracy - panel.percent(base["correct"])
            figures = {"cell": cell.cell, "accuracy": accuracy, "change_from_base": change}
            parts.append(_figures(benchmark, panel) | figures | _rates(panel, ours))
    return _frame(parts, ["cell", *FIGURE, "accuracy", "change_from_base", "missing_tasks", *RATES])


class Analysis:
    def __init__(self, manifest: Manifest, predictions: pd.DataFrame) -> None:
        self._benchmarks = {benchmark.name: benchmark for benchmark in manifest.benchmarks}
        self._answers: dict[tuple[str, str], Answers] = {}
        self._question_sets: dict[Panel, int] = {}
        for panel, members in _panels(manifest, predictions):
            self._question_sets[panel] = len(self._question_sets) + 1
            samples = panel.resample(np.array([one["correct"].to_numpy(float) for one in members.values()]))
            for (key, one), sample in zip(members.items(), samples, strict=True):
                unanswered = (one["unreadable"] + one["cut_off"]).to_numpy() > 0
                correct = one["correct"].to_numpy(np.int8)
                self._answers[key] = Answers(panel, sample, _rates(panel, one), correct, unanswered)

    def accuracies(self, rows: Sequence[Row], *, marks: bool = False) -> pd.DataFrame:
        """A line per row and figure. `marks` adds `best`, and `tied` for what cannot be told from it."""
        parts = []
        answered = {cell for _, cell in self._answers}
        is_untrained = all(row.is_base for row in rows if any(one.cell in answered for one in row.cells))
        for benchmark in self._benchmarks:
            rivals = defaultdict(list)
            for row in rows:
                if answers := self._of(benchmark, row.cells):
                    part = _accuracy(row, benchmark, answers)
                    part["question_set"] = self._question_sets[answers[0].panel]
                    parts.append(part)
                    # Rows compete with those of the same base; untrained models with each other.
                    block = None if is_untrained else row.first.base
                    rivals[block, answers[0].panel].append((row, part))
            for block_rows in rivals.values() if marks else ():
                self._mark(benchmark, block_rows)
        return _frame(parts, ACCURACY_COLUMNS + ["best", "tied"] * marks)

    def comparisons(self, rows: Sequence[Row]) -> pd.DataFrame:
        """Paired differences, with p-values corrected within each benchmark, kind and level of detail."""
        parts = []
        pairs = comparisons(rows) if self._answers else ()
        for benchmark, (kind, row, other) in counted(
            list(product(self._benchmarks.values(), pairs)), "Comparing", "pairs"
        ):
            parts.append(self._difference(kind, row, other, benchmark.name))
            if kind == BASE and benchmark.blind_of:
                parts.append(self._difference(PICTURE, row, other, benchmark.blind_of, benchmark.name))
        table = _frame([part for part in parts if part], COMPARISON_COLUMNS)
        summary = table["task"].isin([ALL, *GROUPS])
        overall = (table["sensor"] == ALL) & (table["task"] == ALL)
        table["p_adjusted"] = table.groupby(["benchmark", "kind", summary, overall])["p_value"].transform(
            lambda p: holm_sidak(p.to_numpy(float))
        )
        direction = np.where(table["difference"] > 0, BETTER, WORSE)
        table["finding"] = np.where(table["p_adjusted"] < ALPHA, direction, UNDECIDED)
        size = table["difference"].abs()
        notable = (size >= NOTABLE_DIFFERENCE) | (table["finding"] != UNDECIDED)
        table["mostly_unreadable"] = notable & (table["from_unreadable"] * table["difference"] > size**2 / 2)
        return table

    def paired(self, row: Row, other: Row, benchmark: str) -> Paired | None:
        """`row` minus `other`."""
        seeds = self._matched(row, other, benchmark)
        return Paired(seeds) if seeds else None

    def _difference(self, kind: str, row: Row, other: Row, *benchmarks: str) -> dict[str, Any]:
        if not (seeds := self._matched(row, other, *benchmarks)):
            return {}
        paired, widest = Paired(seeds), 100 * len(benchmarks)
        difference = paired.difference()
        return _figures(benchmarks[0], paired.panel) | {
            "kind": kind,
            "row": row.name,
            "against": other.name,
            "difference": difference.value,
            "ci_low": (difference.value - difference.margin()).clip(-widest),
            "ci_high": (difference.value + difference.margin()).clip(max=widest),
            "p_value": difference.p_value(),
            "seeds": len(seeds),
            "spread": difference.spread,
            "from_unreadable": paired.from_unanswered(),
            "disagreement": paired.disagreement(),
            "seeds_finished": max(len(self._of(benchmarks[0], one.cells)) for one in (row, other)),
            "setting": ", ".join(differing_keys(row, other)) if kind == SETTING else "",
        }

    def _matched(self, row: Row, other: Row, *benchmarks: str) -> list[list[Answers]]:
        """For each seed that both rows have, their answers to each benchmark in turn."""
        found = defaultdict(list)
        for pair in match_seeds(row, other):
            answers = [one for name in benchmarks for one in self._of(name, pair)]
            if len(answers) == 2 * len(benchmarks) and len({one.panel for one in answers}) == 1:
                found[answers[0].panel].append(answers)
        return next(iter(found.values()), [])

    def _of(self, benchmark: str, cells: Iterable[CellInfo]) -> list[Answers]:
        found = [self._answers[key] for cell in cells if (key := (benchmark, cell.cell)) in self._answers]
        return [answers for answers in found if answers.panel is found[0].panel]

    def _mark(self, benchmark: str, rivals: list[tuple[Row, dict[str, Any]]]) -> None:
        values = np.array([part["accuracy"] for _, part in rivals])
        winners = values.argmax(0)
        # The best was chosen after seeing the results, so every pair counts as a comparison (Bonferroni).
        level = ALPHA / max(len(rivals) * (len(rivals) - 1) / 2, 1)
        for (row, part), value in zip(rivals, values, strict=True):
            # Where all are equal, as in a column of zeros, none is the best.
            part["best"] = np.isclose(value, values.max(0)) & ~np.isclose(value, values.min(0))
            part["tied"] = ~np.isclose(value, values.max(0))
            for winner in set(winners[part["tied"]]):
                if paired := self.paired(rivals[winner][0], row, benchmark):
                    # On the seeds that the two share, the best may even be behind.
                    lead = paired.difference()
                    is_behind = (lead.p_value() < level) & (lead.value > 0)
                    part["tied"] &= (winners != winner) | ~is_behind


def flag(replies: pd.DataFrame, column: str) -> np.ndarray:
    """A column that predictions may lack, or have for only some cells."""
    return (
        replies[column].eq(True).to_numpy(bool, na_value=False)
        if column in replies
        else np.zeros(len(replies), bool)
    )


def _questions(replies: pd.DataFrame) -> pd.DataFrame:
    """A line per question, which is right only if all its passes are."""
    replies = replies.sort_values(["unit", "id"])
    unit, _ = pd.factorize(replies["unit"])
    passes = np.bincount(unit)
    questions = replies.drop_duplicates("unit").reset_index(drop=True)
    options = questions["options"].to_numpy(float)
    unanswered, cut_off = replies["predicted"].isna().to_numpy(), flag(replies, "cut_off")
    # A user's own sensor or task may bear the name of one of our totals.
    sensor, task = questions["sensor"], questions["task"]
    return questions.filter(["unit", "image", "lookalikes", "question"]).assign(
        sensor=sensor.mask(sensor == ALL, sensor + " (label)"),
        task=task.mask(task.isin([ALL, *GROUPS]), task + " (label)"),
        correct=np.bincount(unit, replies["correct"].to_numpy(float)) == passes,
        unreadable=np.bincount(unit, unanswered & ~cut_off) / passes,
        cut_off=np.bincount(unit, unanswered & cut_off) / passes,
        chance=(options > 0) / options.clip(1),
    )


def _figures(benchmark: str, panel: Panel) -> dict[str, Any]:
    sensors, tasks, missing = zip(*panel.figures, strict=True)
    return {
        "benchmark": benchmark,
        "sensor": sensors,
        "task": tasks,
        "missing_tasks": [*map(" ".join, missing)],
    }


def _rates(panel: Panel, questions: pd.DataFrame) -> dict[str, np.ndarray]:
    return {rate: panel.percent(questions[rate]) for rate in RATES}


def _accuracy(row: Row, benchmark: str, seeds: list[Answers]) -> dict[str, Any]:
    panel = seeds[0].panel
    accuracy = estimate(panel, [answers.sample for answers in seeds])
    low, high = accuracy_interval(panel, accuracy)
    return _figures(benchmark, panel) | {
        "row": row.name,
        "accuracy": accuracy.value,
        "questions": panel.questions,
        "ci_low": low,
        "ci_high": high,
        "images": panel.images,
        "groups": panel.groups,
        "effective_groups": panel.effective_groups.round(1),
        **{rate: np.mean([answers.rates[rate] for answers in seeds], axis=0) for rate in RATES},
        "seeds": len(seeds),
        "spread": accuracy.spread,
    }


def _frame(parts: list[dict[str, Any]], columns: list[str]) -> pd.DataFrame:
    """Each part gives a column as one value per figure, or as a single value for all its figures."""
    if not parts:
        return pd.DataFrame(columns=columns)
    return pd.DataFrame(
        {
            column: np.concatenate([np.broadcast_to(part[column], len(part["task"])) for part in parts])
            for column in columns
        }
    )
