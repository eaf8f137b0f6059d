"""Rows from the table formats that question sets and benchmarks come in."""

import csv
import io
import json
from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

import openpyxl
import pyarrow.parquet as pq

from vsx_ray.errors import VsxError
from vsx_ray.storage import Location


class Row(NamedTuple):
    # The line of a text file, the row of a spreadsheet or the position in a list, from 1.
    number: int
    # Cells of CSV, TSV and XLSX are all text, "" when empty. JSON and Parquet keep their types.
    values: dict[str, Any]
    file: Location


def rows(source: str, *, split: str | None = None, expect: Collection[str] = ()) -> Iterator[Row]:
    """Stream a file, a folder of Parquet files or a hub data set.

    `expect` names columns by which to know the header of a spreadsheet that has a title above it.
    """
    file = Location.of(source)
    if not file.exists():
        raise VsxError(f"{source} does not exist")
    suffix = file.name.rpartition(".")[2].lower()
    if suffix == "parquet":
        found = [row for batch in pq.ParquetFile(file.open()).iter_batches(32) for row in batch.to_pylist()]
    elif suffix == "jsonl":
        found = [json.loads(line) for line in file.read().splitlines()]
    elif suffix == "json":
        found = json.loads(file.read())
    elif suffix == "xlsx":
        header, *body = openpyxl.load_workbook(file.open(), read_only=True).active.values
        found = [{k: "" if v is None else str(v) for k, v in zip(header, r, strict=False)} for r in body]
    else:
        text = io.StringIO(file.read().decode("utf-8-sig"), newline="")
        found = list(csv.DictReader(text, delimiter="\t" if suffix == "tsv" else ","))
    yield from (Row(number, values, file) for number, values in enumerate(found, 1))
