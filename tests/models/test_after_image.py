"""Adapters that start after the image, against plain PEFT, and the work that they save."""

import json
from contextlib import contextmanager

import pytest
import torch
from peft import PeftModel

from tests import tiny
from tests.loaded import attach_random_adapter, gradient, load, recipe, relative_gap, whole_pass
from tests.models.test_families import unpatched
from vsx_ray import api
from vsx_ray.data.record import Message
from vsx_ray.errors import VsxError
from vsx_ray.models.adapter_folder import CONFIG
from vsx_ray.models.adapters import new_adapter, write_adapter
from vsx_ray.models.interface import Continuations, Prompt
from vsx_ray.storage import Location
from vsx_ray.training.memory import recomputing
from vsx_ray.training.step import pass_logprobs

AFTER = recipe(lora_tokens="after_image")
CLOSING = {
    "smolvlm": "<fake_token_around_image>",
    "smolvlm2": "<fake_token_around_image>",
    "qwen2-vl": "<|vision_end|>",
    "qwen2.5-vl": "<|vision_end|>",
    "qwen3-vl": "<|vision_end|>",
    "qwen3.5": "<|vision_end|>",
    "internvl": "</img>",
    "internvl2": "</img>",
    "phantom": "</img>",
    "minicpm": "</image>",
    "gemma3": "<end_of_image>",
    "gemma4": "<image|>",
    "llava": "<image>",
    "llava-windowed": "<image>",
    "llava-onevision": "<image>",
    "videollama2": "<unk>",
}


def saved(model, folder, **changes):
    """Stores the model's adapter, with these changes to its settings."""
    location = Location.of(folder)
    write_adapter(model.adapter, dict(model.adapter.named_parameters()), model.source, location)
    (location / CONFIG).write(json.dumps(json.loads((location / CONFIG).read()) | changes).encode())
    return location


def in_peft(model, family, folder):
    theirs = PeftModel.from_pretrained(unpatched(model.source, family), folder.uri, is_trainable=True)
    return theirs.to(model.model.device).eval()


def peft_logprob(model, theirs, conversation):
    inputs = model.chat.inputs([conversation])
    logprobs = theirs(**inputs).logits[0, -conversation.scored - 1 : -1].log_softmax(-1)
    return logprobs.gather(1, inputs["input_ids"][0, -conversation.scored :, None]).sum()


def assert_answers_as_peft(model, theirs, layouts):
    prompts = [Prompt("q", parts) for parts in layouts]
    batch = [Continuations(prompt, ("A dog by the door.", "A low table.")) for prompt in prompts]
    model.chat.stop_tokens = stops = [2, *range(60, 500, 7)]  # replies then end at different steps
    replies = []
    with torch.no_grad():
        logprobs = [[peft_logprob(model, theirs, one) for one in model.chat.exchange(item)] for item in batch]
        for prompt in prompts:
            inputs = model.chat.inputs([model.chat.opening(prompt)])
            output = theirs.generate(**inputs, do_sample=False, max_new_tokens=4, eos_token_id=stops)
            replies.append(model.chat.decode(output[0, inputs["input_ids"].shape[1] :].tolist()))
    usual = model.path
    for path, budget in ((model.plain, 4096), (usual, 40), (usual, 4096)):
        model.path, model.pass_tokens = path, budget
        found = torch.tensor(model.likelihoods(batch))[..., 0]
        torch.testing.assert_close(found, torch.tensor(logprobs), atol=2e-4, rtol=0)
        assert model.generate(prompts, 4) == replies


