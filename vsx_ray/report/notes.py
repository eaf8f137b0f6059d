"""What a reader should know before trusting the tables."""

import json
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import pandas as pd

from vsx_ray.errors import did_you_mean, some
from vsx_ray.evaluation.layouts import find_layout
from vsx_ray.report.analysis import PICTURE, flag
from vsx_ray.report.controls import biased_rows, protocol
from vsx_ray.report.manifest import Manifest
from vsx_ray.report.report import Report, overall
from vsx_ray.report.rgb import PRESERVED
from vsx_ray.report.rows import cell_names, pool_seeds, swept

# With fewer independent groups of pictures than this, their number is what makes an interval wide.
FEW_GROUPS = 20
# In percent of a row's replies.
NOTABLE_CUT_OFF = 1
# In points. One of many small categories often falls by less, by chance.
NOTABLE_FALL = 25
# The training keys that say what is studied. Every other one says how, and sweeping it is tuning.
_NOT_TUNING = ("train.data", "train.validation")


def notes_on(report: Report) -> list[str]:
    manifest = report.manifest
    notes = [*manifest.notes, *_unfinished(manifest), *_tuned_on_test(report), *_mixed_devices(manifest)]
    notes += [*_sampled(report), *_fallen_rgb_tasks(report), *_unused_names(manifest)]
    for benchmark in dict.fromkeys(one.name for one in manifest.benchmarks if not one.blind_of):
        lines = overall(report.summary, benchmark)
        for check in (_few_groups, _cut_off, _unreadable_differences, _at_chance, _letter_bias):
            notes += [f"{benchmark}: {note}" for note in check(report, benchmark, lines)]
    if unknown := sorted({one.name for one in manifest.benchmarks if not find_layout(one.layout)}):
        notes.append(f"No headline score for {some(unknown)}: the layout is not registered in this process.")
    return notes


def tuned_keys(report: Report) -> list[str]:
    """The training keys in which rows of one method differ, so that the best of them is picked by its score."""
    scored = set(report.summary["row"])
    rivals: dict[str, list[dict[str, Any]]] = defaultdict(list)
    for cell in (row.first for row in report.rows if row.name in scored):
        tuning = {
            key: one
            for key, one in swept(cell).items()
            if key.startswith("train.") and key not in _NOT_TUNING
        }
        rest = {key: one for key, one in swept(cell).items() if key not in tuning}
        rivals[json.dumps([cell.base, cell.objective, cell.k, cell.n, rest], sort_keys=True)].append(tuning)
    return sorted(
        {
            key
            for first, *others in rivals.values()
            for other in others
            for key in first
            if other.get(key) != first[key]
        }
    )


def _unfinished(manifest: Manifest) -> Iterator[str]:
    for status in ("failed", "pending"):
        if names := [cell.cell for cell in manifest.cells if cell.status == status]:
            yield f"{len(names)} of {len(manifest.cells)} cells {status}: {some(names)}."


def _fallen_rgb_tasks(report: Report) -> Iterator[str]:
    fallen = report.rgb[(report.rgb["verdict"] == PRESERVED) & (report.rgb["task_change"] <= -NOTABLE_FALL)]
    names, fall = cell_names(report.rows), "{task}, by {0:.0f} points on {task_questions:.0f} questions"
    lines = fallen.sort_values("task_change", kind="stable").to_dict("records")
    if falls := [f"{names[line['cell']]} ({fall.format(-line['task_change'], **line)})" for line in lines]:
        yield f"RGB accuracy is preserved as a whole, but one task fell sharply in {some(falls, 3)}."


def _unused_names(manifest: Manifest) -> Iterator[str]:
    rows = pool_seeds(manifest.cells)
    known = {part for row in rows for part in (row.name, *row.name.split(" "))}
    # `vsx eval` runs the bases of a file whose other rows have names too.
    for name in manifest.report.names if not all(row.is_base for row in rows) else ():
        if name not in known:
            yield f"report.names has {name!r}, which is no row of this sweep.{did_you_mean(name, known, True)}"


def _tuned_on_test(report: Report) -> Iterator[str]:
    if keys := tuned_keys(report):
        yield (
            f"Several values of {some(keys)} were tried. The best row is picked on the test set, so its figure "
            "is optimistic. A `search` block picks settings on a validation set instead."
        )


def _mixed_devices(manifest: Manifest) -> Iterator[str]:
    cells = defaultdict(list)
    for cell in manifest.cells:
        for device in cell.devices if cell.status == "done" else ():
            cells[device].append(cell.cell)
    if len(cells) > 1:
        made = "; ".join(f"{device} ({some(names, 2)})" for device, names in cells.items())
        yield f"The tables mix devices: {made}. Devices round differently, which can change a few answers."


def _sampled(report: Report) -> Iterator[str]:
    cells = set(report.predictions["cell"][flag(report.predictions, "sampled")])
    if models := sorted({cell.model for cell in report.manifest.cells if cell.cell in cells}):
        yield f"The replies of {some(models)} were sampled, so another run may score differently."


def _few_groups(report: Report, benchmark: str, lines: pd.DataFrame) -> Iterator[str]:
    for line in lines.drop_duplicates(["images", "groups"]).to_dict("records"):
        if line["groups"] < line["images"] and line["effective_groups"] < min(FEW_GROUPS, line["images"] / 2):
            yield (
                "its {images:,} images look so alike that they count as only {effective_groups:.0f}, so the "
                "intervals are wide. More varied images would narrow them."
            ).format(**line)


def _cut_off(report: Report, benchmark: str, lines: pd.DataFrame) -> Iterator[str]:
    cut = lines[lines["cut_off"] >= NOTABLE_CUT_OFF]
    if names := ["{row} ({cut_off:.0f}%)".format(**line) for line in cut.to_dict("records")]:
        yield (
            f"replies were cut off before they gave an answer, and count as wrong: {some(names, 3)}. "
            "Raise eval.max_new_tokens."
        )


def _unreadable_differences(report: Report, benchmark: str, lines: pd.DataFrame) -> Iterator[str]:
    pairs = overall(report.comparisons, benchmark)
    pairs = pairs[pairs["mostly_unreadable"].astype(bool) & (pairs["kind"] != PICTURE)]
    share = "{row} against {against} ({from_unreadable:+.1f} of {difference:+.1f} points)"
    if names := [share.format(**line) for line in pairs.to_dict("records")]:
        yield f"unreadable or cut-off replies make most of the difference in {some(names, 3)}."


def _at_chance(report: Report, benchmark: str, lines: pd.DataFrame) -> Iterator[str]:
    protocols = {row.name: protocol(row.first, benchmark) for row in report.rows}
    at_chance = lines.loc[(lines["ci_low"] <= lines["chance"]) & (lines["chance"] > 0), "row"]
    for lettered in ("generate", "letter"):
        if names := [name for name in at_chance if protocols[name] == lettered]:
            yield (
                f"not above chance under `{lettered}`: {some(names, 5)}. Small models often "
                "cannot pick a letter; eval.protocol=text scores the options' own text instead."
            )


def _letter_bias(report: Report, benchmark: str, lines: pd.DataFrame) -> Iterator[str]:
    biased = biased_rows(report.bias, benchmark)
    share = "{row} ({label} is {chosen:.0f}% of replies and {right:.0f}% of answers)"
    if names := [share.format(**line) for line in biased.to_dict("records")]:
        yield f"letter bias in {some(names, 3)}. eval.circular=true removes its effect."
