"""From raw replies to the table of predictions, and from that to a benchmark's figures."""

import json
from collections.abc import Container, Iterable, Mapping
from typing import Any

import pandas as pd

from vsx_ray.config.evaluation import EvalSettings, Reading
from vsx_ray.data.cells import well_formed
from vsx_ray.errors import VsxError, some
from vsx_ray.evaluation.benchmark import Benchmark
from vsx_ray.evaluation.item import Item
from vsx_ray.evaluation.layout import Layout
from vsx_ray.evaluation.layouts import named_layout
from vsx_ray.evaluation.open_answers import is_right
from vsx_ray.evaluation.protocols import Reply, likeliest, passes
from vsx_ray.evaluation.reading import read
from vsx_ray.evaluation.reading.markup import without_thinking


def grade(benchmark: Benchmark, settings: EvalSettings, replies: Mapping[str, Reply]) -> pd.DataFrame:
    """One row for each request. An unreadable reply is wrong and has no `predicted`."""
    settings = settings.applied_to(benchmark.source)
    layout = named_layout(benchmark.layout)
    items = passes(benchmark, settings)
    if missing := [item.id for item in items if item.id not in replies]:
        raise VsxError(f"Benchmark {benchmark.name} has no replies to {some(missing)}.")
    if settings.protocol == "generate":
        cut_off = {item.id for item in items if replies[item.id].cut_off}
        texts = ((item, replies[item.id].text) for item in items)
        graded = grade_texts(layout, texts, settings.reading, cut_off)
    else:
        records = []
        for item in items:
            label = likeliest(item, settings.protocol, replies[item.id].scores)
            shown = f"{label}. {item.choices[label]}" if label and item.kind == "choice" else label
            records.append(_record(layout, item, shown or "", label))
        graded = _table(records).assign(cut_off=False)
    return graded.assign(sampled=[replies[item.id].sampled for item in items])


def grade_texts(
    layout: Layout, replies: Iterable[tuple[Item, str]], reading: Reading, cut_off: Container[str] = ()
) -> pd.DataFrame:
    """`cut_off` holds the ids of the replies that the token limit ended."""
    records = []
    for item, raw in replies:
        reply, is_cut = well_formed(raw), item.id in cut_off
        if item.kind == "open":
            predicted = without_thinking(reply).strip() or None
        elif reading == "authors" and layout.authors_reader is not read:
            predicted = layout.authors_reader(reply, item)
        else:
            predicted = read(reply, item, is_cut)
        records.append(_record(layout, item, reply, predicted) | {"cut_off": is_cut})
    return _table(records)


def headline(layout: str, graded: pd.DataFrame) -> dict[str, float]:
    """The benchmark's official figures. The main one is under "score": percent, or MME's points."""
    return named_layout(layout).headline(graded)


def _record(layout: Layout, item: Item, reply: str, predicted: str | None) -> dict[str, Any]:
    is_open, choices, answer = item.kind == "open", item.choices, item.answer
    picture = item.pictures[0] if item.pictures else None
    record = {
        "id": item.id,
        "sensor": item.sensor,
        "task": item.task,
        "reply": reply,
        "predicted": predicted,
        "correct": is_right(predicted or "", item.answers) if is_open else predicted == answer,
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
    }
    return {name: well_formed(value) if isinstance(value, str) else value for name, value in record.items()}


def _table(records: list[dict[str, Any]]) -> pd.DataFrame:
    # The types are stated for the case where no reply was readable.
    table = pd.DataFrame(records).astype({"predicted": "str", "predicted_text": "str"})
    table["image"] = table.groupby("unit")["image"].transform("first")
    return table
