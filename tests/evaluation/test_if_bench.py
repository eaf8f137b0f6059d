"""IF-Bench, on a small file laid out like the published one."""

import json

import pytest
from PIL import Image

from vsx_ray.config.evaluation import EvalSettings
from vsx_ray.errors import VsxError
from vsx_ray.evaluation.grading import grade, headline
from vsx_ray.evaluation.protocols import Reply

SCRIPT = "".join(
    f'evaluate_prompt_normal_{language} = """\n {language}: <input_question>.\n <input_options>.\n"""\n'
    for language in ("en", "cn")
)


def entry(number, dimension):
    options = dict(zip("ABCD", ["Hot", "It's cold", "Wet", "All of the above"], strict=True))
    asked = {"dimension": dimension, "answer": "B", "en_question": f"Q{number}?", "en_options": options}
    asked |= {"cn_question": f"问{number}", "cn_options": dict(zip("ABCD", "热冷湿全", strict=True))}
    return {"dataset": "own", "dst_thermal_path": f"{number}.jpg", "question": asked}


BY_DIMENSION = {
    "Object Counting": [entry(0, "Object Counting"), entry(1, "Object Counting")],
    "Image Theme": [entry(2, "Image Theme")],
}


@pytest.fixture
def file(tmp_path):
    images = tmp_path / "if_bench" / "infrared_imgs"
    images.mkdir(parents=True)
    for number in range(3):
        Image.new("L", (8, 8), 50 * number).save(images / f"{number}.jpg")
    (tmp_path / "bench_evaluate.py").write_text(SCRIPT)
    (file := images.parent / "if_bench.json").write_text(json.dumps(BY_DIMENSION))
    return file


def test_both_files_give_each_language_and_order_in_the_authors_prompt(file, load):
    benchmark = load(file)
    assert (benchmark.layout, len(benchmark.items), benchmark.notes) == ("if-bench", 24, [])
    second = benchmark.items[1]
    assert (
        second.prompt
        == "\n en: Q0?.\n {'A': 'All of the above', 'B': 'Hot', 'C': \"It's cold\", 'D': 'Wet'}.\n"
    )
    assert (second.answer, second.sensor, second.task) == ("C", "thermal", "object_counting")
    file.write_text(json.dumps([one for entries in BY_DIMENSION.values() for one in entries][::-1]))
    assert set(load(file).items) == set(benchmark.items)
    assert {item.question for item in load(file, split="en").items} == {"Q0?", "Q1?", "Q2?"}


def test_without_the_authors_script_a_note_says_that_the_prompt_is_another(file, load):
    (file.parents[1] / "bench_evaluate.py").unlink()
    benchmark = load(file)
    assert benchmark.items[0].prompt.startswith("Q0?\nA. Hot\n")
    assert "do not compare with published" in benchmark.notes[0]


def test_the_score_is_a_mean_over_passes_then_dimensions_then_languages(file, load):
    benchmark = load(file)
    replies = {
        one.id: Reply(one.id, one.answer if one.question == "Q2?" else "A", []) for one in benchmark.items
    }
    graded = grade(benchmark, EvalSettings(benchmarks={"b": benchmark.source}), replies)
    english = (25 + 100) / 2
    assert headline("if-bench", graded) == {
        "score": (english + 25) / 2,
        "en": english,
        "cn": 25,
        "strict": 25,
    }


def test_a_damaged_question_is_named(file, load):
    file.write_text(json.dumps([entry(0, "Image Theme"), {"dst_thermal_path": "1.jpg"}]))
    with pytest.raises(VsxError, match="question 2: it has no 'question'"):
        load(file)
