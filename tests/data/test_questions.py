import base64
import json
import re
from dataclasses import astuple

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyarrow import fs

from vsx_ray import storage
from vsx_ray.data.cells import items_of
from vsx_ray.data.image_store import ImageStore
from vsx_ray.data.questions import inspect_questions, read_questions
from vsx_ray.data.sensors import Sensors
from vsx_ray.errors import VsxError

FIRST = {
    "id": "1",
    "image": "img/0.png",
    "sensor": "xray",
    "task": "counting",
    "question": "How many, roughly?",
    "answer": "2",
    "negatives": ["0", "3"],
}
SECOND = FIRST | {
    "id": "2",
    "image": "img/1.png",
    "task": "description",
    "question": "A café?",
    "answer": "None",
    "negatives": ["NA", "Yes"],
}


def lines(*records):
    return "".join(json.dumps(record) + "\n" for record in records)


def content_of(questions):
    return [(question.id, question.image_key, *astuple(question)[2:7]) for question in questions]


@pytest.fixture
def write(folder):
    def save(text, name="q.jsonl"):
        (folder / name).write_bytes(text.encode())
        return str(folder / name)

    return save


@pytest.fixture
def clean(write, image_store):
    questions = read_questions(write(lines(FIRST, SECOND), "clean.jsonl"), image_store)
    assert astuple(questions[1])[2:7] == ("xray", "description", "A café?", "None", ("NA", "Yes"))
    return content_of(questions)


AS_PEOPLE_SAVE_THEM = {
    "excel.csv": "\ufeffBaggage questions;;;;;;;;\r\n;;;;;;;;\r\n"
    "ID;Image;Sensor ;Task;Question;Answer;Negative 10;Negative 2;Negative 11\r\n"
    "1;img\\0.png;X-ray;Count;How many, roughly?;2;3;0;\r\n;;;;;;;;\r\n"
    "2;.\\img\\1.png;X Ray;Scene Description; A\xa0cafe\u0301? ;None;Yes;NA;\r\n\r\n",
    "pandas.csv": ",id,image,sensor,task,question,answer,negatives\n"
    '0,1,img/0.png,xray,counting,"How many, roughly?",2.0,"[0, 3]"\n'
    "1,2,img/1.png,xray,description,A café?,None,['NA' 'Yes']\n",
    "typed.CSV": "id, image, sensor, task, question, answer, negatives\n"
    '1, img/0.png, xray, counting, "How many, roughly?", 2, 0|3,\n'
    "2, img/1.png, xray, description, A café?, None, NA | Yes,",
    "numbers.jsonl": lines(FIRST | {"id": 1, "answer": 2.0, "negatives": [0, 3]}, SECOND),
    "list.json": json.dumps([FIRST, SECOND], indent=2),
    "wrapped.json": json.dumps({"version": 1, "questions": [FIRST, SECOND]}),
    "lines.json": lines(FIRST, SECOND),
    "list.jsonl": json.dumps([FIRST, SECOND], indent=2),
    "paper.jsonl": lines(FIRST | {"strategy": "x"}, SECOND)
    .replace('"task"', '"question_category"')
    .replace('"negatives"', '"incorrect_answers"'),
}


@pytest.mark.parametrize("name", AS_PEOPLE_SAVE_THEM)
def test_files_as_people_save_them(name, write, image_store, clean):
    assert content_of(read_questions(write(AS_PEOPLE_SAVE_THEM[name], name), image_store)) == clean


@pytest.mark.parametrize(
    "embed",
    [
        lambda content: content,
        lambda content: {"bytes": content, "path": "gone.png"},
        lambda content: base64.b64encode(content).decode(),
        lambda content: "data:image/png;base64," + base64.b64encode(content).decode(),
    ],
)
def test_embedded_images(embed, folder, image_store, clean):
    records = [row | {"image": embed((folder / row["image"]).read_bytes())} for row in (FIRST, SECOND)]
    pq.write_table(pa.Table.from_pylist(records), folder / "q.parquet")
    assert content_of(read_questions(str(folder / "q.parquet"), image_store)) == clean


