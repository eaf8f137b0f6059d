import io
import json
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.evaluation.samples import (
    Scripted,
    embedded,
    encoded,
    evaluate,
    knowing,
    parquet,
    settings,
    shade_of,
    table,
    vs_tdx_row,
)
from vsx_ray import progress
from vsx_ray.config.plugins import Plugins
from vsx_ray.errors import VsxError
from vsx_ray.evaluation.benchmark import limited
from vsx_ray.evaluation.grading import headline
from vsx_ray.evaluation.item import LETTER_INSTRUCTION, SHORT_INSTRUCTION, Item, lettered
from vsx_ray.evaluation.layout import Layout
from vsx_ray.evaluation.layouts import LAYOUTS, register_benchmark
from vsx_ray.evaluation.layouts.vs_tdx import split_options
from vsx_ray.evaluation.protocols import requests


def shades(benchmark):
    return {item.id: [shade_of(picture) for picture in item.pictures] for item in benchmark.items}


def mme_rows(image, pair, images=3):
    return [
        {
            pair: f"{n}.png",
            "image": image(n),
            "question": f"Is it {answer}? Please answer yes or no.",
            "answer": answer,
            "category": category,
        }
        for category in ("count", "code_reasoning")
        for n in range(images)
        for answer in ("Yes", "No")
    ]


def mmbench_rows(image, questions=3):
    turns = [("cat", "None", "A"), ("None", "cat", "B")]
    return [
        {
            "index": n + turn * 10**6,
            "image": image(n, turn),
            "question": "Which?",
            "hint": "Look." if n else "nan",
            "A": a,
            "B": b,
            "C": "nan",
            "D": None,
            "answer": answer,
            "category": "c",
            "L2-category": "logic",
            "split": "dev",
        }
        for turn, (a, b, answer) in enumerate(turns)
        for n in range(questions)
    ]


def test_vs_tdx_prompts_go_to_the_model_unchanged(load, tmp_path):
    rows = [
        vs_tdx_row(0, question_query="  Hot? \n[A] x\n[B] y\n"),
        vs_tdx_row(
            1,
            question_query="Is it hot? Answer yes or no.",
            answer="no",
            sensor_type="RGB",
            question_type="Existence",
        ),
        vs_tdx_row(
            2, question_query="Options in prose, A being x", sensor_type="xray", question_type="Count"
        ),
    ]
    benchmark = load(parquet(tmp_path / "VS-TDX.parquet", rows))
    sent = {request.id: request.prompt.parts for request in requests(benchmark, settings(order="text_first"))}
    assert {name: parts[0] for name, parts in sent.items()} == {
        str(r["id"]): r["question_query"] for r in rows
    }
    graded = evaluate(benchmark, Scripted(lambda prompt: "No." if prompt.id == "1" else "B")).sort_values(
        "id"
    )
    assert graded[["sensor", "task", "options", "correct"]].to_numpy().tolist() == [
        ["thermal", "sensor_understanding", 2, True],
        ["rgb", "existence", 2, True],
        ["xray", "counting", 4, True],
    ]
    for changes in ({"protocol": "text"}, {"circular": True}):
        with pytest.raises(VsxError, match=r"none were found in these prompts: 2\."):
            requests(benchmark, settings(**changes))


def test_vs_tdx_under_text_and_circular(load, tmp_path):
    rows = [vs_tdx_row(0), vs_tdx_row(1, question=vs_tdx_row(1)["question_query"])]
    benchmark = load(parquet(tmp_path / "VS-TDX.parquet", rows))
    for request in requests(benchmark, settings(protocol="text")):
        assert request.prompt.parts[1] == "What is hottest?"
        assert request.candidates == ("The engine", "The road", "The sky", "The tree")
    graded = evaluate(benchmark, knowing("The engine"), circular=True)
    assert graded["correct"].tolist() == [True] * 8


@given(
    st.lists(st.text("abc 12,", min_size=1).map(str.strip).filter(bool), min_size=2, max_size=4),
    st.sampled_from(["{}. ", "[{}] ", "({}) ", "{}) ", "{}: "]),
    st.sampled_from(["\n", "\r\n", "\n\n", " "]),
    st.sampled_from(["", "\n", f"\n{LETTER_INSTRUCTION}", f" {LETTER_INSTRUCTION}"]),
)
def test_options_are_found_in_a_prompt_and_join_to_it_again(options, mark, gap, closing):
    query = (
        "A dog?" + "".join(gap + mark.format("ABCD"[n]) + text for n, text in enumerate(options)) + closing
    )
    frame, found = split_options(query)
    assert list(found) == options
    assert Item(id="", kind="choice", answers=("A",), options=found, frame=frame).prompt == query


