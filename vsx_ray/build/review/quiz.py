"""A person answers a benchmark, with the options in the order that models see."""

import json
from pathlib import Path

from vsx_ray.build import journal
from vsx_ray.config.evaluation import BenchmarkSource, EvalSettings
from vsx_ray.data.image_store import ImageStore
from vsx_ray.errors import VsxError, some
from vsx_ray.evaluation.benchmark import load_benchmark
from vsx_ray.evaluation.grading import grade_texts
from vsx_ray.evaluation.item import Item
from vsx_ray.evaluation.layouts import named_layout
from vsx_ray.evaluation.protocols import passes
from vsx_ray.identity import quiz_key
from vsx_ray.storage import identity


def _mark(item: Item) -> str:
    return quiz_key(item.id, item.prompt, item.answers, item.pictures)


class Quiz:
    """Each answer is appended to `file` as a graded row, the form in which `vsx score` reads a sweep's."""

    def __init__(self, source: BenchmarkSource, image_store: ImageStore, file: Path) -> None:
        benchmark = load_benchmark("quiz", source, image_store)
        items = passes(benchmark, EvalSettings(benchmarks={"quiz": source}))
        if unfit := [item.id for item in items if not item.choices]:
            raise VsxError(f"A quiz needs options, and these questions are open: {some(unfit)}.")
        self.layout, self.file = named_layout(benchmark.layout), file
        # Mixed, so that one question about an image does not prepare the next.
        self.items = sorted(items, key=lambda item: identity(item.id))
        answered = {entry["mark"] for entry in journal.entries(file)}
        if answered - set(map(_mark, items)):
            raise VsxError(
                f"{file} answers other questions than these: the file, --sensors or --sample has changed. "
                "Restore that, or start afresh with another --reviewer or --folder."
            )
        self._open = [item for item in reversed(self.items) if _mark(item) not in answered]

    def done(self) -> int:
        return len(self.items) - len(self._open)

    def current(self) -> Item | None:
        return self._open[-1] if self._open else None

    def answer(self, item: Item, label: str) -> None:
        """A first answer stands, even if another tab still shows the question."""
        if item is self.current():
            row = json.loads(grade_texts(self.layout, [(item, label)], "strict").iloc[0].to_json())
            journal.append(self.file, row | {"mark": _mark(item)})
            self._open.pop()