def test_questions_images_and_cache_on_an_object_store(folder, write, clean, monkeypatch):
    store = fs.SubTreeFileSystem(str(folder.parent), fs.LocalFileSystem())
    monkeypatch.setattr(storage, "_filesystem", lambda _: store)
    bucket = f"s3://{folder.name}"
    (folder / "sets").mkdir()
    write(lines(FIRST | {"image": "../img/0.png"}, SECOND | {"image": f"{bucket}/img/1.png"}), "sets/q.jsonl")
    image_store = ImageStore(storage.Location.of(f"{bucket}/cache"), Sensors())
    questions = read_questions(f"{bucket}/sets/q.jsonl", image_store)
    assert content_of(questions) == clean
    assert questions[0].picture.file.uri == f"{bucket}/img/0.png"


def test_ids_and_negatives_are_optional(write, image_store):
    bare = {key: value for key, value in FIRST.items() if key not in ("id", "negatives")}
    questions = read_questions(write(lines(bare, bare)), image_store)
    assert [(question.id, question.negatives) for question in questions] == [
        ("question-1", ()),
        ("question-2", ()),
    ]


def test_lettered_answers_are_not_taken_for_text(write, image_store):
    source = write("image,sensor,task,question,A,B,answer\nimg/0.png,xray,count,How many?,1,2,B", "q.csv")
    with pytest.raises(VsxError, match="row 2: its options are in 'A'"):
        read_questions(source, image_store)


def test_an_undeclared_sensor_has_one_name(write, image_store):
    source = write(lines(FIRST | {"sensor": "Near IR"}, SECOND | {"sensor": "nearIR"}))
    assert {question.sensor for question in read_questions(source, image_store)} == {"near_ir"}


def test_decimals_and_markup_stay_as_written(write, image_store):
    record = FIRST | {"question": "<b>Is a < b?</b>", "answer": "2.0", "negatives": ["-2.0", "2.5"]}
    (question,) = read_questions(write(lines(record)), image_store)
    assert astuple(question)[4:7] == ("<b>Is a < b?</b>", "2.0", ("-2.0", "2.5"))


@pytest.mark.parametrize("cell", ['["a, b", "c"]', "['a, b', 'c']", "['a, b'\n 'c']", "a, b|c", "a, b\nc"])
def test_lists_in_a_cell(cell):
    assert items_of(cell, "negatives") == ["a, b", "c"]


FAULTS = [
    ({"image": "img/9.png"}, "9.png does not exist"),
    ({"image": "q.jsonl"}, "not a PNG"),
    ({"image": "img"}, "cannot read image"),
    ({"image": None}, "image is missing"),
    ({"image": "C:\\data\\img\\0.png"}, "Windows drive.*img/0.png"),
    ({"image": "iVBORw0KGgoAAAANS"}, "cut short"),
    ({"id": "1"}, "duplicate id '1', already used in row 1"),
    ({"negatives": ["3", "2.00"]}, "'2.00' equals the right one"),
    ({"answer": "A dog.", "negatives": ["a  Dog"]}, "equals the right one"),
    ({"negatives": ["3", "3"]}, "given twice"),
    ({"negatives": "0, 3"}, "one answer or several"),
    ({"negatives": "[0, 3"}, "starts like a list"),
    ({"negatives": list(range(3, 30))}, "27 wrong answers; the limit is 25"),
    ({"task": "?"}, "not a task's name"),
    ({"sensor": " "}, "sensor is missing"),
    ({"answer": float("nan")}, "answer is missing"),
    ({"answer": ["2"]}, "not the list"),
    ({"answer": "#REF!"}, "spreadsheet error"),
    ({"Answer": "4"}, "'answer' and 'Answer' mean the same"),
    ({"question": "<image> or <image>?"}, "2 <image>, but the row has 1"),
    ({"answer": "<image>"}, "answer holds <image>"),
    ({"sensor": ["rgb", "thermal"]}, "2 sensors for 1 image"),
    ({"negatives": ["x<|im_end|>"]}, "control token"),
    ({"question": "a\ud83d"}, "U.D83D"),
    ({"question": "a" * 20_001}, "20,001 characters; the limit is 20,000"),
]


