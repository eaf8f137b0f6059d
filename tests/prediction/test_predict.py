"""`vsx predict` and `api.load`, on a tiny model."""

import json
import math
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import safetensors.torch
import tifffile
import torch
from PIL import Image

from vsx_ray import api
from vsx_ray.cli import main
from vsx_ray.data.record import Picture
from vsx_ray.errors import VsxError
from vsx_ray.models import encoder
from vsx_ray.models.features import Features
from vsx_ray.models.interface import Prompt
from vsx_ray.models.local import LocalModel
from vsx_ray.prediction import answering

QUESTION, OPTIONS = "What is in this image?", ["A dog by the door.", "Two chairs.", "People."]
ASKED = {"question": QUESTION, "options": OPTIONS, "sensor": "thermal", "protocol": "text"}


@pytest.fixture(scope="module")
def bases():
    return {}


@pytest.fixture(autouse=True)
def loads(bases, monkeypatch):
    """Each time that a base is asked for. It is really loaded only once."""
    calls, load = [], LocalModel.for_inference

    def once(source, *arguments):
        calls.append(key := source.settings.model_dump_json())
        bases[key] = bases.get(key) or load(source, *arguments)
        return bases[key]

    monkeypatch.setattr(LocalModel, "for_inference", once)
    return calls


@pytest.fixture
def asked(monkeypatch):
    """The requests that reach the model."""
    seen, answer = [], answering.answer
    monkeypatch.setattr(answering, "answer", lambda model, own: seen.extend(own) or answer(model, own))
    return seen


def readings(seed):
    return np.random.default_rng(seed).integers(6500, 9500, (4, 4), np.uint16).repeat(8, 0).repeat(8, 1)


def frames(count, folder="frames", first=0):
    Path(folder).mkdir(exist_ok=True)
    for index in range(count):
        Image.fromarray(readings(first + index)).save(f"{folder}/{index:02}.png")
    return folder


def status_of(*arguments):
    with pytest.raises(SystemExit) as ending:
        main(list(map(str, arguments)))
    return ending.value.code


@pytest.mark.parametrize("protocol", ["generate", "letter", "text"])
def test_it_gives_the_sweeps_own_answers(swept, protocol):
    theirs = swept.predictions(protocol)
    assert (
        status_of(
            "predict", swept.adapter, "--questions", swept.test, "--protocol", protocol, "-o", "a.jsonl"
        )
        == 0
    )
    ours = pd.read_json("a.jsonl", lines=True, dtype=False).set_index("id")
    assert ours.index.tolist() == [json.loads(line)["id"] for line in swept.test.read_text().splitlines()]
    assert ours.answer.fillna("").to_dict() == theirs.predicted_text.fillna("").to_dict()
    if protocol == "generate":
        assert ours.reply.to_dict() == theirs.reply.to_dict() and ours.reply.nunique() > 1
    else:
        assert ours.answer.nunique() > 1

    # Typed by hand, with the options in the order that the sweep showed.
    model = api.load(swept.adapter, sweep=swept.folder / "out" / protocol)
    for name, row in theirs.iterrows():
        one = model.ask(row.image_file, row.question, json.loads(row.choices).values(), sensor=row.sensor)
        assert one.probabilities == pytest.approx(ours.probabilities[name], abs=1e-4)
        assert one.answer == (None if pd.isna(row.predicted) else row.predicted_text)


def test_probabilities_are_those_of_the_models_own_forward_pass(swept):
    image = swept.folder / "test-0.png"
    for protocol in ("text", "generate"):
        predictor = api.load(swept.adapter, protocol=protocol)
        answer, local = predictor.ask(image, QUESTION, OPTIONS, sensor="thermal"), predictor.model()

        def logprobs(text, reply, local=local):
            head = local.chat.opening(Prompt("", (Picture(None, None, ""), text))).text
            assert "Two chairs here." in head
            lead, whole = (
                local.family.processor(text=[head + end], images=[Image.open(image)], return_tensors="pt").to(
                    local.model.device
                )
                for end in ("", reply)
            )
            with torch.no_grad():
                every = local.model(**whole).logits[0, :-1].log_softmax(-1)
            start = lead["input_ids"].shape[1]
            return every[start - 1 :].gather(1, whole["input_ids"][0, start:, None])

        if protocol == "text":
            weights = [
                math.exp(logprobs(QUESTION, option + local.family.processor.tokenizer.eos_token).mean())
                for option in OPTIONS
            ]
        else:
            shown = "".join(f"\n{letter}. {option}" for letter, option in zip("ABC", OPTIONS, strict=True))
            text = f"{QUESTION}{shown}\nAnswer with the option's letter from the given choices directly."
            weights = [
                sum(math.exp(logprobs(text, lead + letter).sum()) for lead in ("", "Answer: "))
                for letter in "ABC"
            ]
        assert list(answer.probabilities.values()) == pytest.approx(
            np.array(weights) / sum(weights), abs=1e-4
        )


