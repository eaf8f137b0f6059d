"""Examples of questions that training fixed and broke."""

import base64
import io
from dataclasses import dataclass
from functools import cache
from typing import Any

import pandas as pd

from vsx_ray.config.sensors import Display
from vsx_ray.data.images import render
from vsx_ray.data.record import Picture
from vsx_ray.errors import VsxError
from vsx_ray.identity import pixel_key
from vsx_ray.progress import counted
from vsx_ray.report.report import Report
from vsx_ray.report.tables import evaluated
from vsx_ray.storage import Location

ROWS = 12
EXAMPLES = 3
THUMBNAIL = (320, 240)


@dataclass(frozen=True)
class Changes:
    cell: str
    # Under "Fixed" and "Broke": how many questions, and a random few.
    kinds: dict[str, tuple[int, list[dict[str, Any]]]]


def gallery(report: Report) -> list[Changes]:
    """For the first seed of the first `ROWS` trained rows."""
    sighted = report.predictions["benchmark"].isin([benchmark.name for benchmark in evaluated(report)])
    by_cell = dict(list(report.predictions[sighted].groupby("cell")))
    firsts = [
        next((cell for cell in row.cells if cell.cell in by_cell), None)
        for row in report.rows
        if not row.is_base
    ]
    thumbnail = cache(_thumbnail)
    found = []
    cells = [cell for cell in firsts if cell and cell.base in by_cell][:ROWS]
    for cell in counted(cells, "Finding examples", "cells"):
        both = by_cell[cell.cell].merge(by_cell[cell.base], on=["benchmark", "id"], suffixes=("", "_base"))
        whole = both.groupby(["benchmark", "unit"])[["correct", "correct_base"]].transform("all")
        changed = {
            "Fixed": both[whole["correct"] & ~both["correct_base"]],
            "Broke": both[whole["correct_base"] & ~both["correct"]],
        }
        kinds = {}
        for kind, replies in changed.items():
            questions = replies.drop_duplicates(["benchmark", "unit"])
            examples = [
                line
                | {"picture": thumbnail(line["image_file"], line["image_display"], line["image"])}
                | {"before": _said(line, "_base"), "after": _said(line, "")}
                for line in questions.sample(min(EXAMPLES, len(questions)), random_state=0).to_dict("records")
            ]
            kinds[kind] = len(questions), examples
        found.append(Changes(cell.cell, kinds))
    return found


def _said(line: dict[str, Any], suffix: str) -> str:
    if pd.isna(line[f"predicted{suffix}"]):
        return f"(unreadable) {line[f'reply{suffix}']}"
    text = line[f"predicted_text{suffix}"]
    return text if pd.notna(text) and text else line[f"predicted{suffix}"]


def _thumbnail(file: str, display: str, key: str) -> str | None:
    """A JPEG in base64; None if the picture that the model saw is no longer there."""
    if pd.isna(file) or not file:
        return None
    try:
        image = render(Picture(Location(file), Display.model_validate_json(display), key))
    except VsxError:
        return None
    if pixel_key(image) != key:
        return None
    image.thumbnail(THUMBNAIL)
    jpeg = io.BytesIO()
    image.save(jpeg, "JPEG", quality=80)
    return base64.b64encode(jpeg.getvalue()).decode()
