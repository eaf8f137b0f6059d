"""Rows as LLaVA, LLaMA-Factory and TRL keep them, and rows with several images."""

import csv
import json
import re
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from PIL import Image

from vsx_ray.config.sensors import Display, Sensor
from vsx_ray.config.sources import DataSource
from vsx_ray.data.image_store import ImageStore
from vsx_ray.data.questions import inspect_questions, read_questions
from vsx_ray.data.record import Message, Picture
from vsx_ray.data.sampling import content
from vsx_ray.data.sensors import Sensors
from vsx_ray.data.writing import as_record
from vsx_ray.errors import VsxError

A, B = "img/0.png", "img/1.png"
IMAGE = {"type": "image"}


def sharegpt(*texts):
    return [{"from": ("human", "gpt")[place % 2], "value": text} for place, text in enumerate(texts)]


def openai(*texts, first=0):
    return [
        {"role": ("user", "assistant")[place % 2], "content": text} for place, text in enumerate(texts, first)
    ]


def text(words):
    return {"type": "text", "text": words}


@pytest.fixture
def save(folder):
    def write(*rows, name="q.json"):
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(json.dumps(rows))
        return str(folder / name)

    return write


@pytest.fixture
def read(save, image_store):
    return lambda *rows, **source: read_questions(
        DataSource(**{"data": save(*rows), "sensor": "xray"} | source), image_store
    )


def shown(questions):
    """Each question's prompt, with a picture as its file's number, then its answers."""
    return [
        [
            *(int(Path(part.file.uri).stem) if isinstance(part, Picture) else part for part in one.parts()),
            one.answer,
            *one.negatives,
        ]
        for one in questions
    ]


ONE_QUESTION = {
    "llava": {"image": A, "conversations": sharegpt("<image>\nWhat?", "A gun.")},
    "llava, mark last": {"image": A, "conversations": sharegpt("What?\n<image>", "A gun.")},
    "sharegpt": {
        "images": [A],
        "conversations": sharegpt("<image>What?", "A gun."),
        "tools": "",
        "system": "",
    },
    "openai": {"images": [A], "messages": openai("<image>What?", "A gun.")},
    "trl, no mark": {"images": [A], "messages": openai("What?", "A gun.")},
    "trl, parts": {
        "images": [A],
        "messages": openai([IMAGE | {"text": None}, text("What?")], [text("A gun.")]),
    },
    "inline": {"messages": openai([{"type": "image_url", "image_url": {"url": A}}, text("What?")], "A gun.")},
    "completion": {"image": A, "prompt": openai("What?"), "completion": openai("A gun.", first=1)},
    "alpaca": {"images": [A], "instruction": "<image>What?", "input": "", "output": "A gun."},
    "columnar": {"image": A, "conversations": {"from": ["human", "gpt"], "value": ["What?", "A gun."]}},
    "marked question": {"image": A, "question": "<image>\nWhat?", "answer": "A gun."},
}
ONE_PAIR = {
    "trl": {
        "prompt": openai("What?"),
        "chosen": openai("A gun.", first=1),
        "rejected": openai("A key.", first=1),
    },
    "trl, text": {"prompt": "What?", "chosen": "A gun.", "rejected": "A key."},
    "trl, implicit": {"chosen": openai("What?", "A gun."), "rejected": openai("What?", "A key.")},
    "both": {"prompt": "What?", "chosen": openai("What?", "A gun."), "rejected": openai("What?", "A key.")},
    "rlaif-v": {"question": "What?", "chosen": "A gun.", "rejected": "A key."},
    "alpaca": {"instruction": "<image>What?", "chosen": "A gun.", "rejected": "A key."},
    "sharegpt": {
        "conversations": sharegpt("<image>What?"),
        "chosen": {"from": "gpt", "value": "A gun."},
        "rejected": {"from": "gpt", "value": "A key."},
    },
}


def test_every_layout_gives_the_question_files_own_content(read):
    plain = {"image": A, "question": "What?", "answer": "A gun."}
    for name, row in ONE_QUESTION.items():
        assert list(map(content, read(row))) == list(map(content, read(plain))), name
    for name, row in ONE_PAIR.items():
        wanted = read(plain | {"negatives": ["A key."]})
        assert list(map(content, read(row | {"images": [A]}))) == list(map(content, wanted)), name