def test_how_to_ask_is_looked_up_and_never_guessed(swept, tmp_path):
    unsaid = ASKED | {"protocol": None}
    with pytest.raises(VsxError, match=r"more than one protocol.*--protocol"):
        api.predict(swept.adapter, frames(1), "a.csv", **unsaid)

    # As version 0.2.0 left it: no records, but a sweep beside it.
    shutil.copytree(swept.folder / "out", "out", ignore=shutil.ignore_patterns("scores", "generate", "text"))
    old = tmp_path / "out" / Path(swept.adapter).relative_to(swept.folder / "out")
    settings = api.load(old).setup.for_choices()
    assert (settings.protocol, settings.order) == ("letter", "text_first")

    shutil.copytree(old, "moved")
    with pytest.raises(VsxError, match="No record says how"):
        api.predict("moved", "frames", "a.csv", **unsaid)
    assert (
        api.predict("moved", "frames", "a.csv", question=QUESTION, sensor="thermal", max_new_tokens=2).rows
        == 1
    )

    # As another trainer leaves it, so there is no way that it was scored.
    Path("moved/vsx.json").unlink()
    assert api.load("moved").setup.for_choices().protocol == "generate"


def test_sensors_are_the_adapters_own(swept):
    model = api.load(swept.adapter, protocol="text")
    assert model.setup.display("LWIR").range == (7000, 9000) and model.setup.display("sar").scale == "log"
    for sensor, cause in [(None, "knows the sensors .*--sensor"), ("therml", "Did you mean 'thermal'")]:
        with pytest.raises(VsxError, match=cause):
            model.ask(readings(0), QUESTION, OPTIONS, sensor=sensor)
    Path("s.yaml").write_text("sensors: {depth: {display: {invert: true}}}")
    setup = api.load(swept.adapter, sensors="s.yaml").setup
    assert setup.display("depth").invert and setup.display("thermal").range == (7000, 9000)


def test_an_adapter_without_display_rules_takes_raw_readings_only_with_a_sensor(swept):
    shutil.copytree(swept.adapter, "foreign", ignore=shutil.ignore_patterns("scores", "vsx.json"))
    model = api.load("foreign", protocol="letter")
    assert model.ask(swept.folder / "test-0.png", QUESTION, OPTIONS).answer in OPTIONS
    with pytest.raises(VsxError, match="raw readings"):
        model.ask(readings(0), QUESTION, OPTIONS)
    assert model.ask(readings(0), QUESTION, OPTIONS, sensor="depth").answer in OPTIONS


def test_arrays_and_pictures_are_shown_as_their_files_are(swept, loads):
    model, raw = api.load(swept.adapter, protocol="text"), readings(1)
    Image.fromarray(raw).save("a.png")
    tifffile.imwrite("a.tiff", raw.astype(np.float32))
    colour, exif = Image.open(swept.folder / "test-0.png"), Image.Exif()
    exif[274] = 6
    colour.save("turned.png", exif=exif)

    def shares(*images):
        found = model.predict(images, QUESTION, OPTIONS, sensor="thermal")
        return [pytest.approx(one.probabilities, abs=1e-6) for one in found]

    same = shares(
        "a.png", Path("a.tiff"), raw, raw.astype(np.float32), Image.open("a.png"), Image.open("a.tiff")
    )
    assert all(one == same[0].expected for one in same)
    upright, *others = shares(swept.folder / "test-0.png", colour, np.asarray(colour))
    turned, opened = shares("turned.png", Image.open("turned.png"))
    assert others == [upright.expected] * 2 and turned == opened.expected != upright
    # Stretched over its own readings, it would look otherwise.
    assert model.ask(raw, QUESTION, OPTIONS, sensor="xray").probabilities != same[0]
    assert len(loads) == 1


