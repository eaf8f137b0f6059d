"""Questions with two pictures, earlier turns and a system prompt, through every family."""

from dataclasses import replace

import pytest
import torch
from transformers import AutoProcessor

from tests import tiny
from tests.loaded import attach_random_adapter, load, loss_and_gradient, recipe, relative_gap, whole_pass
from vsx_ray import api
from vsx_ray.data.record import Message
from vsx_ray.models.adapters import write_adapter
from vsx_ray.models.chat import Chat
from vsx_ray.models.families.llava_onevision import LlavaOnevision
from vsx_ray.models.interface import Prompt
from vsx_ray.models.provenance import Provenance
from vsx_ray.storage import Location
from vsx_ray.training.step import PassLoss

SYSTEM = 'Say "{{ what }}" you see\\n,\nin 中文.'


def conversation(questions, first, second):
    """Each question follows those before it. The last brings the second picture, which the others show first."""
    history, asked = (), []
    for number, one in enumerate(questions[3:6]):
        further = (second,) if second else ()
        text = f"<image> {one.question}" if second and number == 2 else one.question
        asked.append(replace(one, picture=first, further_pictures=further, history=history, question=text))
        history += (one.question, Message("assistant", one.answer))
    return asked


@pytest.mark.parametrize("family", tiny.FAST)
def test_the_fast_path_is_the_plain_one_and_every_part_of_the_prompt_matters(family, tiny_model, questions):
    model = load(tiny_model(family), system_prompt="Look.")
    plan = recipe(lora_targets=["language", "projector"] if family == "qwen2-vl" else ["language"])
    first, second = questions[0].picture, None if family in tiny.ONE_PICTURE else questions[-1].picture
    asked = conversation(questions, first, second)
    batch, prompts = whole_pass(model, asked, k=1), [Prompt(one.id, one.parts()) for one in asked]
    assert (model.path_for(batch.exchanges) is model.plain) == (family in ("llava-onevision", "minicpm"))
    assert model.training_bytes(batch.exchanges, plan.train, recompute=False) > 0
    attach_random_adapter(model, plan)

    def results(batch):
        with torch.no_grad():
            logprobs = model.path_for(batch.exchanges).logprobs(batch.conversations)
        return logprobs, *loss_and_gradient(model, plan, batch), model.generate(prompts, 4)

    @torch.no_grad()
    def loss_of(changed):
        return PassLoss(model, plan)(whole_pass(model, changed, k=1))

    logprobs, loss, gradient, replies = results(batch)
    others = [loss_of([replace(one, history=()) for one in asked])]
    if second:
        others.append(loss_of(conversation(questions, second, first)))
    chat, model.chat = model.chat, Chat(model.family, model.chat.options, None, "Listen.")
    others.append(loss_of(asked))
    assert all(abs(other - loss) > 1e-4 for other in others)

    model.chat, model.path = chat, model.plain
    plain_logprobs, _, plain_gradient, plain_replies = results(batch)
    torch.testing.assert_close(logprobs, plain_logprobs, atol=2e-4, rtol=0)
    assert relative_gap(gradient, plain_gradient) < 1e-4
    assert replies == plain_replies


def test_a_family_that_tiles_two_pictures_otherwise_is_found_out(tiny_model, questions, monkeypatch):
    monkeypatch.setattr(LlavaOnevision, "encodes_pictures_apart", True)
    model, first = load(tiny_model("llava-onevision")), questions[0].picture
    one, two = (whole_pass(model, conversation(questions, first, second)) for second in (None, first))
    assert model.path_for(one.exchanges) is not model.plain
    assert model.path_for(two.exchanges) is model.plain


def test_a_history_and_the_system_prompt_are_read_once(tiny_model, questions):
    model = load(tiny_model("qwen2-vl"), system_prompt="What is near the door? " * 20)
    batch = whole_pass(model, conversation(questions, questions[0].picture, None))
    longest = max(map(model.path.length, batch.conversations))
    nodes = len(model.path.pack(batch.conversations).trie)
    assert nodes < longest + sum(one.scored for one in batch.conversations)
    assert nodes <= model.path.cost(batch.exchanges) < 1.15 * nodes
    assert len(model.path.passes(batch.exchanges, int(1.15 * nodes))) == 1


def saved_adapter(folder, base):
    model = load(base, system_prompt=SYSTEM, fast_path=False)
    attach_random_adapter(model, recipe())
    write_adapter(model.adapter, dict(model.adapter.named_parameters()), model.source, Location.of(folder))
    Provenance(model=model.source.pinned, displays={}).write(Location.of(folder))
    return model


@pytest.mark.parametrize("family", ["qwen2.5-vl", "gemma3", "internvl2"])
def test_an_exported_template_has_the_system_prompt_as_its_default(family, tiny_model, questions, tmp_path):
    model = saved_adapter(tmp_path, tiny_model(family))
    api.export(tmp_path, tmp_path / "merged")
    prompt = Prompt("q", (questions[0].picture, "Who?"))
    turn = {"role": "user", "content": [{"type": "image"}, {"type": "text", "text": "Who?"}]}
    text = AutoProcessor.from_pretrained(tmp_path / "merged").apply_chat_template(
        [turn], add_generation_prompt=True
    )
    assert SYSTEM in text and text == model.chat.opening(prompt).text


def test_an_export_without_a_template_says_that_it_needs_the_system_prompt(tiny_model, tmp_path, caplog):
    saved_adapter(tmp_path, tiny_model("blip2"))
    api.export(tmp_path, tmp_path / "merged")
    assert (tmp_path / "merged" / "system_prompt.txt").read_text() == SYSTEM
    assert "Send system_prompt.txt with every question" in caplog.text


def test_an_adapter_is_asked_with_its_system_prompt(tiny_model, questions, tmp_path):
    model, picture = saved_adapter(tmp_path, tiny_model("qwen2-vl")), questions[0].picture
    prompts = [Prompt("q", (picture, "Who?"))]
    (expected,) = model.generate(prompts, 8)
    model.chat = Chat(model.family, model.chat.options, None)
    assert model.generate(prompts, 8) != [expected]
    replies = api.ask(picture.file.uri, "Who?", sensor="thermal", adapters=[tmp_path], max_new_tokens=8)
    assert list(replies.values())[-1] == expected.text.strip()