@pytest.mark.parametrize("family", CLOSING)
def test_log_probs_gradients_and_replies_are_those_of_plain_peft(family, tiny_model, questions, tmp_path):
    model = load(tiny_model(family))
    assert (model.plain_reason is None) == (family in tiny.FAST)
    batch = whole_pass(model, questions[:3], k=1)
    with torch.no_grad():
        base = pass_logprobs(model, batch).flatten()
    attach_random_adapter(model, AFTER, scale=0.2)
    folder = saved(model, tmp_path)
    theirs = in_peft(model, family, folder)
    (token,) = theirs.active_peft_config.alora_invocation_tokens
    assert model.family.processor.tokenizer.convert_ids_to_tokens(token) == CLOSING[family]

    expected = torch.stack([peft_logprob(model, theirs, one) for one in batch.conversations])
    expected.sum().backward()
    assert not torch.allclose(expected, base, atol=0.01)
    usual = model.path
    for path, recompute in ((model.plain, True), (usual, True), (usual, False)):
        model.path = path
        model.adapter.zero_grad()
        with recomputing(model.model, recompute):
            found = pass_logprobs(model, batch).flatten()
            found.sum().backward()
        assert relative_gap(found.detach(), expected.detach()) < 1e-5
        assert relative_gap(gradient(model.adapter), gradient(theirs)) < 1e-4

    model.use_adapter(folder)
    first, second = questions[0].picture, questions[-1].picture
    assert_answers_as_peft(
        model, theirs, [(first, "What is it?"), (first, "What is here?"), (second, "Where?")]
    )


@pytest.mark.parametrize("family", ["qwen3-vl", "llava", "gemma3", "llava-onevision"])
def test_any_order_of_pictures_and_turns_is_answered_as_by_peft(family, tiny_model, questions, tmp_path):
    model, first, second = load(tiny_model(family)), questions[0].picture, questions[-1].picture
    attach_random_adapter(model, AFTER, scale=0.2)
    folder = saved(model, tmp_path)
    model.use_adapter(folder)
    turn = (first, "What is it?", Message("assistant", "A dog."))
    layouts = [
        (first, "What is it?"),
        # The same first turn is adapted in one conversation, and not in the next.
        (*turn, "Where?"),
        (*turn, second, "And here?"),
        ("No picture?",),
        ("Where is it?", first),
        ("How many?", first),
        (first, second, "Which?"),
    ]
    assert_answers_as_peft(model, in_peft(model, family, folder), layouts)


@pytest.mark.parametrize("family", ["qwen2-vl", "gemma3"])
def test_another_program_s_invocation_tokens_are_followed(family, tiny_model, questions, tmp_path):
    model, picture = load(tiny_model(family)), questions[0].picture
    attach_random_adapter(model, AFTER, scale=0.2)
    tokens = model.family.processor.tokenizer.encode(" the door", add_special_tokens=False)
    assert len(tokens) > 1
    folder = saved(model, tmp_path, alora_invocation_tokens=tokens)
    model.use_adapter(folder)
    # One of the two answers has them too, and then the prompt is not adapted.
    layouts = [
        (picture, "Is the door by the door here?"),
        (picture, "Is the door by the table here?"),
        (picture, "Is the dog here?"),
        ("Is the door here?", picture),
    ]
    theirs = in_peft(model, family, folder)
    assert_answers_as_peft(model, theirs, layouts)
    batch = [Continuations(Prompt("q", parts), ("A dog.",)) for parts in layouts]
    with torch.no_grad():
        expected = torch.stack([peft_logprob(model, theirs, *model.chat.exchange(one)) for one in batch])
    torch.testing.assert_close(torch.tensor(model.likelihoods(batch))[:, 0, 0], expected, atol=2e-4, rtol=0)


def test_what_cannot_be_right_is_refused(tiny_model, tmp_path):
    with pytest.raises(ValueError, match="after_image needs lora_targets"):
        recipe(lora_tokens="after_image", lora_targets=["language", "projector"])
    with pytest.raises(VsxError, match=r"cannot have an adapter that starts after the image.*blip-2"):
        new_adapter(load(tiny_model("blip2")).family, AFTER.train)

    model = load(tiny_model("llava"))
    attach_random_adapter(model, AFTER)
    with pytest.raises(VsxError, match=r"cannot be merged.*after_image"):
        api.export(saved(model, tmp_path / "ours").uri, tmp_path / "merged")
    model.detach()
    attach_random_adapter(model, recipe(lora_targets=["language", "projector"]))
    seeing = saved(model, tmp_path / "seeing", alora_invocation_tokens=[3], task_type="CAUSAL_LM")
    with pytest.raises(VsxError, match=r"also has .*multi_modal_projector"):
        model.use_adapter(seeing)
    assert not any("lora" in name for name, _ in model.model.named_parameters())


