"""Scoring saved replies: this project's, the VS-TDX authors', VLMEvalKit's and other benchmarks' own."""

import json
import os
import tempfile
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import pandas as pd

from vsx_ray.config.evaluation import BenchmarkSource, EvalSettings, Reading
from vsx_ray.data.image_store import ImageStore
from vsx_ray.data.sensors import Sensors
from vsx_ray.data.tables import TableRow
from vsx_ray.errors import Problems, VsxError, some
from vsx_ray.evaluation.averages import GROUPS
from vsx_ray.evaluation.benchmark import load_benchmark
from vsx_ray.evaluation.grading import grade_texts
from vsx_ray.evaluation.item import Item
from vsx_ray.evaluation.layout import Cells, Layout, accuracy, listed
from vsx_ray.evaluation.layouts import LAYOUTS, find_layout, named_layout, questions
from vsx_ray.evaluation.parsing import parse, repeated_id_notes
from vsx_ray.evaluation.protocols import passes
from vsx_ray.evaluation.saved import (
    ID_COLUMNS,
    REPLY_COLUMNS,
    Saved,
    has_answer,
    read_answers,
    read_replies,
    with_answers,
)
from vsx_ray.models.interface import OUT_OF_TOKENS
from vsx_ray.storage import Location

Place = str | os.PathLike[str]
_TRUTH = {"true": True, "1": True, "false": False, "0": False}


@dataclass(frozen=True)
class ScoredReplies:
    benchmark: str
    layout: str
    # The graded rows of each cell. A file without a `cell` column has one, named "".
    cells: dict[str, pd.DataFrame]
    notes: list[str]

    def as_dict(self) -> dict[str, Any]:
        """What `vsx score --json` prints. With several cells, "score" maps each cell to its figure."""
        cells = {cell: _figures(named_layout(self.layout), graded) for cell, graded in self.cells.items()}
        about = {"benchmark": self.benchmark, "layout": self.layout, "notes": self.notes}
        if len(cells) == 1:
            return {**next(iter(cells.values())), **about}
        return {"score": {cell: figures["score"] for cell, figures in cells.items()}, "cells": cells, **about}


def score(
    predictions: Place | Sequence[Place],
    benchmark: str | None = None,
    *,
    answers: Place | None = None,
    cell: str | None = None,
    reading: Reading | None = None,
    split: str | None = None,
) -> ScoredReplies:
    """Score a file, a folder or several files that make up one set of results.

    `benchmark` is a layout, or a benchmark's name in a sweep's predictions. A sweep's verdicts stand as
    they were saved, unless `reading` or `answers` asks for its replies to be read again.
    """
    places = [predictions] if isinstance(predictions, str | os.PathLike) else predictions
    answer_file = os.fspath(answers) if answers else None
    saved = read_replies([os.fspath(place) for place in places], answer_file)
    layout = find_layout(benchmark) if benchmark else None
    if saved.is_graded:
        saved, benchmark = _one_benchmark(saved, benchmark)
        stated = Cells(saved.rows[0].values).text("layout")
        layout = named_layout(stated) if stated else layout or questions.LAYOUT
    key = read_answers(answer_file, split or (layout.split if layout else None)) if answer_file else None
    if layout is None:
        recognised = (key and key.layout()) or saved.layout()
        layout = recognised if recognised and not benchmark else _stated_layout(saved, benchmark, recognised)

    notes = list(saved.notes)
    graded = {}
    for name, part in _by_cell(saved, cell).items():
        if key and layout.load:
            graded[name] = _against_whole_file(part, key.source, layout, reading or "strict", notes)
        elif saved.is_graded and not key:
            graded[name] = _as_saved(part, layout, reading)
        else:
            graded[name] = _published(part, key, layout, reading or "strict", split, notes)
    if any(name.endswith("_partial") for rows in graded.values() for name in layout.headline(rows)):
        notes.append("Some tasks have no questions. Figures named `_partial` leave them out.")
    return ScoredReplies(benchmark or layout.name, layout.name, graded, list(dict.fromkeys(notes)))


def _stated_layout(saved: Saved, benchmark: str | None, recognised: Layout | None) -> Layout:
    if benchmark:
        return recognised if recognised and recognised.load else named_layout(benchmark)
    raise VsxError(
        f"The columns of {saved.source} do not tell its benchmark. Pass --benchmark with one of "
        f"{', '.join(LAYOUTS)}, and --answers if the file has none."
    )


