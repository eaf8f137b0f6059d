"""The data of the page's answer browser, in compressed blocks that answers.js unpacks only when it needs them."""

import base64
import gzip
import json
import re
from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from vsx_ray.progress import counted
from vsx_ray.report import thumbnails
from vsx_ray.report.analysis import flag, passes_of
from vsx_ray.report.finding import main_first, ranked
from vsx_ray.report.report import Report
from vsx_ray.report.rows import BASE, cell_names
from vsx_ray.report.thumbnails import Source, Thumbnails, stored_thumbnails
from vsx_ray.storage import HASH, Location, digest

FOLDER = "answers"
# The page holds this many bytes of replies itself. Long ones beyond that are files in `FOLDER`.
EMBEDDED_BYTES = 12_000_000
SHOWN = ["id", "unit", "sensor", "task", "question", "history", "choices", "answer", "answer_text"]
PICTURES = ["image", "image_file", "image_display", "pictures"]
RIGHT, WRONG, UNREADABLE, CUT_OFF = "rwuc"


@dataclass(frozen=True)
class AnswerData:
    # What there is to choose from, and the names of the blocks of each cell's pass over a benchmark.
    index: dict[str, Any]
    # By name, in base64.
    blocks: dict[str, str]
    pictures: dict[str, str]


def answer_data(report: Report) -> AnswerData | None:
    """Also brings the `answers` and `thumbnails` folders up to date."""
    blocks: dict[str, str] = {}
    replies: dict[str, str] = {}
    asked: list[_Questions] = []
    passes: dict[str, dict[str, list[str]]] = {}
    for benchmark, cell, graded in counted(
        passes_of(report.manifest, report.predictions), "Packing answers", "tables"
    ):
        table = graded.reindex(columns=[*SHOWN, *PICTURES], fill_value="").fillna("").reset_index(drop=True)
        if not (questions := next((one for one in asked if one.table.equals(table)), None)):
            asked.append(questions := _Questions(table, blocks))
        if not benchmark.blind_of:
            questions.correct.append(graded["correct"].to_numpy(bool))
        own = [questions.block, _add(blocks, _verdicts(graded)), _add(replies, _column(graded["reply"]))]
        passes.setdefault(report.label(benchmark), {})[cell] = own
    found = _thumbnails(report, asked)
    blocks |= _embedded(report, replies)
    if not (benchmarks := main_first(report)):
        return None
    index = {
        "benchmarks": [
            {
                "name": report.label(one),
                "blind": bool(one.blind_of),
                "passes": list(passes[report.label(one)].items()),
            }
            for one in [*benchmarks, *(one for one in report.manifest.benchmarks if one.blind_of)]
            if report.label(one) in passes
        ],
        "names": list(cell_names(report.rows).items()),
        "start": _first_pair(report, passes[report.label(benchmarks[0])]),
        "pictures": report.manifest.report.pictures,
        "lost": found.lost,
        "folder": str(report.folder),
    }
    return AnswerData(index, blocks, {key: _base64(jpeg) for key, jpeg in found.embedded.items()})


class _Questions:
    """Questions that some cells were asked, with a line for each request."""

    def __init__(self, table: pd.DataFrame, blocks: dict[str, str]) -> None:
        self.table = table
        self.correct: list[np.ndarray] = []
        self.sources = [
            [Source(*one) for one in json.loads(several)]
            if several
            else [Source(key, file, display)] * bool(file)
            for key, file, display, several in table[PICTURES].itertuples(index=False)
        ]
        keys = pd.Series([" ".join(one.key for one in sources) for sources in self.sources])
        self.block = _add(
            blocks, {name: _column(table[name]) for name in SHOWN} | {"pictures": _column(keys)}
        )


def _column(values: pd.Series) -> dict[str, list[Any]]:
    """Each distinct text once, and which of them each line has."""
    codes, texts = pd.factorize(values.fillna(""))
    return {"texts": [*map(str, texts.tolist())], "codes": codes.tolist()}


def _verdicts(graded: pd.DataFrame) -> dict[str, Any]:
    unread = graded["predicted"].isna().to_numpy()
    cases = [graded["correct"].to_numpy(bool), unread & flag(graded, "cut_off"), unread]
    verdicts = np.select(cases, [RIGHT, CUT_OFF, UNREADABLE], WRONG)
    # The answer to an open question is its reply, which is in a block of its own.
    return {
        "verdicts": "".join(verdicts.tolist()),
        "labels": _column(graded["predicted"].where(graded["options"] > 0)),
    }


def _add(blocks: dict[str, str], content: Any) -> str:
    text = json.dumps(content, separators=(",", ":")).encode()
    if (name := digest(text)) not in blocks:
        blocks[name] = _base64(gzip.compress(text, compresslevel=4, mtime=0))
    return name


def _base64(content: bytes) -> str:
    return base64.b64encode(content).decode()


def _embedded(report: Report, replies: dict[str, str]) -> dict[str, str]:
    """The others are scripts, since a page that is opened from a disk may load nothing else."""
    folder, room, embedded = report.folder / FOLDER, EMBEDDED_BYTES, {}
    stored = {name for name in folder.sizes() if re.fullmatch(rf"{HASH}\.js", name)}
    for name, block in sorted(replies.items(), key=lambda item: len(item[1])):
        if (room := room - len(block)) >= 0:
            embedded[name] = block
        elif f"{name}.js" not in stored:
            (folder / f"{name}.js").write(f'document.currentScript.dataset.block = "{block}";'.encode())
    for stale in stored - {f"{name}.js" for name in replies if name not in embedded}:
        (folder / stale).delete()
    return embedded


def _thumbnails(report: Report, asked: list[_Questions]) -> Thumbnails:
    if not report.manifest.report.pictures:
        (report.folder / thumbnails.FOLDER).delete()
        return Thumbnails({}, [])
    others = [Location(uri) for uri in report.manifest.compared]
    return stored_thumbnails(report.folder, _most_disputed_first(asked), others)


def _most_disputed_first(asked: list[_Questions]) -> list[Source]:
    """The pictures on which cells disagree are those that a reader looks for."""
    disputes: Counter[str] = Counter()
    sources: dict[str, Source] = {}
    for questions in (one for one in asked if one.correct):
        right = np.mean(questions.correct, axis=0)
        for pictures, dispute in zip(questions.sources, (right * (1 - right)).tolist(), strict=True):
            for source in pictures:
                sources.setdefault(source.key, source)
                disputes[source.key] += dispute
    return [sources[key] for key, _ in disputes.most_common()]


def _first_pair(report: Report, answered: dict[str, list[str]]) -> list[str]:
    """The best row beside its base or, if that has no answers, beside the next."""
    rows = {row.name: row for row in report.rows}
    lines = sorted(ranked(report, main_first(report)[0]), key=lambda line: line["objective"] == BASE)
    best, *others = [cell for line in lines for cell in rows[line["row"]].cells if cell.cell in answered]
    if best.base in answered and best.base != best.cell:
        return [best.base, best.cell]
    return [(others or [best])[0].cell, best.cell]
