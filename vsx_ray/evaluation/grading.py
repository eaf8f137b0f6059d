"""From raw replies to the table of predictions, and from that to a benchmark's figures."""

import json
from collections.abc import Container, Iterable, Mapping
from typing import Any

import pandas as pd

from vsx_ray.config.evaluation import EvalSettings, Reading
from vsx_ray.data.cells import well_formed
from vsx_ray.data.record import with_roles
from vsx_ray.errors import VsxError, some
from vsx_ray.evaluation.benchmark import Benchmark
from vsx_ray.evaluation.item import Item
from vsx_ray.evaluation.layout import Layout
from vsx_ray.evaluation.layouts import named_layout
from vsx_ray.evaluation.metrics import METRICS, AnswerMetric, named_metric
from vsx_ray.evaluation.protocols import Reply, is_generated, likeliest, passes
from vsx_ray.evaluation.reading import read
from vsx_ray.evaluation.reading.markup import without_thinking


def grade(
    benchmark: Benchmark,
    settings: EvalSettings,
    replies: Mapping[str, Reply],
    metrics: Mapping[str, AnswerMetric] = METRICS,
) -> pd.DataFrame:
    """One row for each request. An unreadable reply is wrong and has no `predicted`."""
    settings = settings.applied_to(benchmark.source)
    layout = named_layout(benchmark.layout)
    items = passes(benchmark, settings)
    if missing := [item.id for item in items if item.id not in replies]:
        raise VsxError(f"Benchmark {benchmark.name} has no replies to {some(missing)}.")
    records = []
    for item in items:
        reply = replies[item.id]
        if is_generated(item, settings):
            record = _read(layout, item, reply.text, settings.reading, reply.cut_off, metrics)
        else:
            label = likeliest(item, settings.protocol, reply.scores)
            shown = f"{label}. {item.choices[label]}" if label and item.kind == "choice" else label
            record = _record(layout, item, shown or "", label, label == item.answer) | {"cut_off": False}
        records.append(record | {"sampled": reply.sampled})
    return _table(records)


def grade_texts(
    layout: Layout, replies: Iterable[tuple[Item, str]], reading: Reading, cut_off: Container[str] = ()
) -> pd.DataFrame:
    """`cut_off` holds the ids of the replies that the token limit ended."""
    return _table([_read(layout, item, raw, reading, item.id in cut_off, METRICS) for item, raw in replies])


def open_scoring(benchmark: Benchmark, settings: EvalSettings) -> list[tuple[str, str, str, str]]:
    """The id, metric, metric's revision and tolerance of each open question. Raises VsxError for an unknown metric.

    Those under MMMU's rule, the only one of version 0.2.0, are left out.
    """
    settings = settings.applied_to(benchmark.source)
    named_metric(settings.metric)
    if not any(item.kind == "open" for item in benchmark.items):
        return []
    return [
        (item.id, item.metric, named_metric(item.metric).revision, item.tolerance)
        for item in passes(benchmark, settings)
        if item.kind == "open" and (item.metric != "mmmu" or item.is_free_text)
    ]


def headline(layout: str, graded: pd.DataFrame) -> dict[str, float]:
    """The benchmark's official figures. The main one is under "score": percent, or MME's points."""
    return named_layout(layout).headline(graded)


def _read(
    layout: Layout, item: Item, raw: str, reading: Reading, is_cut: bool, metrics: Mapping[str, AnswerMetric]
) -> dict[str, Any]:
    reply = well_formed(raw)
    if item.kind == "open":
        predicted = without_thinking(reply).strip() or None
        correct = predicted is not None and named_metric(item.metric, metrics).is_right(predicted, item)
    else:
        is_theirs = reading == "authors" and layout.authors_reader is not read
        predicted = layout.authors_reader(reply, item) if is_theirs else read(reply, item, is_cut)
        correct = predicted == item.answer
    return _record(layout, item, reply, predicted, correct) | {"cut_off": is_cut}


def _record(layout: Layout, item: Item, reply: str, predicted: str | None, correct: bool) -> dict[str, Any]:
    is_open, choices, answer = item.kind == "open", item.choices, item.answer
    several = item.pictures if len(item.pictures) > 1 else ()
    pictures = [[one.key, one.file.uri, one.display.model_dump_json()] for one in several]
    history = with_roles(item.history or ())
    picture = item.pictures[0] if item.pictures else None
    record = {
        "id": item.id,
        "sensor": item.sensor,
        "task": item.task,
        "reply": reply,
        "predicted": predicted,
        "correct": correct,
        "answer": answer,
        "question": item.question,
        "answer_text": choices.get(answer) or answer,
        "predicted_text": choices.get(predicted or "") or predicted,
        "options": len(choices),
        "choices": json.dumps(choices, ensure_ascii=False),
        "unit": item.unit,
        "group": item.group,
        "layout": layout.name,
        "image": picture.key if picture else item.group,
        "image_file": picture.file.uri if picture else "",
        "image_display": picture.display.model_dump_json() if picture else "",
        "pictures": json.dumps(pictures, ensure_ascii=False) if pictures else "",
        "history": json.dumps(history, ensure_ascii=False) if history else "",
        "metric": item.metric if is_open else "",
        "tolerance": item.tolerance,
    }
    return {name: well_formed(value) if isinstance(value, str) else value for name, value in record.items()}


def _table(records: list[dict[str, Any]]) -> pd.DataFrame:
    # The types are stated for the case where no reply was readable.
    table = pd.DataFrame(records).astype({"predicted": "str", "predicted_text": "str"})
    table["image"] = table.groupby("unit")["image"].transform("first")
    return table