def test_each_answer_is_a_question_with_its_history_and_the_images_so_far(read):
    talk = [
        {"from": "system", "value": "Look."},
        *sharegpt("<image>Who?", "Ann.", "And <image> here?", "Bo."),
    ]
    questions = read({"id": 7, "conversations": talk, "images": [A, B]}, sensor="rgb+thermal")
    system, ann = Message("system", "Look."), Message("assistant", "Ann.")
    assert shown(questions) == [
        [system, 0, "Who?", "Ann."],
        [system, 0, "Who?", ann, "And", 1, "here?", "Bo."],
    ]
    assert [(one.id, one.sensor, one.task) for one in questions] == [
        ("7#turn1", "rgb", "unspecified"),
        ("7#turn2", "rgb+thermal", "unspecified"),
    ]


def test_llama_factory_leaves_a_mark_where_it_is(read):
    assert shown(read({"images": [A], "messages": openai("Who?<image>", "Ann.")})) == [["Who?", 0, "Ann."]]


def test_only_the_turns_that_those_tools_learn_are_questions(read):
    earlier, talk = [0, "Who?", Message("assistant", "Ann.")], openai("Who?", "Ann.", "Why?")
    pair = {"image": A, "prompt": talk, "chosen": "Heat.", "rejected": "Sun."}
    assert shown(read(pair)) == [[*earlier, "Why?", "Heat.", "Sun."]]
    assert shown(read({"image": A, "prompt": talk, "completion": "Heat."})) == [[*earlier, "Why?", "Heat."]]
    weighted = [talk[0], talk[1] | {"weight": 0}, *openai("Why?", "Heat.")]
    assert shown(read({"image": A, "messages": weighted})) == [[*earlier, "Why?", "Heat."]]
    alpaca = {
        "images": [A],
        "history": [["Who?", "Ann."]],
        "instruction": "Why?",
        "input": "Say.",
        "output": "Heat.",
    }
    assert shown(read(alpaca)) == [[0, "Who?", "Ann."], [*earlier, "Why?\nSay.", "Heat."]]


def test_a_question_files_columns_of_the_same_names_stay_unused(save, image_store):
    row = {"image": A, "sensor": "xray", "question": "What?", "answer": "A rib."}
    other = {"history": "Cough.", "system": "Siemens", "prompt": "Write one.", "label": False, "images": [B]}
    findings = inspect_questions(save(row | other), image_store)
    assert (shown(findings.questions), findings.extras) == ([[0, "What?", "A rib."]], [other])


def test_an_empty_list_of_boxes_is_an_answer(read):
    assert shown(read({"image": A, "instruction": "Boxes?", "output": "[]"})) == [[0, "Boxes?", "[]"]]


def test_repeated_ids_are_told_apart(read):
    rows = [ONE_QUESTION["llava"] | {"id": name} for name in ("a", "a#2", "a", "a")]
    assert [one.id for one in read(*rows)] == ["a", "a#2", "a#3", "a#4"]


def test_parquet_with_embedded_images_and_csv_with_written_lists(folder, read, image_store):
    talk = openai([IMAGE, IMAGE, text("Same?")], [text("Yes.")])
    wanted = list(map(content, read({"messages": talk, "images": [A, B]})))
    embedded = [{"bytes": (folder / name).read_bytes(), "path": None} for name in (A, B)]
    pq.write_table(pa.Table.from_pylist([{"messages": talk, "images": embedded}]), folder / "q.parquet")
    with (folder / "q.csv").open("w", newline="") as file:
        csv.writer(file).writerows([["messages", "images", "videos"], [talk, f"{A}|{B}", []]])
    for name in ("q.parquet", "q.csv"):
        source = DataSource(data=str(folder / name), sensor="xray")
        assert list(map(content, read_questions(source, image_store))) == wanted