@contextmanager
def rows_through(module):
    """For each call: how many tokens went through it, and whether they can have gradients."""
    calls = []

    def note(_, inputs):
        calls.append((inputs[0].shape[-2], torch.is_grad_enabled()))

    with module.register_forward_pre_hook(note):
        yield calls


def test_a_picture_is_read_once_without_gradients_and_the_cache_changes_no_bit(tiny_model, questions):
    model = load(tiny_model("qwen2-vl"), dtype="bfloat16")
    batches = [whole_pass(model, questions[:6]), whole_pass(model, questions[3:])]
    whole = len(model.path.pack(batches[0].conversations).trie)
    attach_random_adapter(model, AFTER)

    def run(batch):
        model.adapter.zero_grad()
        with rows_through(model.model.get_decoder().layers[0].mlp) as calls:
            pass_logprobs(model, batch).sum().backward()
        return calls, gradient(model.adapter)

    (*pictures, (text, has_gradients)), _ = run(batches[0])
    assert len(pictures) == 3 and not any(gradients for _, gradients in pictures) and has_gradients
    image_tokens = sum(
        len(model.features.tokens_of(one).ids) for one in {one.picture for one in questions[:6]}
    )
    assert text < whole - image_tokens
    calls, partly_cached = run(batches[1])
    assert len(calls) == 3 + 1
    assert run(batches[0])[0] == [(text, True)]

    model.prefix_cache.make_way()
    model.prefix_cache.budget = 0
    if model.model.device.type == "cpu":
        calls, uncached = run(batches[1])
        assert len(calls) == 4 + 1 and not model.prefix_cache.nbytes
        assert uncached.equal(partly_cached)


def test_a_full_cache_keeps_what_this_run_uses_and_drops_what_the_last_one_left(tiny_model, questions):
    model = load(tiny_model("llava"))
    batches = [whole_pass(model, [one]) for one in {one.picture: one for one in questions}.values()]

    @torch.no_grad()
    def pictures_read(batches):
        with rows_through(model.model.get_decoder().layers[0].mlp) as calls:
            for batch in batches:
                pass_logprobs(model, batch)
        return len(calls) - len(batches)

    model.plan_for(AFTER.train)
    assert pictures_read(batches[:2]) == 2
    model.prefix_cache.budget = budget = model.prefix_cache.nbytes
    prefix = model.path.size(batches[0].exchanges).prefix
    assert budget == model.footprint.keys_and_values(2 * prefix)
    assert [pictures_read(batches[:3]) for _ in range(2)] == [1, 1]
    model.plan_for(AFTER.train)
    assert [pictures_read(batches[3:5]) for _ in range(2)] == [2, 0]
    assert model.prefix_cache.nbytes == budget


@pytest.mark.parametrize("family", ["qwen2-vl", "blip2"])
def test_the_last_layer_runs_only_the_tokens_that_predict(family, tiny_model, questions):
    model = load(tiny_model(family))
    layer, prompt = model.family.decoder(model.model).layers[-1], Prompt("q", questions[0].parts())
    last = layer.fc2 if family == "blip2" else layer.mlp.down_proj
    with rows_through(last) as calls, rows_through(model.model.get_output_embeddings()) as projected:
        ((likelihood,),) = model.likelihoods([Continuations(prompt, ("A dog by the door.",))])
        model.generate([prompt], 1)
    assert projected == [(likelihood.tokens, False), (1, False)]
    # And the first token, which is always run.
    assert calls == [(likelihood.tokens + 1, False), (2, False)]
