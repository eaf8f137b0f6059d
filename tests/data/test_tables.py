import csv
import datetime
import io

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from huggingface_hub import constants
from hypothesis import given
from hypothesis import strategies as st

from vsx_ray.data.spreadsheets import delimited_entries
from vsx_ray.data.tables import rows
from vsx_ray.errors import MissingInput, VsxError

NAMES = ["id", "question", "answer"]


def parquet_tree(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        pq.write_table(pa.table({"name": [name]}), folder / name)


def names(source, split=None):
    return [row.values["name"] for row in rows(str(source), split=split)]


def workbook(file, **sheets):
    book = openpyxl.Workbook()
    for title, table in sheets.items():
        sheet = book.create_sheet(title)
        for row in table:
            sheet.append(row)
    book.save(file)
    return book


@pytest.fixture
def hub_cache(tmp_path, monkeypatch):
    """The snapshot folder of the data set owner/set in an offline hub cache."""
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    repository = tmp_path / "datasets--owner--set"
    (repository / "refs").mkdir(parents=True)
    (repository / "refs" / "main").write_text("a" * 40)
    return repository / "snapshots" / ("a" * 40)


@given(
    st.lists(st.lists(st.text(' a,;|\t"\n'), min_size=3, max_size=3), max_size=5),
    st.sampled_from(",;\t|"),
    st.sampled_from(["", "Thermal questions, second round; draft\r\n\r\n", "sep=;\r\n"]),
)
def test_whatever_a_spreadsheet_writes_comes_back(table, separator, title):
    file = io.StringIO(newline="")
    file.write(title)
    csv.writer(file, delimiter=separator).writerows([NAMES, *table])
    file.seek(0)
    expected = [dict(zip(NAMES, row, strict=True)) for row in table if "".join(row).strip()]
    assert [values for _, values in delimited_entries(file, NAMES)] == expected


def test_rows_above_a_second_header_are_not_taken_for_a_title():
    lines = iter(["id,question,answer\n", "1,a,b\n", "id,question,answer,task\n"])
    assert next(delimited_entries(lines, [*NAMES, "task"]))[0] == 2


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", b"id,question,answer\n1,Why, though?,x\n", "row 2: it has more cells"),
        ("a.csv", b"id,question,answer\n1,a,\n2,b,\n3,Why, though?,\n", "row 4: it has more cells"),
        ("a.csv", b'id,question,answer\n1,"open,x\n2,b,y\n', "row 2: a quotation mark is unmatched"),
        ("a.csv", b"id,answer,answer\n1,2,3\n", "more than one column is called 'answer'"),
        ("a.csv", "id,answer\n1,20 °C\n".encode("cp1252"), "not UTF-8, near .*1,20"),
        ("a.jsonl", b'{"a": 1}\n\n{"a": 1, "a": 2}\n', "row 3: the key 'a' appears twice"),
        ("a.jsonl", b'{"a": 1}\n{"a": \n', "row 2: not JSON"),
        ("a.json", b'[{"a": 1}, 7]', "row 2: it is not a JSON object"),
        ("a.json", b'{"train": [{}], "test": [{}]}', "several lists"),
        ("a.parquet", b"not parquet at all", "Parquet"),
        ("a.xlsx", b"not a workbook, whatever its name says", "not an Excel workbook"),
        ("a.xls", b"old", r"should end in \.jsonl"),
    ],
)
def test_malformed_tables(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(VsxError, match=f"{name}.*{message}"):
        list(rows(str(tmp_path / name), expect=NAMES))


def test_a_cell_may_hold_a_whole_image(tmp_path):
    (tmp_path / "a.tsv").write_text(f"index\timage\n1\t{'A' * 500_000}\n")
    assert len(next(rows(str(tmp_path / "a.tsv"))).values["image"]) == 500_000


def test_a_workbook_is_read_as_shown(tmp_path):
    day = datetime.datetime(2026, 1, 2)
    table = [["My questions"], [], NAMES, [1.0, "a", 0.1 + 0.2], [], [2, day, 0.25]]
    book = workbook(tmp_path / "a.xlsx", notes=[["Written", "today"]], questions=table)
    book["questions"]["C6"].number_format = "0%"
    book.save(tmp_path / "a.xlsx")
    found = [(row.number, *row.values.values()) for row in rows(str(tmp_path / "a.xlsx"), expect=NAMES)]
    assert found == [(4, "1", "a", "0.3"), (6, "2", day, "25%")]


def test_a_second_sheet_of_questions_is_not_dropped(tmp_path):
    workbook(tmp_path / "a.xlsx", thermal=[NAMES, NAMES], depth=[NAMES, NAMES])
    with pytest.raises(VsxError, match="the sheets thermal, depth"):
        list(rows(str(tmp_path / "a.xlsx"), expect=NAMES))


def test_splits_and_configs_are_never_mixed_unasked(tmp_path):
    dev = ["en/dev-00000-of-00002.parquet", "en/dev-00001-of-00002.parquet"]
    parquet_tree(tmp_path, *dev, "en/test-00000-of-00001.parquet", "cn/dev/0000.parquet")
    assert names(tmp_path / "en", "dev") == dev
    assert names(tmp_path / "*", "dev") == ["cn/dev/0000.parquet", *dev]
    for source, split, message in [
        ("en", None, "has the splits dev, test"),
        ("en", "train", "no split 'train', only dev, test"),
        ("", "dev", "several parts: cn/dev, en"),
    ]:
        with pytest.raises(VsxError, match=message):
            names(tmp_path / source, split)


def test_offline_hub_data_comes_from_the_cache(hub_cache):
    parquet_tree(hub_cache, "en/dev-00000-of-00001.parquet", "en/test-00000-of-00001.parquet")
    assert names("hf://datasets/owner/set/en", "dev") == ["en/dev-00000-of-00001.parquet"]
    assert len(names("hf://datasets/owner/set@main/en/test-00000-of-00001.parquet")) == 1


def test_a_hub_set_of_one_unnamed_split_answers_to_any(hub_cache):
    parquet_tree(hub_cache, "VS-TDX.parquet")
    assert names("hf://datasets/owner/set", "train") == names("hf://datasets/owner/set") == ["VS-TDX.parquet"]


@pytest.mark.parametrize("source", ["hf://datasets/topyun/VS-TDX", "no/such/train.jsonl"])
def test_missing_data_is_named_and_sends_nobody_elsewhere(hub_cache, source):
    with pytest.raises(MissingInput, match=source) as error:
        names(source)
    assert "authors" not in str(error.value)