def test_each_image_is_encoded_and_read_once_and_nothing_of_it_is_kept(
    swept, monkeypatch, bases, tmp_path_factory
):
    api.load(swept.adapter)
    encoded, encode = [], encoder.encode
    monkeypatch.setattr(
        encoder, "encode", lambda family, inputs: encoded.extend(inputs) or encode(family, inputs)
    )
    embedded, embeddings = [], Features.embeddings
    monkeypatch.setattr(
        Features, "embeddings", lambda self, one: embedded.append(one) or embeddings(self, one)
    )
    monkeypatch.setattr("vsx_ray.models.features._BYTES_IN_MEMORY", 1)
    several = ASKED | {"question": [QUESTION, "Where is it?", "How many?"], "protocol": "generate"}
    assert api.predict(swept.adapter, frames(10, first=50), "a.parquet", **several).rows == 30
    assert len(embedded) == len(encoded) == 10 and not any(base.features._known for base in bases.values())
    cache = tmp_path_factory.getbasetemp() / "cache"
    assert list(cache.rglob("probe-*")) and not list(cache.rglob("*.safetensors"))
    table = pd.read_parquet("a.parquet")
    assert table.image.tolist() == [f"frames/{index:02}.png" for index in range(10) for _ in range(3)]

    model, questions = (
        api.load(swept.adapter, protocol="generate"),
        dict.fromkeys(several["question"], OPTIONS),
    )
    together = model.predict("frames", questions, sensor="thermal")
    assert [one.reply for one in together] == table.reply.tolist() and len(encoded) == 20
    # An array that is asked about several times in a row is encoded once too.
    monkeypatch.setattr("vsx_ray.models.features._BYTES_IN_MEMORY", 1e9)
    singly = [model.ask(readings(50), question, OPTIONS, sensor="thermal") for question in questions]
    assert [one.reply for one in singly] == table.reply[:3].tolist() and len(encoded) == 21


def test_a_stopped_run_continues_and_a_finished_one_loads_no_model(swept, asked, loads, monkeypatch):
    api.predict(swept.adapter, frames(10), "whole.csv", **ASKED)
    with monkeypatch.context() as patch:
        answer = answering.answer

        def stop_at_the_second(model, own):
            if len(asked) > 10:
                raise KeyboardInterrupt
            return answer(model, own)

        patch.setattr(answering, "answer", stop_at_the_second)
        with pytest.raises(KeyboardInterrupt):
            api.predict(swept.adapter, "frames", "a.csv", **ASKED)
    assert not Path("a.csv").exists() and len(asked) == 10 + 8
    api.predict(swept.adapter, "frames", "a.csv", **ASKED)
    assert len(asked) == 10 + 10 and Path("a.csv").read_bytes() == Path("whole.csv").read_bytes()
    loads.clear()
    api.predict(swept.adapter, "frames/*.png", "a.csv", **ASKED)
    assert not loads and Path("a.csv").read_bytes() == Path("whole.csv").read_bytes()


def test_nothing_is_reused_for_another_image_question_rule_or_adapter(swept, asked):
    def newly_asked(adapter=swept.adapter, **changes):
        asked.clear()
        api.predict(adapter, "frames", "a.csv", **ASKED | changes)
        return len(asked)

    frames(3)
    assert newly_asked() == 3
    frames(1, first=9)
    assert newly_asked() == 1
    assert newly_asked(question="Where is it?") == newly_asked(sensor="depth") == 3
    assert newly_asked(options=OPTIONS[:2]) == newly_asked(protocol="letter") == 3
    shutil.copytree(swept.adapter, "other")
    assert newly_asked("other") == 0
    shutil.copytree(swept.adapter, "changed")
    weights = safetensors.torch.load_file(file := "changed/adapter_model.safetensors")
    safetensors.torch.save_file({name: weight * 2 for name, weight in weights.items()}, file)
    assert newly_asked("changed") == 3
    for record in Path(".a.csv.vsx").glob("*/*.json"):
        record.write_bytes(record.read_bytes()[:-9])
    assert newly_asked() == 3


def test_only_its_own_unedited_output_is_replaced(swept):
    frames(1)
    for content in ("image,answer\nmine.png,yes\n", None):
        Path("a.csv").write_text(kept := content or Path("a.csv").read_text() + "a note\n")
        with pytest.raises(VsxError, match="--overwrite"):
            api.predict(swept.adapter, "frames", "a.csv", **ASKED)
        assert Path("a.csv").read_text() == kept
        api.predict(swept.adapter, "frames", "a.csv", **ASKED, overwrite=True)


def test_an_image_that_cannot_be_asked_fails_alone_and_aloud(swept, capsys):
    frames(3)
    Path("frames/01.png").write_bytes(Path("frames/01.png").read_bytes()[:60])
    # Too narrow for this model's processor.
    Image.new("RGB", (900, 4), "red").save("frames/=1+1.png")
    Path("frames/notes.txt").write_text("no image")
    arguments = ["--question", QUESTION, "--option", "=A1", "--option", "@dog", "--sensor", "thermal"]
    assert (
        status_of("predict", swept.adapter, "frames", *arguments, "--protocol", "letter", "-o", "a.csv") == 1
    )
    table = pd.read_csv("a.csv")
    assert list(table) == ["image", "answer", "probability", "probabilities", "error"]
    assert table.error.notna().tolist() == table.answer.isna().tolist() == [False, True, False, True]
    assert set(table.answer.dropna()) <= {"'=A1", "'@dog"}
    printed = capsys.readouterr().err
    assert "frames/01.png" in printed and "2 rows could not be asked" in printed


