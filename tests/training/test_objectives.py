import math
from types import SimpleNamespace

import pytest
import torch

from tests.loaded import attach_random_adapter, gradient, load, loss_and_gradient, recipe, relative_gap
from vsx_ray.config.objectives import OBJECTIVES
from vsx_ray.data.images import render
from vsx_ray.data.sampling import sample
from vsx_ray.training.objectives.scores import Scores, losses
from vsx_ray.training.step import Pass, exchanges_of, pass_logprobs


def terms(name, scores, **settings):
    return losses(scores, OBJECTIVES[name], OBJECTIVES[name].settings(**settings))


def random_scores(k):
    torch.manual_seed(k)
    return Scores(-20 * torch.rand(5, 1 + k), torch.randint(1, 9, (5, 1 + k)), -20 * torch.rand(5, 1 + k))


def columns(scores, chosen):
    return Scores(scores.logprob[:, chosen], scores.tokens[:, chosen], scores.reference[:, chosen])


def test_saft_on_a_worked_case():
    # Per token: the right answer has -1, and the negatives -2, -0.5 and -1.
    scores = Scores(torch.tensor([[-4.0, -6.0, -1.0, -5.0]]), torch.tensor([[4, 3, 2, 5]]))
    # With alpha 2 and beta 0.2, the sigmoid's arguments are 2 - 0.2, -1 - 0.2 and 0 - 0.2.
    expected = sum(math.log(1 + math.exp(-argument)) for argument in (1.8, -1.2, -0.2)) / 3
    sft, dna = terms("dna", scores)
    assert (sft.item(), dna.item()) == pytest.approx((1.0, expected))
    assert [term.item() for term in terms("sft", scores)] == [1.0, 0.0]


def test_dna_is_the_mean_of_simpo_terms():
    scores = random_scores(3)
    each = [terms("simpo", columns(scores, [0, wrong]), beta=2.0, gamma=0.2)[1] for wrong in (1, 2, 3)]
    torch.testing.assert_close(terms("dna", scores)[1], torch.stack(each).mean(0))


@pytest.mark.parametrize("name", ["dpo", "ipo", "simpo", "dna"])
def test_any_k_is_the_mean_over_negatives_and_extremes_stay_finite(name):
    scores = random_scores(10)
    each = [terms(name, columns(scores, [0, wrong]))[1] for wrong in range(1, 11)]
    torch.testing.assert_close(terms(name, scores)[1], torch.stack(each).mean(0))
    extreme = torch.tensor([[-1e4, 0.0], [0.0, -1e4]], requires_grad=True)
    terms(name, Scores(extreme, torch.ones(2, 2), torch.zeros(2, 2)))[1].sum().backward()
    assert extreme.grad.isfinite().all()


def test_simpo_matches_trl():
    from trl.experimental.cpo import CPOTrainer

    scores = random_scores(1)
    options = {"loss_type": "simpo", "beta": 2.0, "simpo_gamma": 1.0, "alpha": 0.0, "label_smoothing": 0.0}
    trainer = SimpleNamespace(accelerator=SimpleNamespace(device="cpu"), **options)
    expected = CPOTrainer.cpo_loss(trainer, *scores.per_token.T)[0]
    torch.testing.assert_close(terms("simpo", scores)[1], expected)


@pytest.mark.parametrize(("ours", "theirs"), [("dpo", "sigmoid"), ("ipo", "ipo")])
def test_loss_and_gradients_match_trl(ours, theirs, tiny_model, questions, tmp_path):
    from datasets import Dataset
    from peft import LoraConfig
    from transformers import AutoModelForImageTextToText
    from trl import DPOConfig, DPOTrainer

    model, plan, examples = (
        load(tiny_model("qwen2-vl")),
        recipe(objective=ours),
        sample(questions[:1], 1, 1, 0),
    )
    batch = Pass(exchanges_of(model, examples), 1.0)
    with torch.no_grad():
        batch.reference = pass_logprobs(model, batch)
    attach_random_adapter(model, plan)
    our_loss, our_gradient = loss_and_gradient(model, plan, batch)

    # As text, because given messages TRL would also score the line break after the end-of-turn token.
    question = examples[0][0]
    prompt = f"<s>user\n<|vision_start|><|image_pad|><|vision_end|>{question.question}<end>\n<s>assistant\n"
    row = {"prompt": prompt, "chosen": f"{question.answer}<end>", "rejected": f"{question.negatives[0]}<end>"}
    row["images"] = [render(question.picture)]
    options = {
        "max_length": None,
        "use_cpu": True,
        "bf16": False,
        "gradient_checkpointing": False,
        "report_to": [],
    }
    trainer = DPOTrainer(
        AutoModelForImageTextToText.from_pretrained(tiny_model("qwen2-vl")),
        args=DPOConfig(str(tmp_path), loss_type=[theirs, "sft"], beta=0.1, **options),
        train_dataset=Dataset.from_list([row]),
        processing_class=model.family.processor,
        peft_config=LoraConfig(
            r=4, lora_alpha=4, target_modules=model.adapter.active_peft_config.target_modules
        ),
    )
    trainer.model.load_state_dict(model.adapter.state_dict())
    their_loss = trainer.compute_loss(trainer.model, trainer.data_collator([row]))
    their_loss.backward()

    assert relative_gap(our_loss, their_loss.detach()) < 1e-5
    assert relative_gap(our_gradient, gradient(trainer.model)) < 1e-4
