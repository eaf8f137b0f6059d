"""A person answers a benchmark, with the options in the order that models see."""

import json
from pathlib import Path
from typing import Any

from vsx_ray.build import journal
from vsx_ray.config.evaluation import BenchmarkSource, EvalSettings
from vsx_ray.data.cells import text_of
from vsx_ray.data.image_store import ImageStore
from vsx_ray.data.record import with_roles
from vsx_ray.errors import VsxError
from vsx_ray.evaluation.benchmark import load_benchmark
from vsx_ray.evaluation.grading import grade_texts
from vsx_ray.evaluation.item import Item
from vsx_ray.evaluation.layouts import named_layout
from vsx_ray.evaluation.protocols import passes
from vsx_ray.identity import quiz_key
from vsx_ray.storage import identity


def _mark(item: Item) -> str:
    earlier = [": ".join(turn) for turn in with_roles(item.history or ())]
    return quiz_key(item.id, "\n".join([*earlier, item.prompt]), item.answers, item.pictures)


class Quiz:
    """Each answer is appended to `file` as a graded row, the form in which `vsx score` reads a sweep's."""

    def __init__(self, source: BenchmarkSource, image_store: ImageStore, file: Path) -> None:
        benchmark = load_benchmark("quiz", source, image_store)
        items = passes(benchmark, EvalSettings(benchmarks={"quiz": source}))
        self.layout, self.file = named_layout(benchmark.layout), file
        # Mixed, so that one question about an image does not prepare the next.
        self.items = sorted(items, key=lambda item: identity(item.id))
        answered = _first_answers(file)
        if answered.keys() - set(map(_mark, items)):
            raise VsxError(
                f"{file} answers other questions than these: the file, --sensors or --sample has changed. "
                "Restore that, or start afresh with another --reviewer or --folder."
            )
        self._open = [item for item in reversed(self.items) if _mark(item) not in answered]

    def done(self) -> int:
        return len(self.items) - len(self._open)

    def current(self) -> Item | None:
        return self._open[-1] if self._open else None

    def answer(self, item: Item, reply: str) -> None:
        """`reply` is an option's label or, where there are none, free text. A first answer stands."""
        if item.choices and reply not in item.choices:
            raise VsxError(f"{reply} is not one of the options")
        reply = text_of(reply, "the answer")
        if item is self.current():
            row = json.loads(grade_texts(self.layout, [(item, reply)], "strict").iloc[0].to_json())
            journal.append(self.file, row | {"mark": _mark(item)})
            self._open.pop()


def _first_answers(file: Path) -> dict[str, dict[str, Any]]:
    """A file with a question answered twice cannot be scored, so later answers move to a hidden one."""
    entries = list(journal.entries(file))
    first: dict[str, dict[str, Any]] = {}
    for entry in entries:
        if first.setdefault(entry["mark"], entry) is not entry:
            journal.append(file.with_name(f".{file.stem}.repeats"), entry)
    if len(first) < len(entries):
        journal.rewrite(file, first.values())
    return first
