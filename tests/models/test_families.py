"""What every family must do. A new family adds a tiny model to tests/tiny.py and is tested by all of this."""

from dataclasses import replace

import pytest
import torch
from peft import PeftModel
from transformers import AutoModelForImageTextToText

from tests import tiny
from tests.loaded import attach_random_adapter, load, loss_and_gradient, recipe, relative_gap, whole_pass
from vsx_ray import api
from vsx_ray.data.images import render
from vsx_ray.models.adapters import new_adapter, write_adapter
from vsx_ray.models.interface import Continuations, Prompt
from vsx_ray.models.loading import load_weights
from vsx_ray.models.provenance import Provenance
from vsx_ray.storage import Location
from vsx_ray.training.memory import recomputing
from vsx_ray.training.step import PassLoss

EVERY = [*tiny.FAST, *tiny.PLAIN]


def unpatched(source, family):
    if family in tiny.PORTED:  # transformers alone cannot read these
        return load_weights(source, torch.device("cpu"))
    return AutoModelForImageTextToText.from_pretrained(source.name)


def prompts_of(questions):
    return [Prompt(one.id, (one.picture, one.question)) for one in questions]


@pytest.mark.parametrize(
    "targets", [["language"], ["language", "projector", "vision"]], ids=["language", "all"]
)
@pytest.mark.parametrize("family", tiny.FAST)
def test_fast_path_gives_the_plain_loss_and_gradients(family, targets, tiny_model, questions, tmp_path):
    model, plan = load(tiny_model(family), Location.of(tmp_path)), recipe(lora_targets=targets)
    assert model.plain_reason is None
    batch = whole_pass(model, questions)
    with torch.no_grad():
        model.path.logprobs(batch.conversations)  # fills the cache, which a vision adapter must not use
    attach_random_adapter(model, plan)

    fast_loss, fast_gradient = loss_and_gradient(model, plan, batch)
    model.path = model.plain
    plain_loss, plain_gradient = loss_and_gradient(model, plan, batch)

    assert relative_gap(fast_loss, plain_loss) < 1e-5
    assert relative_gap(fast_gradient, plain_gradient) < 1e-4


@pytest.mark.parametrize("family", tiny.FAST)
def test_probe_accepts_the_default_precision_and_leaves_the_weights_alone(family, tiny_model):
    settings = {"quantization": "nf4", "dtype": "bfloat16"}
    probed, unprobed = (
        load(tiny_model(family), **settings),
        load(tiny_model(family), fast_path=False, **settings),
    )
    assert probed.plain_reason is None
    layers = probed.family.language_layers(probed.model).values()
    for planned in (probed.source.architecture, probed.footprint.model):  # before loading, and after
        assert planned.language.weights == sum(layer.in_features * layer.out_features for layer in layers)
    torch.testing.assert_close(probed.model.state_dict(), unprobed.model.state_dict(), atol=0, rtol=0)


@pytest.mark.parametrize("family", tiny.PLAIN)
def test_unusual_models_take_the_plain_path(family, tiny_model):
    model = load(tiny_model(family))
    assert model.plain_reason and model.path is model.plain


@pytest.mark.parametrize("family", tiny.PLAIN)
def test_padding_and_recomputation_change_no_gradient_and_every_adapted_layer_has_one(
    family, tiny_model, questions
):
    model, plan = load(tiny_model(family)), recipe(lora_targets=["language", "projector"])
    attach_random_adapter(model, plan)
    alone = [loss_and_gradient(model, plan, whole_pass(model, [one]))[1] for one in questions[:3]]
    with recomputing(model.model, True):
        _, together = loss_and_gradient(model, plan, whole_pass(model, questions[:3]))
    assert relative_gap(together, sum(alone) / 3) < 1e-4
    assert all(weight.grad is not None for weight in model.adapter.parameters() if weight.requires_grad)


