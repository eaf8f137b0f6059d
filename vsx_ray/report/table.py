"""A table that readers see, which the terminal, HTML, Markdown and LaTeX each print in their way."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from vsx_ray.report.analysis import UNDECIDED

TIED, SIGNIFICANT, PARTIAL, UNREADABLE = "†", "*", "‡", "§"
SAME = "same answers"
Line = Mapping[str, Any]


@dataclass(frozen=True, slots=True)
class Entry:
    text: str = "–"
    interval: tuple[str, str] | None = None
    mark: str = ""
    bold: bool = False
    # A few words in small print.
    remark: str = ""


@dataclass
class Table:
    title: str
    # Keys and headings of the columns after the row's name.
    columns: dict[str, str]
    # By the heading of their block ("" for none), the lines: a name, and entries by column key.
    blocks: dict[str, list[tuple[str, dict[str, Entry]]]]
    notes: list[str] = field(default_factory=list)

    @property
    def entries(self) -> list[Entry]:
        return [one for block in self.blocks.values() for _, row in block for one in row.values()]

    def has_mark(self, mark: str) -> bool:
        return any(mark in one.mark for one in self.entries)


def accuracy_entry(line: Line) -> Entry:
    mark = TIED * bool(line["tied"]) + PARTIAL * bool(line["missing_tasks"])
    interval = f"{line['ci_low']:.1f}", f"{line['ci_high']:.1f}"
    return Entry(f"{line['accuracy']:.1f}", interval, mark, bool(line["best"]))


def difference_entry(line: Line) -> Entry:
    mark = SIGNIFICANT * (line["finding"] != UNDECIDED) + UNREADABLE * bool(line["mostly_unreadable"])
    remarks = [SAME] * (line["disagreement"] == 0)
    remarks += [f"{line['seeds']} of {line['seeds_finished']} seeds"] * (
        line["seeds"] < line["seeds_finished"]
    )
    interval = signed(line["ci_low"]), signed(line["ci_high"])
    return Entry(signed(line["difference"]), interval, mark, remark=", ".join(remarks))


def difference_notes(table: Table) -> list[str]:
    """What the marks and remarks of `difference_entry` mean, for those that the table has."""
    remarks = " ".join(one.remark for one in table.entries)
    notes = {
        f"{UNREADABLE} Mostly from questions where one of the two gave an unreadable or cut-off reply.": (
            table.has_mark(UNREADABLE)
        ),
        "Same answers: the two got exactly the same questions right. The interval is not zero because they "
        "could still differ on other images, and it narrows with more of them.": SAME in remarks,
        "A difference uses only the seeds that both rows finished, and says so where those are fewer.": (
            "seeds" in remarks
        ),
    }
    return [note for note, applies in notes.items() if applies]


def signed(value: float) -> str:
    return f"{value:+z.1f}".replace("-", "−")
