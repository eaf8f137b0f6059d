"""Small files in each benchmark's layout, and models whose replies are known."""

import base64
import csv
import io
import json

import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image

from vsx_ray.config.evaluation import EvalSettings
from vsx_ray.data.images import render
from vsx_ray.evaluation.grading import grade
from vsx_ray.evaluation.protocols import answer, requests
from vsx_ray.models.interface import Completion, Likelihood


def png(shade, size=(8, 8)):
    file = io.BytesIO()
    Image.new("RGB", size, (shade, 0, 255 - shade)).save(file, "PNG")
    return file.getvalue()


def shade_of(picture):
    return render(picture).getpixel((0, 0))[0]


def embedded(shade):
    return {"bytes": png(shade), "path": None}


def encoded(shade):
    return base64.b64encode(png(shade)).decode()


def parquet(file, rows):
    pq.write_table(pa.Table.from_pylist(rows), file)
    return file


def table(file, rows):
    with file.open("w", newline="", encoding="utf-8") as stream:
        columns = dict.fromkeys(name for row in rows for name in row)
        writer = csv.DictWriter(stream, columns, delimiter="\t" if file.suffix == ".tsv" else ",")
        writer.writeheader()
        writer.writerows(rows)
    return file


def question_rows(count=12):
    return [
        {
            "id": f"q{number}",
            "image": f"{number % 3}.png",
            "sensor": "thermal",
            "task": ("counting", "contextual")[number % 2],
            "question": f"How many in zone {number}?",
            "answer": "Two.",
            "negatives": ["One.", "Three.", "None."],
        }
        for number in range(count)
    ]


def question_file(folder, rows=None, name="questions.jsonl"):
    for shade in range(3):
        (folder / f"{shade}.png").write_bytes(png(shade * 100))
    (folder / name).write_text("".join(json.dumps(row) + "\n" for row in rows or question_rows()))
    return folder / name


def vs_tdx_row(number, **changes):
    return {
        "id": number,
        "image": embedded(number % 200),
        "question": "What is hottest?",
        "answer": "B",
        "question_type": "Sensor Reasoning",
        "sensor_type": "thermal",
        "question_query": "What is hottest?\nA. The road\nB. The engine\nC. The sky\nD. The tree\nChoose.",
    } | changes


class Scripted:
    """Replies by `say(prompt)`, and gives each continuation the log-probability `rate(answer)`."""

    def __init__(self, say=None, rate=None):
        self.say, self.rate, self.asked = say, rate, []

    def generate(self, prompts, max_new_tokens):
        self.asked += prompts
        return [Completion(self.say(prompt)) for prompt in prompts]

    def likelihoods(self, batch):
        self.asked += batch
        return [[Likelihood(self.rate(text), len(text.split())) for text in one.answers] for one in batch]


def knowing(text):
    """A model that replies with the letter of the option that has this text."""
    return Scripted(
        lambda prompt: next(line[0] for line in prompt.parts[-1].splitlines() if line[3:] == text)
    )


def settings(**changes):
    return EvalSettings(benchmarks={"bench": "unused"}, **changes)


def evaluate(benchmark, model, blank=None, **changes):
    replies = answer(model, requests(benchmark, settings(**changes), blank))
    return grade(benchmark, settings(**changes), {reply.id: reply for reply in replies})
