"""What all plots share: colours, and a grid of panels with room for all its text."""

import io
import math
import textwrap
from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.textpath import text_to_path
from matplotlib.ticker import MaxNLocator

from vsx_ray.report.rows import ADAPTER, BASE, SFT

STYLE: dict[Any, Any] = {
    "font.size": 9,
    "axes.titlesize": 9,
    "axes.titley": 1.0,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "axes.formatter.useoffset": False,
    "legend.frameon": False,
    "text.parse_math": False,
    "pdf.fonttype": 42,
    "svg.fonttype": "none",
    "svg.hashsalt": "vsx",
}
# Far apart in hue or in lightness. Each also has a marker of its own, for print and for colour-blind readers.
OBJECTIVES = {
    BASE: ("#777777", "o"), SFT: ("#E69F00", "s"), "dna": ("#0072B2", "o"), "dpo": ("#009E73", "^"),
    "ipo": ("#CC79A7", "v"), "simpo": ("#332288", "D"), "orpo": ("#A01010", "P"), ADAPTER: ("#000000", "X"),
}  # fmt: skip
SPARE = [("#56B4E9", "<"), ("#808000", ">"), ("#7A4B2A", "p"), ("#E7298A", "h"), ("#00585E", "*")]
DASHES = ["-", "--", ":", "-."]
TITLE_SIZE = 11.5
# Lengths are in inches.
WIDTH, EDGE, GAP, LINE = 10, 0.15, 0.3, 0.16
# Room for an axis's numbers and label.
BELOW, BESIDE = 0.5, 0.75
LEGEND_KEY, LONGEST_LABEL = 0.65, 3.2