def test_dataset_info_names_columns_roles_and_the_image_folder(folder, save, image_store):
    entry = {
        "file_name": "sets/q.json",
        "formatting": "sharegpt",
        "num_samples": 1,
        "columns": {"messages": "dialog", "images": "scans"},
        "tags": {"role_tag": "who", "content_tag": "says", "user_tag": "Officer", "assistant_tag": "bot"},
    }
    dialog = [{"who": "Officer", "says": "What?<image>"}, {"who": "bot", "says": "A gun."}]
    source = DataSource(
        data=save({"dialog": dialog, "scans": [A], "system": "X"}, name="sets/q.json"), sensor="xray"
    )
    (folder / "dataset_info.json").write_text(json.dumps({"mine": entry, "other": {"file_name": "q.json"}}))
    findings = inspect_questions(source, image_store)
    assert shown(findings.questions) == [["What?", 0, "A gun."]]
    assert "sets num_samples" in findings.notes[0]
    (folder / "dataset_info.json").write_text(json.dumps({"mine": entry, "again": entry | {"tags": {}}}))
    with pytest.raises(VsxError, match="in several ways"):
        inspect_questions(source, image_store)


def test_images_in_another_folder(read, folder):
    row = ONE_QUESTION["llava"] | {"image": "1.png"}
    with pytest.raises(VsxError, match=r"(?s)1.png does not exist.*image_root"):
        read(row)
    assert shown(read(row, image_root=str(folder / "img"))) == [[1, "What?", "A gun."]]


def test_text_only_rows_are_left_out_only_on_request_and_are_counted(save, image_store):
    late = {"images": [A], "messages": openai("Hello.", "Hello!", "<image>What?", "A gun.")}
    file = save({"conversations": sharegpt("Hi.", "<s>Hi!")}, late)
    with pytest.raises(VsxError, match=r"row 1: it has no image.*text_only: skip"):
        read_questions(DataSource(data=file, sensor="xray"), image_store)
    findings = inspect_questions(DataSource(data=file, sensor="xray", text_only="skip"), image_store)
    assert shown(findings.questions) == [["Hello.", Message("assistant", "Hello!"), 0, "What?", "A gun."]]
    assert [note[-12:] for note in findings.notes] == ["left out: 1.", " history: 1."]


TALK = sharegpt("<image>What?", "A gun.")
REFUSED = [
    ({"conversations": TALK, "videos": ["a.mp4"]}, "it has videos"),
    ({"conversations": sharegpt("<audio>What?", "A bell.")}, "it has audios"),
    ({"messages": openai([{"type": "video"}], "A gun.")}, "part of type video"),
    ({"conversations": TALK, "tools": '[{"name": "zoom"}]'}, "it has tools"),
    ({"conversations": [TALK[0], {"from": "function_call", "value": "{}"}]}, "uses tools"),
    ({"conversations": TALK, "label": False}, "KTO"),
    ({"conversations": TALK[:1]}, "last question has no answer"),
    ({"conversations": TALK[::-1]}, "turn 1 is the assistant's, where the user's is due"),
    ({"conversations": [{"from": "bing", "value": "Hi."}]}, "the role 'bing'"),
    ({"conversations": sharegpt("<image>What?", " ")}, "turn 2 is missing"),
    ({"conversations": sharegpt("What?", "<image>")}, "turn 2 holds <image>"),
    ({"conversations": TALK * 2}, "2 <image>, but the row has 1"),
    ({"conversations": TALK * 101}, "202 turns; the limit is 200"),
    ({"conversations": json.dumps(TALK)[:-9]}, "cut short"),
    ({"conversations": ["What?", "A gun."]}, "list of messages"),
    ({"conversations": TALK, "images": []}, "image is missing"),
    ({"conversations": TALK, "images": f"{A}, {B}"}, "commas or semicolons"),
    ({"messages": openai("What?", "A gun."), "images": [A] * 33}, "33 images; the limit is 32"),
    ({"chosen": "It is a gun.", "rejected": "It is a key."}, "it has no prompt"),
    ({"prompt": "What?", "chosen": "A gun."}, "rejected is missing"),
    ({"prompt": "What?", "chosen": "A gun.", "rejected": "a gun"}, "equals the right one"),
    ({"chosen": openai("Who?", "Ann."), "rejected": openai("Why?", "Bo.")}, "must be the same but for"),
    ({"question": "Hot?", "answer": 3, "tolerance": "some"}, "a tolerance is"),
]


