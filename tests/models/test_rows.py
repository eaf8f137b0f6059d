import json
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from transformers import AutoModelForImageTextToText

from tests import tiny
from tests.loaded import load, source
from vsx_ray.data.image_store import ImageStore
from vsx_ray.data.sensors import Sensors
from vsx_ray.errors import VsxError
from vsx_ray.evaluation.protocols import Request
from vsx_ray.models import chat
from vsx_ray.models.interface import Prompt
from vsx_ray.models.rows import check_rows
from vsx_ray.storage import Location
from vsx_ray.training.formats import answer_row


@pytest.fixture
def image_store(tmp_path):
    return ImageStore(Location.of(tmp_path / "cache"), Sensors())


def picture_of(image_store, folder, size, grey=0):
    Image.new("L", size, grey).save(file := folder / f"{size}-{grey}.png")
    return image_store.picture(Location.of(file), "rgb")


def request(name, *parts, **how):
    return Request(name, Prompt(name, parts), **how or {"max_new_tokens": 8})


def test_every_kind_of_bad_row_is_in_one_message_and_no_weight_is_read(
    tiny_model, questions, image_store, tmp_path, monkeypatch
):
    model, picture = source(tiny_model("qwen2-vl")), questions[0].picture
    monkeypatch.delattr(AutoModelForImageTextToText.__mro__[1], "from_pretrained")
    requests = [
        request("sound", picture, "Where?"),
        request("long-prompt", picture, "dog " * 2048),
        request("long-reply", picture, "Where?", max_new_tokens=2040),
        request("long-option", picture, "Where?", candidates=("A", "dog " * 2048)),
        request("marked-option", picture, "Where?", candidates=("A", "<end>")),
        request("sliver", picture_of(image_store, tmp_path, (900, 2)), "Where?"),
    ]
    trained = map(
        answer_row, [questions[0], replace(questions[1], id="marked-negative", negatives=("<end>",))]
    )
    with pytest.raises(VsxError) as caught:
        check_rows(model, requests, trained, image_store)
    message = str(caught.value)
    assert all(f"{one.id} (" in message for one in requests[1:4])
    assert "marked-option, marked-negative: <end> is one of this model's control tokens" in message
    assert "sliver: absolute aspect ratio" in message
    assert "sound" not in message and questions[0].id not in message


@pytest.mark.parametrize("family", [*tiny.FAST, "gemma4", "qwen3.5"])
def test_the_limit_falls_on_the_token_where_the_worker_s_does(family, tiny_model, image_store, tmp_path):
    worker = load(tiny_model(family))
    asked = request("wide", picture_of(image_store, tmp_path, (201, 90)), "What is here?")
    length = worker.path.length(worker.chat.opening(asked.prompt)) + 8
    rows = [request("other", picture_of(image_store, tmp_path, (200, 90)), "?"), asked]
    check_rows(source(tiny_model(family), max_tokens=length), rows, [], image_store)
    with pytest.raises(VsxError, match=rf"model.max_tokens: wide \({length}\)"):
        check_rows(source(tiny_model(family), max_tokens=length - 1), rows, [], image_store)


@pytest.mark.parametrize("family", tiny.FAST)
def test_pictures_with_one_tiling_take_as_many_tokens(family, tiny_model):
    model, counts = load(tiny_model(family), fast_path=False), {}

    @settings(max_examples=40)
    @given(st.integers(8, 300), st.integers(8, 300))
    def check(width, height):
        images = model.family.arrange([[Image.new("RGB", (width, height))]])
        tokens = len(model.family.processor(text=[model.family.placeholder], images=images)["input_ids"][0])
        assert counts.setdefault(model.family.tiling(width, height, {}), tokens) == tokens

    check()


def test_one_picture_is_decoded_for_many_sizes(tiny_model, image_store, tmp_path, monkeypatch):
    rows = [request(str(side), picture_of(image_store, tmp_path, (side, 50)), "?") for side in range(40, 70)]
    decoded, render = [], chat.render
    monkeypatch.setattr(chat, "render", lambda picture: decoded.append(picture) or render(picture))
    check_rows(source(tiny_model("llava")), rows, [], image_store)
    assert len(decoded) == 1


def test_a_model_that_cannot_be_loaded_is_refused_too(image_store, tmp_path):
    config = {"model_type": "blip-2", "text_config": {"model_type": "t5", "is_encoder_decoder": True}}
    (tmp_path / "config.json").write_text(json.dumps(config))
    with pytest.raises(VsxError, match="encoder-decoder"):
        check_rows(source(str(tmp_path)), [], [], image_store)