def _one_benchmark(saved: Saved, wanted: str | None) -> tuple[Saved, str | None]:
    """The rows of the benchmark with that name or, failing that, with that layout."""
    parts = _split_by(saved, "benchmark")
    if list(parts) == [""]:
        return saved, wanted
    layout = find_layout(wanted) if wanted else None
    matches = [name for name in parts if wanted is None or name.lower() == wanted.lower()] or [
        name for name, part in parts.items() if layout and part.rows[0].values.get("layout") == layout.name
    ]
    if len(matches) != 1:
        raise VsxError(f"Pass --benchmark with one of the benchmarks in {saved.source}: {some(list(parts))}.")
    return parts[matches[0]], matches[0]


def _by_cell(saved: Saved, wanted: str | None) -> dict[str, Saved]:
    parts = _split_by(saved, "cell")
    if wanted is not None and wanted not in parts:
        raise VsxError(
            f"{saved.source} has no cell {wanted!r}. It has {some(list(filter(None, parts))) or 'none'}."
        )
    return parts if wanted is None else {wanted: parts[wanted]}


def _split_by(saved: Saved, column: str) -> dict[str, Saved]:
    parts: dict[str, list[TableRow]] = defaultdict(list)
    for row in saved.rows:
        name = str(row.values.get(column) or "").strip()
        parts[name].append(row)
    if "" in parts and len(parts) > 1:
        blank = some([f"{row.file.name} row {row.number}" for row in parts[""]])
        raise VsxError(f"{saved.source}: `{column}` is empty in {blank}.")
    return {
        name: replace(saved, rows=own, source=f"{saved.source} ({name})" if len(parts) > 1 else saved.source)
        for name, own in parts.items()
    }


def _as_saved(saved: Saved, layout: Layout, reading: Reading | None) -> pd.DataFrame:
    problems, sensors = Problems(f"{saved.source} cannot be used:"), Sensors()
    records: dict[str, dict[str, Any]] = {}
    replies = []
    for row in saved.rows:
        cells = Cells(row.values)
        with problems.at(row.file.name, row.number):
            name, verdict = cells.required("id"), cells.required("correct")
            if name in records:
                raise VsxError(f"the id {name} is repeated")
            if verdict.lower() not in _TRUTH:
                raise VsxError(f"`correct` is {verdict!r}, and must be true or false")
            about = {
                "id": name,
                "sensor": "+".join(map(sensors.canonical, cells.required("sensor").split("+"))),
                "task": layout.task_name(cells.required("task")),
                "unit": cells.text("unit") or name,
                "group": cells.required("group", "image") if layout.group_size else name,
            }
            records[name] = about | {"correct": _TRUTH[verdict.lower()]}
            if cells.has("predicted"):
                records[name]["predicted"] = cells.text("predicted") or None
            if (is_cut := _cut_off(cells)) is not None:
                records[name]["cut_off"] = is_cut
            if reading:
                replies.append((_saved_item(cells, about), cells))
    problems.raise_any()
    if not reading:
        return pd.DataFrame(records.values())
    return _graded(layout, replies, reading)


def _graded(layout: Layout, replies: Sequence[tuple[Item, Cells]], reading: Reading) -> pd.DataFrame:
    """It has a `cut_off` column only if the file says how its replies ended."""
    endings = {item.id: _cut_off(cells) for item, cells in replies}
    texts = ((item, cells.raw(*REPLY_COLUMNS)) for item, cells in replies)
    graded = grade_texts(layout, texts, reading, {name for name, is_cut in endings.items() if is_cut})
    return graded.drop(columns="cut_off") if set(endings.values()) == {None} else graded


def _cut_off(cells: Cells) -> bool | None:
    """Whether the token limit ended a reply, by our own column or by what an API reported."""
    if ending := cells.text("finish_reason", "stop_reason"):
        return ending.lower() in OUT_OF_TOKENS
    return _TRUTH.get(cells.text("cut_off").lower())


def _saved_item(cells: Cells, about: dict[str, Any]) -> Item:
    try:
        choices = dict(json.loads(cells.required("choices")))
    except ValueError, TypeError:
        raise VsxError("`choices` is not a JSON object") from None
    answer = cells.required("answer")
    if not choices:
        is_whole = cells.text("layout") == questions.LAYOUT.name
        return Item(
            kind="open",
            answers=(answer,) if is_whole else tuple(map(str, listed(answer))),
            question=cells.text("question"),
            # Version 0.2.0 had one rule, and no column to name it.
            metric=cells.text("metric") or "mmmu",
            tolerance=cells.text("tolerance"),
            **about,
        )
    if "yes" in choices:
        return Item(kind="yes_no", answers=(answer,), **about)
    return Item(
        kind="choice",
        answers=(answer,),
        options=tuple(choices.values()),
        question=cells.text("question"),
        **about,
    )


