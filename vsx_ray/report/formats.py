"""Tables as CSV, Markdown and LaTeX. In each, users' text stays text."""

import re
from collections.abc import Iterable, Sequence

from pylatexenc.latexencode import unicode_to_latex

from vsx_ray.report.table import Entry, Table

_MARKDOWN = re.compile(r"[\\`*\[\]<>|&~$#]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.|@")
_LIMITS = "Small figures are the limits of the interval."
# What pdfLaTeX can set with no further package. Anything else is written as its code point.
_NO_GLYPH = re.compile("[^ -~À-ÏÑ-Ýß-ïñ-ýÿα-ξπ-ω°−–†‡§“”]")


def markdown_text(text: str) -> str:
    return _MARKDOWN.sub(r"\\\g<0>", " ".join(text.split()))


def to_markdown(title: str, finding: Sequence[str], tables: Iterable[Table], notes: Sequence[str]) -> str:
    lines = [f"# {markdown_text(title)}", "", markdown_text(" ".join(finding)), ""]
    for table in tables:
        headings = ["", *map(markdown_text, table.columns.values())]
        rows = [headings, [":--", *["--:"] * len(table.columns)]]
        for heading, block in table.blocks.items():
            if heading:
                rows.append([f"***{markdown_text(heading)}***", *[""] * len(table.columns)])
            for name, entries in block:
                rows.append(
                    [markdown_text(name), *(_markdown(entries.get(key, Entry())) for key in table.columns)]
                )
        lines += [f"## {markdown_text(table.title)}", "", *(f"| {' | '.join(row)} |" for row in rows), ""]
        lines += [markdown_text(" ".join(table.notes)), ""]
    return "\n".join([*lines, *(f"Note: {markdown_text(note)}\n" for note in notes)])


def _markdown(entry: Entry) -> str:
    value = f"**{entry.text}**" if entry.bold else markdown_text(entry.text)
    value += markdown_text(entry.mark) + (" ({}, {})".format(*entry.interval) if entry.interval else "")
    return f"{value}, {markdown_text(entry.remark)}" if entry.remark else value


def latex_text(text: str) -> str:
    plain = _NO_GLYPH.sub(lambda found: f"[U+{ord(found[0]):04X}]", " ".join(text.split()))
    return unicode_to_latex(plain, replacement_latex_protection="braces-all").replace("|", r"{\textbar}")


def to_latex(tables: Iterable[Table], notes: Sequence[str] = ()) -> str:
    lines = [
        r"% Needs \usepackage{booktabs,graphicx}.",
        *(f"% Note: {' '.join(note.split())}" for note in notes),
    ]
    for table in tables:
        width = len(table.columns) + 1
        headings = [r"\\".join(map(latex_text, heading.split(" ", 1))) for heading in table.columns.values()]
        body = [" & " + " & ".join(rf"\shortstack{{{heading}}}" for heading in headings) + r" \\"]
        for heading, block in table.blocks.items():
            body.append(r"\midrule")
            if heading:
                body.append(rf"\multicolumn{{{width}}}{{l}}{{\emph{{{latex_text(heading)}}}}} \\")
            for name, entries in block:
                # The braces keep a name that starts with [ or * from being read as an argument of \\.
                cells = [
                    f"{{{latex_text(name)}}}",
                    *(_latex(entries.get(key, Entry())) for key in table.columns),
                ]
                body.append(" & ".join(cells) + r" \\")
        lines += [
            r"\begin{table*}[tp]",
            r"\centering\small",
            rf"\caption{{{latex_text(' '.join([table.title + '.', *table.notes, _LIMITS]))}}}",
            r"\smallskip",
            r"\resizebox*{!}{\ifdim\totalheight>.8\textheight.8\textheight\else\totalheight\fi}{%",
            r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
            r"\renewcommand{\arraystretch}{1.25}%",
            rf"\begin{{tabular}}{{l{'r' * (width - 1)}}}",
            r"\toprule",
            *body,
            r"\bottomrule",
            r"\end{tabular}}}",
            r"\end{table*}",
            "",
        ]
    return "\n".join(lines)


def _latex(entry: Entry) -> str:
    value = rf"\textbf{{{entry.text}}}" if entry.bold else latex_text(entry.text)
    if entry.mark:
        value += rf"\textsuperscript{{{latex_text(entry.mark)}}}"
    if entry.interval:
        low, high = (limit.replace("−", "-") for limit in entry.interval)
        value += rf"\,${{}}_{{{low}}}^{{{high}}}$"
    if entry.remark:
        value += rf" {{\scriptsize {latex_text(entry.remark)}}}"
    return value
