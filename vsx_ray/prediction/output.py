"""The file of predictions. It appears whole, and replaces only a file that an earlier prediction wrote."""

import csv
import hashlib
import io
import json
import mmap
import sqlite3
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from typing import IO, Any

import pyarrow as pa
import pyarrow.parquet as pq

from vsx_ray.data.cells import well_formed
from vsx_ray.data.sources import suffix_of
from vsx_ray.errors import VsxError
from vsx_ray.models.file_hashes import file_hashes
from vsx_ray.prediction.answering import Answer
from vsx_ray.report.spreadsheets import as_text
from vsx_ray.storage import Location

Row = dict[str, Any]
_TYPES = {"probability": pa.float64(), "cut_off": pa.bool_()}
_ROWS_IN_A_GROUP = 10_000


class Output:
    def __init__(self, file: Location, overwrite: bool) -> None:
        self.file, self._overwrite = file, overwrite
        if suffix_of(file.name) not in _WRITERS:
            raise VsxError(f"The output {file} should end in .csv, .jsonl or .parquet.")
        # Holds the replies so far, and the hashes of what was written here.
        self.state = file.parent / f".{file.name}.vsx"
        self._written = self.state / "written.json"
        self._refuse_another_file()

    @contextmanager
    def writing(self, columns: Sequence[str]) -> Iterator[Rows]:
        """The rows are written when the block ends, unless it raises."""
        self._note([])  # so that a folder which cannot be written to is found now
        rows = Rows()
        try:
            yield rows
            with tempfile.TemporaryFile() as draft:
                ordered = ({name: row.get(name) for name in columns} for row in rows)
                _WRITERS[suffix_of(self.file.name)](draft, columns, ordered)
                draft.flush()
                with mmap.mmap(draft.fileno(), 0, access=mmap.ACCESS_READ) as content:
                    self._refuse_another_file()
                    self._note([hashlib.sha256(content).hexdigest()])
                    self.file.write(content)  # type: ignore[arg-type]
        finally:
            rows.close()

    def _known(self) -> list[str]:
        return (self._written.read_cached_record() or {}).get("hashes", [])

    def _note(self, hashes: list[str]) -> None:
        try:
            self._written.write_record({"hashes": sorted({*self._known(), *hashes})})
        except OSError as error:
            raise VsxError(f"cannot write beside {self.file}: {error}") from error

    def _refuse_another_file(self) -> None:
        if not self.file.exists():
            return
        if not self.file.is_file():
            raise VsxError(f"The output {self.file} is a folder.")
        if self._overwrite or not self.file.size():
            return
        if file_hashes({"": self.file}, None, "Checking the output")[""] not in self._known():
            raise VsxError(
                f"{self.file} was not written by vsx predict, or has been edited since. "
                "Name another file, or replace it with --overwrite."
            )


class Rows:
    """Answers that come in any order and leave in the order of their places. They wait on disk."""

    def __init__(self) -> None:
        self._table = sqlite3.connect("")
        self._table.execute("CREATE TABLE rows (place INTEGER PRIMARY KEY, row TEXT)")

    def add(self, place: int, answer: Answer) -> None:
        row = vars(answer) | dict(zip(image_columns(len(answer.images)), answer.images, strict=False))
        row = {name: well_formed(value) if isinstance(value, str) else value for name, value in row.items()}
        row["probabilities"] = answer.probabilities or None
        self._table.execute("INSERT INTO rows VALUES (?, ?)", (place, json.dumps(row)))

    def __iter__(self) -> Iterator[Row]:
        return (json.loads(row) for (row,) in self._table.execute("SELECT row FROM rows ORDER BY place"))

    def close(self) -> None:
        self._table.close()


def image_columns(count: int) -> list[str]:
    return ["image", *(f"image_{number}" for number in range(2, count + 1))]


def _flat(value: Any) -> Any:
    return json.dumps(value, ensure_ascii=False) if isinstance(value, dict) else value


def _write_csv(file: IO[bytes], columns: Sequence[str], rows: Iterator[Row]) -> None:
    text = io.TextIOWrapper(file, "utf-8", newline="")
    writer = csv.writer(text)
    writer.writerow(columns)
    for row in rows:
        writer.writerow(as_text(one) if isinstance(one, str) else _flat(one) for one in row.values())
    text.detach()


def _write_json_lines(file: IO[bytes], columns: Sequence[str], rows: Iterator[Row]) -> None:
    file.writelines(json.dumps(row, ensure_ascii=False).encode() + b"\n" for row in rows)


def _write_parquet(file: IO[bytes], columns: Sequence[str], rows: Iterator[Row]) -> None:
    schema = pa.schema([(name, _TYPES.get(name, pa.string())) for name in columns])
    flat = ({name: _flat(value) for name, value in row.items()} for row in rows)
    with pq.ParquetWriter(file, schema) as writer:
        while group := list(islice(flat, _ROWS_IN_A_GROUP)):
            writer.write_table(pa.Table.from_pylist(group, schema))


_WRITERS = {"csv": _write_csv, "jsonl": _write_json_lines, "parquet": _write_parquet}