def _published(
    saved: Saved, key: Saved | None, layout: Layout, reading: Reading, split: str | None, notes: list[str]
) -> pd.DataFrame:
    table = with_answers(saved, key) if key else saved.rows
    if not any(map(has_answer, table)):
        raise VsxError(
            f"No id in {saved.source} has an answer in {key.source}."
            if key
            else f"{saved.source} has no answers. Name a file that has them with --answers."
        )
    parsed = [(cells, item) for _, cells, item in parse(layout, table, saved.source, split)]
    problems, sensors = Problems(f"{saved.source} cannot be used:"), Sensors()
    for cells, item in parsed:
        if not cells.has(*REPLY_COLUMNS):
            problems.add(item.id, "there is no reply")
    problems.raise_any()
    replies = [(replace(item, sensor=sensors.canonical(item.sensor)), cells) for cells, item in parsed]
    if not any(cells.raw(*REPLY_COLUMNS) for _, cells in replies):
        raise VsxError(f"Every reply in {saved.source} is empty.")
    graded = _graded(layout, replies, reading)
    if len(graded) < len(table):
        notes.append(
            f"{len(table) - len(graded):,} of {len(table):,} rows are left out, as video or as another split."
        )
    notes += repeated_id_notes([item for item, _ in replies])
    if key:
        known = [item for _, _, item in parse(replace(layout, repeats_ids=True), key.rows, key.source, split)]
        _note_unanswered(
            {item.repeated_id or item.id for item in known} - set(graded["id"]), key.source, notes
        )
    if reading == "strict":
        theirs = _graded(layout, replies, "authors")
        if (figure := layout.headline(theirs)["score"]) != layout.headline(graded)["score"]:
            notes.append(f"The benchmark authors' reading rule (--reading authors) gives {figure:.2f}.")
    return graded


def _against_whole_file(
    saved: Saved, source: str, layout: Layout, reading: Reading, notes: list[str]
) -> pd.DataFrame:
    """Letters mean what they did in a sweep with the default `seed`."""
    if "choices" in saved.columns:
        raise VsxError(f"{saved.source} has its own options and answers. Leave out --answers.")
    cells = [Cells(row.values) for row in saved.rows]
    replies = {one.text(*ID_COLUMNS): one for one in cells}
    if len(replies) < len(cells):
        raise VsxError(f"{saved.source} has several replies with one id.")
    settings = EvalSettings(
        benchmarks={"": BenchmarkSource(data=source, layout=layout.name)},
        circular=any("#pass" in one for one in replies),
    )
    with tempfile.TemporaryDirectory() as cache:
        benchmark = load_benchmark("", settings.benchmarks[""], ImageStore(Location.of(cache), Sensors()))
    items = {item.id: item for item in passes(benchmark, settings)}
    if unknown := [name for name in replies if name not in items]:
        raise VsxError(f"{source} has no questions with the ids {some(unknown)}.")
    _note_unanswered(items.keys() - replies.keys(), source, notes)
    return _graded(layout, [(items[name], reply) for name, reply in replies.items()], reading)


def _note_unanswered(ids: set[str], source: str, notes: list[str]) -> None:
    if ids:
        notes.append(f"This is a partial score: {len(ids):,} questions of {source} have no reply.")


def _figures(layout: Layout, graded: pd.DataFrame) -> dict[str, Any]:
    figures: dict[str, Any] = layout.headline(graded) | {"questions": int(graded["unit"].nunique())}
    if "predicted" in graded:
        unanswered = graded["predicted"].isna()
        cut_off = graded["cut_off"].eq(True) if "cut_off" in graded else pd.Series(False, graded.index)
        figures["unreadable"] = 100 * float((unanswered & ~cut_off).mean())
        if "cut_off" in graded:
            figures["cut_off"] = 100 * float((unanswered & cut_off).mean())
    figures["sensors"] = {sensor: _by_task(layout, rows) for sensor, rows in graded.groupby("sensor")}
    return figures


def _by_task(layout: Layout, graded: pd.DataFrame) -> dict[str, float]:
    """A user's task may have the name of a figure, such as `perception`, and must not pass for it."""
    headline = layout.headline(graded)
    taken = {*headline, *GROUPS} if layout is questions.LAYOUT else ()
    tasks = {
        f"{task} (label)" if task in taken else str(task): accuracy(own)["score"]
        for task, own in graded.groupby("task")
    }
    return tasks | headline