class Looks:
    """A colour and a marker for each objective of a report, the same in all its plots."""

    def __init__(self, objectives: Sequence[str]) -> None:
        others = sorted(set(objectives) - OBJECTIVES.keys())
        self._looks = OBJECTIVES | {name: SPARE[place % len(SPARE)] for place, name in enumerate(others)}

    def __getitem__(self, objective: str) -> dict[str, Any]:
        return dict(zip(("color", "marker"), self._looks[objective], strict=True))

    def of_series(self, objectives: Sequence[str]) -> list[dict[str, Any]]:
        """Series of one objective differ in dashes and fill or, where there is no other objective, in colour."""
        wheel = [*list(OBJECTIVES.values())[1:], *SPARE]
        is_alone = len(objectives) > 1 and len(set(objectives)) == 1
        looks = []
        for place, objective in enumerate(objectives):
            colour, marker = wheel[place % len(wheel)] if is_alone else self._looks[objective]
            variant = place // len(wheel) if is_alone else objectives[:place].count(objective)
            marker = marker if variant < 2 else wheel[(variant // 2 + 5) % len(wheel)][1]
            fill = "white" if variant % 2 else colour
            looks.append(
                {"color": colour, "marker": marker, "mfc": fill, "ls": DASHES[variant % len(DASHES)]}
            )
        return looks


@cache
def text_width(text: str, size: float = 9) -> float:
    font = FontProperties(size=size)
    widths = (text_to_path.get_text_width_height_descent(line, font, False)[0] for line in text.split("\n"))
    return max(widths) / 72


def wrapped(text: str, width: float, size: float = 9) -> str:
    lines = text = " ".join(text.split())
    letters = len(text)
    while (widest := text_width(lines, size)) > width and letters > 1:
        letters = max(min(letters - 1, int(letters * width / widest)), 1)
        lines = textwrap.fill(text, letters)
    return lines


def _lines(texts: Sequence[str]) -> int:
    return max((text.count("\n") + 1 for text in texts), default=0)


class Sheet:
    """A figure with a panel for each title, whose margins are worked out from its text.

    Matplotlib's own layout lets titles collide and legends overflow, and it draws everything twice.
    """

    def __init__(
        self,
        titles: Sequence[str],
        *,
        xlabel: str,
        ylabel: str = "",
        rows: Sequence[str] = (),
        ticks: Sequence[str] = (),
        columns: int = 4,
        height: float = 2.3,
        sharex: bool = True,
    ) -> None:
        """`rows` names the places 0, 1, ... down the y axis, and `ticks` those along the x axis."""
        rows = [wrapped(name, LONGEST_LABEL) for name in rows]
        self._left = EDGE + (max(map(text_width, rows)) + 0.15 if rows else BESIDE)
        most = min(columns, int((WIDTH - self._left) // 1.6))
        self._down = math.ceil(len(titles) / most)
        self._across = math.ceil(len(titles) / self._down)
        self._width = min((WIDTH - self._left - EDGE) / self._across - GAP, 6)
        self._height = 0.1 + len(rows) * (0.07 + LINE * _lines(rows)) if rows else height
        self._height = max(self._height, text_width(ylabel))
        titles, xlabel = [wrapped(title, self._width) for title in titles], wrapped(xlabel, self._width)
        ticks = [wrapped(tick, 1.5) for tick in ticks]
        is_turned = bool(ticks) and max(map(text_width, ticks)) + 0.05 > self._width / len(ticks)
        self._above = 0.1 + LINE * _lines(titles)
        self._below = BELOW + LINE * (_lines([xlabel]) - 1)
        self._below += max(map(text_width, ticks)) if is_turned else LINE * max(_lines(ticks) - 1, 0)

        self.figure = Figure()
        self.panels: list[Axes] = []
        for place, title in enumerate(titles):
            first = self.panels[0] if self.panels else None
            panel = self.figure.add_axes((0, 0, 1, 1), sharey=first, sharex=first if sharex else None)
            self.panels.append(panel)
            panel.set(title=title, xlabel=xlabel, ylabel="" if place % self._across else ylabel)
            panel.tick_params(labelleft=not place % self._across, labelrotation=0)
            panel.xaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5, 10], integer=xlabel == "step"))
            if ticks:
                # Where even turned labels would touch, some are left out.
                every = math.ceil(len(ticks) * LINE * _lines(ticks) / self._width) if is_turned else 1
                panel.set_xticks(range(0, len(ticks), every), ticks[::every], rotation=90 * is_turned)
                panel.set_xlim(-0.5, len(ticks) - 0.5)
            if rows:
                panel.set_yticks(range(len(rows)), rows)
                panel.set_ylim(len(rows) - 0.5, -0.5)
                panel.tick_params(left=False)

    def files(self, title: str) -> tuple[bytes, bytes]:
        """SVG and PDF, with the title and a legend of all that has a label."""
        width = max(self._left + self._across * (self._width + GAP) + EDGE, 6)
        title = wrapped(title, width - 2 * EDGE, TITLE_SIZE)
        top, pitch = 0.2 + 0.2 * _lines([title]), self._above + self._height + self._below
        height = top + self._down * pitch + self._add_legend(width)
        self.figure.set_size_inches(width, height)
        # Not bold: embedding a second font in the PDF takes as long as drawing the figure.
        self.figure.suptitle(title, size=TITLE_SIZE, y=1 - 0.1 / height)
        for place, panel in enumerate(self.panels):
            down, across = divmod(place, self._across)
            x, y = self._left + across * (self._width + GAP), height - top - (down + 1) * pitch + self._below
            panel.set_position((x / width, y / height, self._width / width, self._height / height))
        svg, pdf = io.BytesIO(), io.BytesIO()
        self.figure.savefig(svg, format="svg", metadata={"Date": None})
        self.figure.savefig(pdf, format="pdf", metadata={"CreationDate": None})
        return svg.getvalue(), pdf.getvalue()

    def _add_legend(self, width: float) -> float:
        """Returns its height."""
        handles = {
            label: handle
            for panel in self.panels
            for handle, label in zip(*panel.get_legend_handles_labels(), strict=True)
        }
        if not handles:
            return 0
        labels = [wrapped(label, LONGEST_LABEL) for label in handles]
        fitting = int((width - 2 * EDGE) // (max(map(text_width, labels)) + LEGEND_KEY))
        down = math.ceil(len(labels) / fitting)
        self.figure.legend(handles.values(), labels, loc="lower center", ncols=math.ceil(len(labels) / down))
        return 0.15 + down * (0.06 + LINE * _lines(labels))


# Each plot's file name, title and figure.
Plots = Iterator[tuple[str, str, Sheet]]
