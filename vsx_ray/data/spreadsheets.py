"""CSV, TSV and XLSX as spreadsheets save them: any separator, a title above the header, empty rows."""

import csv
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import closing
from itertools import chain, islice
from statistics import mode
from typing import IO, Any
from xml.etree.ElementTree import ParseError
from zipfile import BadZipFile

from vsx_ray.data.limits import MAX_CELL_CHARACTERS
from vsx_ray.data.names import fold
from vsx_ray.errors import VsxError

# A row's number, and its values or else what is wrong with it.
Entry = tuple[int, dict[str, Any] | str]

_SEPARATORS = ",;\t|"
_HEADER_WITHIN_ROWS = 30
_HEADER_CHARACTERS = 20_000
_TOO_MANY_CELLS = "it has more cells than the header; is a separator not in quotes, or a column unnamed?"


def delimited_entries(lines: Iterator[str], expect: Collection[str]) -> Iterator[Entry]:
    csv.field_size_limit(MAX_CELL_CHARACTERS)
    head = list(islice(lines, _HEADER_WITHIN_ROWS))

    def split(separator: str) -> list[list[str]]:
        return [next(csv.reader([line[:_HEADER_CHARACTERS]], delimiter=separator), []) for line in head]

    separator = max(_SEPARATORS, key=lambda separator: _find_header(split(separator), expect)[0])
    sample = split(separator)
    top, header = _find_header(sample, expect)[1:]
    # Some programs end every row but the header with a separator.
    width = max(len(header), mode([len(cells) for cells in sample[top + 1 :] if _any_filled(cells)] or [0]))
    # Spaces after separators are layout only if the header has them; a model's reply may start with one.
    is_padded = len(header) > 1 and header[1].startswith(" ")
    reader = csv.reader(
        chain(head[top:], lines), delimiter=separator, skipinitialspace=is_padded, strict=True
    )

    def records() -> Iterator[Sequence[Any] | str]:
        while True:
            try:
                cells = next(reader)
                yield _TOO_MANY_CELLS if len(cells) > width and _any_filled(cells) else cells
            except StopIteration:
                return
            except csv.Error as error:
                yield f"a quotation mark is unmatched, or a cell is too long ({error})"

    return _under_header(enumerate(records(), top + 1))


def workbook_entries(file: IO[bytes], expect: Collection[str]) -> Iterator[Entry]:
    import openpyxl

    try:
        with closing(openpyxl.load_workbook(file, read_only=True, data_only=True)) as book:
            tables = []
            for sheet in book.worksheets:
                # The size that a file declares is often wrong, and would cut rows off.
                sheet.reset_dimensions()
                head = [_cells(row) for row in islice(sheet.rows, _HEADER_WITHIN_ROWS)]
                fit, top, _ = _find_header(head, expect)
                tables.append((fit, sheet, top))
            best, sheet, top = max(tables, key=lambda table: table[0][0])
            rivals = [other.title for fit, other, _ in tables if fit[0] >= max(2, best[0])]
            if len(rivals) > 1:
                raise VsxError(f"the sheets {', '.join(rivals)} all hold such rows; save each as a file")
            yield from _under_header(islice(enumerate(map(_cells, sheet.rows), 1), top, None))
    except (BadZipFile, KeyError, ParseError) as error:
        raise VsxError(f"it is not an Excel workbook, or is damaged ({error})") from error


def _cells(row: Iterable[Any]) -> list[Any]:
    return [_as_shown(cell) for cell in row]


def _as_shown(cell: Any) -> Any:
    """Text, except for dates: they stay dates, as Excel makes them out of answers such as 1/2."""
    if cell.value is None:
        return ""
    if cell.is_date:
        return cell.value
    if cell.data_type != "n":
        return str(cell.value)
    return f"{cell.value * 100:.15g}%" if re.search(r"[0#] ?%", cell.number_format) else f"{cell.value:.15g}"


def _find_header(
    head: Sequence[Sequence[Any]], expect: Collection[str]
) -> tuple[tuple[int, ...], int, Sequence[Any]]:
    """The first row with expected names, else the first with several cells: its fit, index and cells."""
    wanted = {fold(name) for name in expect}

    def fit(index: int) -> tuple[int, ...]:
        names = [name for cell in head[index] if (name := fold(str(cell)[:100]))]
        known = len(wanted.intersection(names))
        # Three are proof enough. Preferring a fuller header further down would drop the rows above it.
        return min(known, 3) if known > 1 else 0, min(len(names), 2), -index, len(names)

    top = max(range(len(head)), key=fit, default=None)
    return ((0,), 0, []) if top is None else (fit(top), top, head[top])


def _under_header(records: Iterator[tuple[int, Sequence[Any] | str]]) -> Iterator[Entry]:
    number, header = next(records, (0, []))
    if isinstance(header, str):
        raise VsxError(f"row {number}: {header}")
    names = [str(cell).strip() for cell in header]
    while names and not names[-1]:
        names.pop()
    if repeated := [name for name, count in Counter(names).items() if name and count > 1]:
        raise VsxError(f"row {number}: more than one column is called {repeated[0]!r}")
    for number, cells in records:
        if isinstance(cells, str):
            yield number, cells
        elif _any_filled(cells[len(names) :]):
            yield number, _TOO_MANY_CELLS
        elif _any_filled(cells):
            padded = chain(cells, [""] * len(names))
            yield number, {name: cell for name, cell in zip(names, padded, strict=False) if name}


def _any_filled(cells: Sequence[Any]) -> bool:
    return any(str(cell).strip() for cell in cells)
