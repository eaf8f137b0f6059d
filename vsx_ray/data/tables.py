"""Rows from the table formats that question sets and benchmarks come in."""

import io
import json
from collections import Counter
from collections.abc import Collection, Generator, Iterable, Iterator
from itertools import chain
from typing import IO, Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from vsx_ray.data.cells import well_formed
from vsx_ray.data.sources import TABLE_SUFFIXES, suffix_of, table_files
from vsx_ray.data.spreadsheets import Entry, delimited_entries, workbook_entries
from vsx_ray.errors import Problems, VsxError
from vsx_ray.storage import Location

_READ_BYTES = 2**20
# Few, since each may hold images.
_PARQUET_ROWS_AT_ONCE = 64


class TableRow(NamedTuple):
    # The line of a JSON Lines file, the row of a spreadsheet or the position in a list, from 1.
    number: int
    # Cells of CSV, TSV and XLSX are text ("" when empty), but for dates. JSON and Parquet keep their types.
    values: dict[str, Any]
    file: Location


def rows(
    source: str,
    *,
    split: str | None = None,
    expect: Collection[str] = (),
    problems: Problems | None = None,
) -> Generator[TableRow]:
    """Stream a file, a folder of Parquet files or a hub data set.

    `expect` names columns by which to know the header of a spreadsheet that has a title above it.
    A malformed row is noted in `problems`; without that, it raises VsxError.
    """
    for file in table_files(source, split):
        for number, values in _entries(file, expect):
            if isinstance(values, dict):
                yield TableRow(number, values, file)
            elif problems is not None:
                problems.add(file, values, number)
            else:
                raise VsxError(f"{file}, row {number}: {values}")


def text_in(file: Location) -> str:
    try:
        return file.read().decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise VsxError(
            f"{file} is not UTF-8 text ({error.reason} at byte {error.start}). Save it as UTF-8."
        ) from None


def json_of(text: str, file: Location) -> Any:
    try:
        return json.loads(text)
    except ValueError as error:
        raise VsxError(f"{file} is not valid JSON: {error}") from None


def _entries(file: Location, expect: Collection[str]) -> Iterator[Entry]:
    try:
        with file.open() as stream:
            if not stream.size():
                return
            match suffix_of(file.name):
                case "parquet":
                    yield from _parquet_entries(stream)
                case "xlsx":
                    yield from workbook_entries(stream, expect)
                case "csv" | "tsv":
                    yield from delimited_entries(_lines(stream), expect)
                case "json":
                    yield from _json_entries("".join(_lines(stream)))
                case "jsonl" | "ndjson":
                    yield from _json_lines_entries(_lines(stream))
                case _:
                    raise VsxError(f"its name should end in .{', .'.join(TABLE_SUFFIXES)}")
    except (VsxError, OSError, pa.ArrowException) as error:
        raise VsxError(f"{file}: {error}") from error


def _lines(stream: IO[bytes]) -> Iterator[str]:
    buffered = io.BufferedReader(stream, _READ_BYTES)  # type: ignore[type-var]
    try:
        yield from io.TextIOWrapper(buffered, encoding="utf-8-sig", newline="")
    except UnicodeDecodeError as error:
        near = error.object[max(0, error.start - 30) : error.end + 10].decode(errors="replace")
        raise VsxError(f'it is not UTF-8, near {near!r}. Save it as UTF-8 ("CSV UTF-8" in Excel).') from None


def _parquet_entries(stream: pa.NativeFile) -> Iterator[Entry]:
    table = pq.ParquetFile(stream, buffer_size=_READ_BYTES, pre_buffer=False)
    batches = table.iter_batches(_PARQUET_ROWS_AT_ONCE, use_threads=False)
    return enumerate(chain.from_iterable(batch.to_pylist() for batch in batches), 1)


def _json_entries(text: str) -> Iterator[Entry]:
    """A list of objects, alone or as the only list in an object. JSON Lines is often named .json too."""
    if not text.strip():
        return
    try:
        content = _JSON.decode(text)
    except json.JSONDecodeError as error:
        if error.msg != "Extra data" or text.lstrip().startswith("["):
            raise VsxError(f"line {error.lineno}, column {error.colno}: not JSON ({error.msg})") from None
        yield from _json_lines_entries(io.StringIO(text))
        return
    except (ValueError, RecursionError) as error:
        raise VsxError(str(error)) from None
    if isinstance(content, dict):
        lists = {key: value for key, value in content.items() if _is_list_of_objects(value)}
        if len(lists) > 1:
            raise VsxError(f"it holds several lists ({', '.join(lists)}); save each as a file")
        content = next(iter(lists.values()), [content])
    if not isinstance(content, list):
        raise VsxError("it should hold a list of objects")
    for number, values in enumerate(content, 1):
        yield number, _object_or_cause(values)


def _json_lines_entries(lines: Iterable[str]) -> Iterator[Entry]:
    for number, line in enumerate(lines, 1):
        if number == 1 and line.lstrip().startswith("["):
            yield from _json_entries(line + "".join(lines))
        elif line.strip():
            try:
                yield number, _object_or_cause(_JSON.decode(line))
            except json.JSONDecodeError as error:
                yield number, f"not JSON at column {error.colno} ({error.msg})"
            except (ValueError, RecursionError) as error:
                yield number, str(error)


def _is_list_of_objects(value: Any) -> bool:
    return isinstance(value, list) and any(isinstance(item, dict) for item in value)


def _object_or_cause(value: Any) -> dict[str, Any] | str:
    return value if isinstance(value, dict) else "it is not a JSON object"


def _without_repeated_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    values = {well_formed(key): value for key, value in pairs}
    if len(values) < len(pairs):
        raise ValueError(f"the key {Counter(key for key, _ in pairs).most_common(1)[0][0]!r} appears twice")
    return values


_JSON = json.JSONDecoder(object_pairs_hook=_without_repeated_keys)