@pytest.mark.parametrize("family", EVERY)
def test_a_qlora_step_lowers_the_loss_and_the_picture_matters(family, tiny_model, questions):
    model, plan = load(tiny_model(family), quantization="nf4"), recipe()
    assert (model.plain_reason is None) == (family in tiny.FAST)
    model.attach(new_adapter(model.family, plan.train))
    loss, batch = PassLoss(model, plan), whole_pass(model, questions[:3])
    swapped = whole_pass(model, [replace(one, picture=questions[-1].picture) for one in questions[:3]])
    optimiser = torch.optim.AdamW(model.adapter.parameters(), 1e-3)

    before = loss(batch)
    assert abs(loss(swapped).item() - before.item()) > 1e-4
    before.backward()
    optimiser.step()

    assert loss(batch) < before


@pytest.mark.parametrize("family", EVERY)
def test_saved_adapter_gives_the_same_logits_in_plain_peft_and_exported(
    family, tiny_model, questions, tmp_path
):
    model = load(tiny_model(family))
    inputs = model.chat.inputs([model.chat.opening(prompts_of(questions)[0])])
    with torch.no_grad():
        base = model.model(**inputs).logits
        attach_random_adapter(model, recipe(lora_targets=["language", "projector"]))
        ours = model.model(**inputs).logits
        write_adapter(
            model.adapter, dict(model.adapter.named_parameters()), model.source, Location.of(tmp_path)
        )
        theirs = PeftModel.from_pretrained(unpatched(model.source, family), tmp_path).to(model.model.device)
        model.use_adapter(None)
        without = model.model(**inputs).logits
        model.use_adapter(Location.of(tmp_path))

        assert not torch.allclose(ours, base, atol=1e-3)
        torch.testing.assert_close(theirs(**inputs).logits, ours)
        torch.testing.assert_close(model.model(**inputs).logits, ours)
        torch.testing.assert_close(without, base)

        Provenance(model=model.source.pinned, displays={}).write(Location.of(tmp_path))
        api.export(tmp_path, tmp_path / "merged")
        merged = load(str(tmp_path / "merged"), fast_path=False)
        inputs = merged.chat.inputs([merged.chat.opening(prompts_of(questions)[0])])
        torch.testing.assert_close(merged.model(**inputs).logits, ours, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("penalty", [1.0, 1.3])
@pytest.mark.parametrize("family", EVERY)
def test_replies_are_those_of_generate_at_any_pass_size(family, penalty, tiny_model, questions):
    model, prompts = load(tiny_model(family)), prompts_of(questions[:6])
    processor = model.family.load_processor(model.source)
    model.model.generation_config.repetition_penalty = penalty
    # Many stop tokens, so that replies end at different steps.
    model.chat.stop_tokens = stops = list(range(2, 500, 9))

    expected = []
    for prompt in prompts:
        text = model.family.render(prompt.parts, None)
        inputs = processor(
            text=[text],
            images=model.family.arrange([[render(prompt.pictures[0])]]),
            return_tensors="pt",
            add_special_tokens=not text.startswith(str(processor.tokenizer.bos_token)),
        )
        inputs = inputs.to(model.model.device)
        output = model.model.generate(
            **inputs, do_sample=False, max_new_tokens=8, eos_token_id=stops, repetition_penalty=penalty
        )
        reply = [token for token in output[0, inputs["input_ids"].shape[1] :].tolist() if token not in stops]
        expected.append(processor.tokenizer.decode(reply, skip_special_tokens=True))

    assert any(expected)
    for model.pass_tokens in (1, 4096):
        assert [reply.text for reply in model.generate(prompts, 8)] == expected


@pytest.mark.parametrize("family", [name for name in tiny.FAST if name not in tiny.ONE_PICTURE])
def test_several_pictures_and_text_first_agree_with_the_plain_path(family, tiny_model, questions):
    first, second = questions[0].picture, questions[-1].picture
    layouts = [
        ("Where is it?", first),
        (first, second, "Which?"),
        (second, "and", first, "?"),
        (first, first, "Same?"),
    ]
    batch = [
        Continuations(Prompt("q", parts), ("A", "A dog.", "Answer: B"), ends_turn=False) for parts in layouts
    ]
    model = load(tiny_model(family))

    fast = model.likelihoods(batch)
    model.path = model.plain

    torch.testing.assert_close(torch.tensor(fast), torch.tensor(model.likelihoods(batch)), atol=1e-4, rtol=0)