@pytest.mark.parametrize(
    "query", ["Q?\nA. x\nC. y", "Q?\nA. x\nmore\nB. y", "Q?\nA. x\nB. y\nA. x\nB. y", "Q?\nA.\nB. y"]
)
def test_doubtful_options_are_not_guessed(query):
    assert split_options(query) == ((query,), ())


def test_the_last_option_is_neither_merged_nor_cut_nor_lengthened():
    assert split_options("Q?\nA. x\nB. y\nC. z D. w")[1] == ("x", "y", "z", "w")
    assert split_options("Q?\nA. x\nB. They choose the best option")[1][1] == "They choose the best option"
    assert split_options("Q? A. x. B. y. Think hard.")[1] == ()


def test_every_bad_row_is_reported_at_once(load, tmp_path):
    rows = [
        vs_tdx_row(0, question_type="Colour"),
        vs_tdx_row(1),
        vs_tdx_row(2, answer="E"),
        vs_tdx_row(3, question_query=""),
    ]
    with pytest.raises(
        VsxError, match=r"(?s)row 1: unknown task 'Colour'.*row 3: the answer 'E'.*row 4: `question_query`"
    ):
        load(parquet(tmp_path / "bad.parquet", rows))


def test_duplicate_ids_are_named_and_exact_copies_counted(load, tmp_path):
    rows = [vs_tdx_row(0), vs_tdx_row(7), vs_tdx_row(7), vs_tdx_row(0, image=embedded(9))]
    benchmark = load(parquet(tmp_path / "twice.parquet", rows))
    assert [item.id for item in benchmark.items] == ["0", "7", "7#2", "0#2"]
    (note,) = benchmark.notes
    assert "2 of them (7, 0)" in note
    assert note.endswith("counted again: 1.")
    assert load(parquet(tmp_path / "once.parquet", rows[:2])).notes == []


def test_half_an_emoji_reaches_neither_a_model_nor_the_predictions(load, tmp_path):
    row = vs_tdx_row(0, id="q\ud83d", image=encoded(1), question_query="Hot \ud83d?\nA. x\nB. y")
    (tmp_path / "half.jsonl").write_text(json.dumps(row))
    benchmark = load(tmp_path / "half.jsonl")
    assert benchmark.items[0].prompt.startswith("Hot \ufffd?")
    graded = evaluate(benchmark, Scripted(lambda prompt: "B. \ud83d"))
    graded.to_parquet(io.BytesIO())
    assert graded[["id", "reply", "correct"]].to_numpy().tolist() == [["q\ufffd", "B. \ufffd", True]]


def test_a_slow_benchmark_shows_how_many_rows_are_read(load, tmp_path, monkeypatch):
    monkeypatch.setattr(progress, "_QUIET_SECONDS", 0)
    with progress.showing(progress.plain_console(shown := io.StringIO())):
        load(parquet(tmp_path / "big.parquet", [vs_tdx_row(number) for number in range(3)]))
    assert "big.parquet: 3/3 rows" in shown.getvalue()


def test_a_broken_picture_is_reported_by_id(load, tmp_path):
    rows = [vs_tdx_row(0), vs_tdx_row(7, image={"bytes": b"not a picture", "path": None})]
    with pytest.raises(VsxError, match=r"\n  7: "):
        load(parquet(tmp_path / "bad.parquet", rows))


@pytest.mark.parametrize("origin", ["hub", "vlmevalkit"])
def test_mme(load, tmp_path, origin):
    if origin == "hub":
        file = parquet(tmp_path / "mme.parquet", mme_rows(embedded, "question_id"))
    else:
        file = table(
            tmp_path / "MME.tsv",
            [{"index": n} | row for n, row in enumerate(mme_rows(encoded, "image_path"))],
        )
    benchmark = load(file)
    assert benchmark.items[0].prompt == f"Is it Yes?\n{SHORT_INSTRUCTION}"
    # Both questions right on one image of three, and one of two on the others: 4/6 + 1/3.
    model = Scripted(
        lambda prompt: prompt.parts[1][6:].split("?")[0] if shade_of(prompt.parts[0]) == 0 else "Yes"
    )
    figures = headline(benchmark.layout, evaluate(benchmark, model))
    assert figures == pytest.approx(
        {
            "score": 200,
            "perception_partial": 100,
            "cognition_partial": 100,
            "count": 100,
            "code_reasoning": 100,
        }
    )
    few = load(file, limit=4)
    assert [(item.task, item.answers[0]) for item in few.items] == [
        (task, answer) for task in ("count", "code_reasoning") for answer in ("yes", "no")
    ]