def test_what_cannot_be_read_is_refused_by_name(read):
    with pytest.raises(VsxError) as error:
        read(*({"images": [A]} | row for row, _ in REFUSED))
    for number, (_, cause) in enumerate(REFUSED, 1):
        assert re.search(f"row {number}: .*{re.escape(cause)}", str(error.value)), cause


def test_the_sources_sensor_serves_rows_that_name_none(read):
    row = ONE_QUESTION["llava"]
    assert [one.sensor for one in read(row, row | {"sensor": "Depth"})] == ["xray", "depth"]
    with pytest.raises(VsxError, match=r"given the sensor xray, but every row names its own \(depth\)"):
        read(row | {"sensor": "depth"})
    with pytest.raises(VsxError, match=r"sensor is missing.*sensor: thermal"):
        read(row, sensor=None)


@pytest.mark.parametrize("sensor", [["RGB", "LWIR"], "rgb+thermal", "rgb, thermal", '["rgb", "thermal"]'])
def test_each_image_has_its_own_sensors_display_rule(save, folder, image_store, sensor):
    store = ImageStore(image_store.cache, Sensors({"thermal": Sensor(display=Display(invert=True))}))
    (question,) = read_questions(
        save({"images": [A, A], "sensor": sensor, "question": "Q", "answer": "A"}), store
    )
    assert (question.sensor, question.sensors) == ("rgb+thermal", ("rgb", "thermal"))
    assert [picture.display.invert for picture in question.pictures] == [False, True]
    assert question.pictures[0].key != question.pictures[1].key


def test_a_broken_second_image_shifts_no_other_rows_images(save, image_store):
    row = {"sensor": "rgb", "question": "Q", "answer": "A"}
    findings = inspect_questions(
        save(row | {"images": [A, "gone.png"]}, row | {"images": [B, A]}), image_store
    )
    assert (shown(findings.questions), len(findings.problems)) == ([[1, 0, "Q", "A"]], 1)


@settings(max_examples=40, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.lists(
        st.lists(st.sampled_from(["<image>", "Is it", " hot?", "\n"]), max_size=4), min_size=1, max_size=3
    ),
    st.booleans(),
)
def test_a_written_record_reads_back_as_the_same_question(read, asked, has_system):
    turns = [said for pieces in asked for said in ("".join(pieces).strip() or "<image>", "Yes.")]
    count = "".join(turns).count("<image>") or 2
    row = {
        "messages": openai(*turns),
        "images": ([A, B] * 6)[:count],
        "sensor": (["rgb", "xray"] * 6)[:count],
    }
    for question in read(row | {"system": "Look." * has_system, "negatives": ["No."]}, sensor=None):
        assert read(as_record(question, lambda picture: picture.file.uri), sensor=None) == [question]


def test_check_takes_a_sensor_and_points_out_a_near_miss(save, vsx):
    rows = [
        {"messages": openai("Q", "A", "R", "B"), "images": [A, B], "task": task}
        for task in ("Countng", "Leaks")
    ]
    status, output = vsx("check", save(*rows), "--sensor", "rgb+thermal")
    assert (status, "conversations, 2 of 2 rows sound" in output) == (0, True)
    assert re.search(r"task +rgb\+thermal +all", output) and re.search(r"leaks +2 +2", output)
    assert re.findall(r"task '(\w+)' is not one of the paper's.*Did you mean (\w+)", output) == [
        ("countng", "counting")
    ]
    assert "Sensor" not in output


def test_check_finds_a_leak_in_a_second_image(save, vsx):
    row = {"sensor": "rgb", "question": "Q", "answer": "A"}
    files = save(row | {"images": [A, B]}), save(row | {"images": ["img/2.png", B]}, name="test.json")
    status, output = vsx("check", *files)
    assert (status, "1 images the same" in output) == (2, True)


def test_render_puts_several_images_side_by_side(folder, vsx):
    (folder / "s.yaml").write_text("sensors: {thermal: {display: {invert: true}}}")
    options = ["--sensor", "rgb+thermal", "--sensors", folder / "s.yaml", "-o", folder / "both.png"]
    assert vsx("render", folder / A, folder / A, *options)[0] == 0
    both = Image.open(folder / "both.png")
    assert (both.size, both.getpixel((5, 5))[0] + both.getpixel((165, 5))[0]) == ((320, 120), 255)