def test_a_question_that_no_image_could_answer_stops_the_run(swept, asked, monkeypatch):
    monkeypatch.setattr(answering, "_BATCH", 2)
    with pytest.raises(VsxError, match="2 <image> marks"):
        api.predict(swept.adapter, frames(6), "a.csv", **ASKED | {"question": "Is <image> like <image>?"})
    monkeypatch.setattr(LocalModel, "likelihoods", lambda _, batch: [[(math.nan, 1)] * 3 for _ in batch])
    with pytest.raises(VsxError, match="not numbers"):
        api.predict(swept.adapter, "frames", "a.csv", **ASKED)
    assert len(asked) == 2 + 2 and not Path("a.csv").exists()


def test_several_images_in_a_question_each_have_their_own_rule(swept):
    frames(3, "left"), frames(2, "right", first=5)
    Image.open("right/01.png").save("right/01.tiff")
    Path("right/01.png").unlink()
    pair = ASKED | {"sensor": ["thermal", "depth"], "paired_with": "right"}
    assert api.predict(swept.adapter, "left", "a.jsonl", **pair).failed == 1
    rows = [json.loads(line) for line in Path("a.jsonl").read_text().splitlines()]
    assert [row["image_2"] for row in rows] == ["right/00.png", "right/01.tiff", ""]
    model, images = api.load(swept.adapter, protocol="text"), [readings(1), readings(6)]
    expected = pytest.approx(rows[1]["probabilities"], abs=1e-6)
    assert model.ask(images, QUESTION, OPTIONS, sensor="thermal+depth").probabilities == expected
    assert model.ask(images, QUESTION, OPTIONS, sensor="thermal").probabilities != expected
    assert model.ask(images[::-1], QUESTION, OPTIONS, sensor="depth+thermal").probabilities != expected


def test_a_file_of_questions_keeps_its_order(swept):
    frames(2)
    Path("q.csv").write_text(
        "\ufeffID;Question;Option 1;Option 2;Option 3;image;sensor\r\n"
        "all;Where is it?;Here.;By the door.;;;\r\n"
        "one;How many?;1;2;3;frames\\01.png;depth\r\n"
        "free;What is it?;;;;frames/00.png;\r\n"
        "two;Where is it?;Here.;On the left.;;frames\\01.png;depth\r\n"
    )
    api.predict(
        swept.adapter,
        "frames",
        "a.csv",
        questions="q.csv",
        sensor="thermal",
        protocol="text",
        max_new_tokens=2,
    )
    table = pd.read_csv("a.csv", dtype={"answer": str})
    assert table.id.tolist() == ["all", "all", "one", "free", "two"]
    assert table.probability.isna().tolist() == [False, False, False, True, False]
    alone = api.load(swept.adapter, protocol="text").ask(
        "frames/01.png", "How many?", [1, 2, 3], sensor="depth"
    )
    assert json.loads(table.probabilities[2]) == pytest.approx(alone.probabilities, abs=1e-5)


def test_ask_takes_options_as_each_cell_was_scored(swept, capsys):
    row, sweep = next(swept.predictions("letter").itertuples()), swept.folder / "out" / "letter"
    options = list(json.loads(row.choices).values())
    answers = api.ask(row.image_file, row.question, options=options, sensor=row.sensor, sweep=sweep)
    saved = pd.read_parquet(sweep / "predictions.parquet").query("id == @row.Index")
    assert answers == saved.set_index("cell").predicted_text.to_dict()
    flags = [word for option in options for word in ("--option", option)]
    assert (
        status_of("ask", row.image_file, row.question, *flags, "--sensor", row.sensor, "--sweep", sweep) == 0
    )
    assert "probability" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ((None, QUESTION, OPTIONS), "a path, a PIL image or an array"),
        (("gone.png", QUESTION, OPTIONS), "no image at gone.png"),
        (("a\0.png", QUESTION, OPTIONS), "not an image's path"),
        ((readings(0), QUESTION, set(OPTIONS)), "options should be a list"),
        ((np.zeros(5), QUESTION, OPTIONS), "not an image"),
        ((np.array([[None, 1]] * 2), QUESTION, OPTIONS), "cannot read"),
        ((readings(0), " ", OPTIONS), "question is missing"),
        ((readings(0), QUESTION, "yes"), "options should be a list"),
        ((readings(0), QUESTION, ["yes"]), "2 to 26"),
        ((readings(0), QUESTION, ["Yes", "yes."]), "say the same"),
    ],
)
def test_bad_input_to_a_loaded_model_is_named(swept, arguments, cause):
    model = api.load(swept.adapter, protocol="text")
    with pytest.raises(VsxError, match=cause):
        model.ask(*arguments, sensor="thermal")