def test_half_an_mme_pair_is_refused(load, tmp_path):
    with pytest.raises(VsxError, match=r"count/0\.png: 1 of its questions"):
        load(parquet(tmp_path / "mme.parquet", mme_rows(embedded, "question_id")[1:]))


@pytest.mark.parametrize("origin", ["hub", "vlmevalkit"])
def test_mmbench(load, tmp_path, origin):
    if origin == "hub":
        file = parquet(tmp_path / "dev.parquet", mmbench_rows(lambda n, turn: embedded(n)))
    else:
        file = table(tmp_path / "MMBench.tsv", mmbench_rows(lambda n, turn: n if turn else encoded(n))[::-1])
    benchmark = load(file)
    prompts = {item.id: item.prompt for item in benchmark.items}
    assert prompts["0"] == f"Which? There are several options:\nA. cat\nB. None\n\n{LETTER_INSTRUCTION}"
    assert prompts["1000001"].startswith("Look. Which?")
    assert shades(benchmark) == {str(n + turn * 10**6): [n] for n in range(3) for turn in range(2)}
    model = Scripted(lambda prompt: "cat" if shade_of(prompt.parts[0]) == 0 else "A")
    for circular in (False, True):
        figures = headline("mmbench", evaluate(benchmark, model, circular=circular))
        assert figures == pytest.approx({"score": 100 / 3, "all_passes": 400 / 6})
    assert len(requests(benchmark, settings(protocol="text"))) == 3
    assert len(load(file, limit=2).items) == 4


def test_a_reference_to_no_row_and_a_split_without_answers_are_refused(load, tmp_path):
    with pytest.raises(VsxError, match="that of index 99"):
        load(table(tmp_path / "a.tsv", mmbench_rows(lambda n, turn: 99 if turn else encoded(n))))
    unanswered = [row | {"answer": "", "split": "test"} for row in mmbench_rows(lambda n, turn: encoded(n))]
    with pytest.raises(VsxError, match="in the split dev, only in test"):
        load(table(tmp_path / "b.tsv", unanswered))
    with pytest.raises(VsxError, match="`answer` is empty"):
        load(tmp_path / "b.tsv", split="test")


def test_mmmu_from_the_hub(load, tmp_path):
    images = {f"image_{n}": embedded(n) if n < 4 else None for n in range(1, 8)}
    rows = [
        images
        | {
            "id": "validation_Art_Theory_1",
            "question": "Like <image 3>, <image 3>?",
            "options": "['<image 1>', \"it's new\"]",
            "answer": "B",
            "question_type": "multiple-choice",
        },
        images
        | {
            "id": "validation_Math_2",
            "question": "<image 1> Sum?",
            "options": "[]",
            "answer": "['24/7', '3.429']",
            "question_type": "open",
        },
    ]
    benchmark = load(parquet(tmp_path / "validation.parquet", rows))
    assert shades(benchmark) == {"validation_Art_Theory_1": [1, 3], "validation_Math_2": [1]}
    assert benchmark.items[0].prompt.endswith(f"?\nA. <image 1>\nB. it's new\n\n{LETTER_INSTRUCTION}")
    graded = evaluate(benchmark, Scripted(lambda prompt: "It is 3.43" if "Math" in prompt.id else "A"))
    assert dict(zip(graded["task"], graded["correct"], strict=True)) == {"Art_Theory": False, "Math": True}
    with pytest.raises(VsxError, match=r"open: validation_Math_2\. Set `protocol: generate`"):
        requests(benchmark, settings(protocol="letter"))


def test_mmmu_from_vlmevalkit_keeps_the_validation_split(load, tmp_path):
    common = {
        "question": "Q?",
        "image_path": "x.jpg",
        "category": "Art",
        "l2-category": "Arts",
        "split": "validation",
    }
    rows = [
        common | {"index": 1, "image": str([encoded(5), encoded(6)]), "A": "x", "B": "y", "answer": "A"},
        common | {"index": 2, "image": encoded(7), "answer": "42"},
        common | {"index": 3, "image": encoded(8), "A": "x", "B": "y", "answer": "B", "split": "dev"},
    ]
    file = table(tmp_path / "MMMU_DEV_VAL.tsv", rows)
    benchmark = load(file)
    assert (benchmark.layout, shades(benchmark)) == ("mmmu", {"1": [5, 6], "2": [7]})
    assert [item.kind for item in benchmark.items] == ["choice", "open"]
    assert shades(load(file, split="dev")) == {"3": [8]}