def test_every_problem_is_listed_by_row_and_no_row_is_lost(write, image_store):
    faulty = [FIRST | {"id": f"f{number}"} | change for number, (change, _) in enumerate(FAULTS)]
    source = write(lines(FIRST, *faulty) + "{broken\n" + lines(SECOND))
    findings = inspect_questions(source, image_store)
    assert [question.id for question in findings.questions] == ["1", "2"]
    assert len(findings.problems) == findings.problems.count_places() == len(FAULTS) + 1
    with pytest.raises(VsxError) as error:
        read_questions(source, image_store)
    for row, (_, message) in enumerate(FAULTS, 2):
        assert re.search(f"q.jsonl, row {row}: .*{message}", str(error.value))


def test_one_row_may_have_several_problems_and_one_problem_several_rows(write, image_store):
    gone = [FIRST | {"id": number, "image": "gone.png"} for number in range(10, 14)]
    with pytest.raises(VsxError) as error:
        read_questions(write(lines(*gone[:3], SECOND, gone[3] | {"task": "?", "answer": ""})), image_store)
    places = re.findall(r"q\.jsonl, (rows? [^:]+): (\S+)", str(error.value))
    assert places == [("rows 1-3, 5", "image"), ("row 5", "answer"), ("row 5", "'?'")]


@pytest.mark.parametrize(
    ("text", "message"), [("", "has no questions"), ("id,image,answer\n1,a,b", "no question among")]
)
def test_a_file_that_holds_no_questions(write, image_store, text, message):
    with pytest.raises(VsxError, match=message):
        read_questions(write(text, "q.csv"), image_store)


def test_check_counts_and_remarks(write, vsx):
    third = FIRST | {"id": "3", "answer": "0", "negatives": ["2", "3"]}
    status, output = vsx("check", write(lines(FIRST, SECOND | {"sensor": "thermall", "by": "[b]"}, third)))
    assert status == 0
    assert re.search(r"task +thermall +xray +all", output)
    assert re.search(r"counting +0 +2 +2", output)
    assert re.search(r"images +1 +1 +2", output)
    for remark in ("not used: by", "'thermall' is not one of", "3 (as 1, with another right answer)"):
        assert remark in output


def test_check_goes_on_after_a_bad_file(write, vsx):
    status, output = vsx("check", "absent.csv", write(lines(FIRST, SECOND | {"answer": ""})))
    assert status == 2
    assert "absent.csv does not exist" in output
    assert "1 of 2 rows sound" in output
    assert "row 2: answer is missing" in output


def test_check_reports_near_duplicates_and_fails_on_a_leak(write, folder, scene, vsx):
    scene(0).save(folder / "copy.bmp")
    scene(0).save(folder / "copy.jpg")
    train = write(lines(FIRST, SECOND))
    status, output = vsx("check", train, write(lines(FIRST | {"image": "copy.jpg"}), "near.jsonl"))
    assert (status, "0 images the same, 1 near-duplicates" in output) == (0, True)
    status, output = vsx("check", train, write(lines(FIRST | {"image": "copy.bmp"}), "same.jsonl"))
    assert status == 2
    assert re.search(r"same: \S+0\.png and \S+copy\.bmp", output)


def test_check_finds_a_leak_into_a_published_benchmark(write, folder, vsx):
    row = {
        "id": 1,
        "image": {"bytes": (folder / "img/1.png").read_bytes(), "path": None},
        "question": "How many?",
        "answer": "A",
        "question_type": "Count",
        "sensor_type": "thermal",
        "question_query": "How many?\nA. One\nB. Two\nC. Three\nD. Four",
    }
    pq.write_table(pa.Table.from_pylist([row]), folder / "VS-TDX.parquet")
    status, output = vsx("check", write(lines(FIRST, SECOND)), folder / "VS-TDX.parquet")
    assert status == 2
    assert "vs-tdx layout" in output
    assert re.search(r"same: \S+1\.png and embedded image", output)


def test_check_passes_the_real_question_files(shared, vsx):
    status, output = vsx(
        "check", *(shared / "data/questions" / name for name in ("train.jsonl", "test.jsonl"))
    )
    assert status == 0
    assert "530 of 530 rows sound" in output
    assert "0 images the same" in output