def test_seed_keeps_image_questions_even_where_ids_repeat(load, tmp_path):
    row = {"question": "Q?", "answer": "C"} | {f"choice_{letter}": letter * 2 for letter in "abcd"}
    kinds = [("1", "image"), ("1", "image"), ("v2", "video")]
    rows = [
        row | {"question_id": name, "data_type": kind, "image": [embedded(n)]}
        for n, (name, kind) in enumerate(kinds)
    ]
    from_hub = load(parquet(tmp_path / "test.parquet", rows))
    assert shades(from_hub) == {"1": [0], "1#2": [1]}
    assert evaluate(from_hub, knowing("cc"))["unit"].nunique() == 2
    row = {"index": 1, "image": encoded(0), "question": "Q?", "answer": "C", "category": "Instance Identity"}
    from_kit = load(
        table(tmp_path / "SEEDBench_IMG.tsv", [row | {letter: letter.lower() * 2 for letter in "ABCD"}])
    )
    assert (from_kit.layout, from_kit.items[0].prompt) == ("seed", from_hub.items[0].prompt)


@given(
    st.lists(st.tuples(st.sampled_from("xyz"), st.integers(1, 4)), min_size=1, max_size=20),
    st.integers(1, 20),
    st.randoms(),
)
def test_a_limit_keeps_groups_whole_is_nested_and_ignores_row_order(groups, limit, random):
    items = [
        Item(id=f"{n}.{turn}", kind="yes_no", answers=("no",), task=task, unit=str(n))
        for n, (task, size) in enumerate(groups)
        for turn in range(size)
    ]
    kept = limited(items, limit, seed=0)
    units = {item.unit for item in kept}
    assert len(units) == min(limit, len(groups))
    assert kept == [item for item in items if item.unit in units]
    assert len({item.task for item in kept}) == min(limit, len({task for task, _ in groups}))
    assert set(kept) == set(limited(random.sample(items, len(items)), limit, seed=0))
    assert set(kept) <= set(limited(items, limit + 1, seed=0))


def test_a_registered_layout_is_recognised(load, tmp_path, monkeypatch):
    def item(cells):
        options = cells.options(["left", "right"])
        frame = lettered(cells.required("query"), options, "")
        return Item(
            id=cells.required("id"),
            kind="choice",
            answers=(cells.letter(options, "side"),),
            options=options,
            frame=frame,
        )

    monkeypatch.setattr(LAYOUTS, "_of_program", {})
    register_benchmark(Layout(name="sides", columns=[{"query", "left", "right"}], item=item))
    row = {"id": 1, "image": encoded(1), "query": "Hot?", "left": "pan", "right": "ice", "side": "a"}
    benchmark = load(table(tmp_path / "sides.csv", [row]))
    assert headline(benchmark.layout, evaluate(benchmark, knowing("pan"))) == {"score": 100}
    with pytest.raises(VsxError, match="already"):
        register_benchmark(Layout(name="SPARK", columns=[], item=item))
    with pytest.raises(VsxError, match="Did you mean mmbench"):
        load(tmp_path / "sides.csv", layout="mmbnch")


def plugin(folder, arguments):
    (folder / "plugin.py").write_text(
        "from vsx_ray.evaluation.layout import Layout\n"
        "from vsx_ray.evaluation.layouts import register_benchmark\n"
        f"register_benchmark(Layout({arguments}, columns=[], item=lambda cells: None))\n"
    )
    return [str(folder / "plugin.py")]


def test_a_plugins_layout_can_be_loaded_twice_and_stays_with_its_sweep(tmp_path):
    for _ in range(2):
        with Plugins.run(plugin(tmp_path, "name='sides'")).active():
            assert "sides" in LAYOUTS
        assert "sides" not in LAYOUTS


@pytest.mark.parametrize("arguments", ["name='mme'", "name='VS_TDX'", "name='own', aliases=['spark']"])
def test_a_plugin_cannot_take_a_built_in_layouts_name(tmp_path, arguments):
    with pytest.raises(VsxError, match="Choose another name"):
        Plugins.run(plugin(tmp_path, arguments))


def test_evaluation_loads_no_torch():
    code = "import sys, vsx_ray.evaluation.scoring, vsx_ray.models.served; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
