import math
from types import SimpleNamespace

import pytest
import torch

from tests.loaded import attach_random_adapter, gradient, load, loss_and_gradient, recipe, relative_gap
from vsx_ray.config.objectives import OBJECTIVES, Objective
from vsx_ray.config.section import Section
from vsx_ray.data.images import render
from vsx_ray.data.sampling import sample
from vsx_ray.errors import VsxError
from vsx_ray.training.objectives import register_objective
from vsx_ray.training.objectives.scores import Scores, losses, margins
from vsx_ray.training.step import Pass, exchanges_of, pass_logprobs


def terms(name, scores, **settings):
    return scores.sft, losses(scores, OBJECTIVES[name], OBJECTIVES[name].settings(**settings)).preference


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


@pytest.mark.parametrize("name", ["dpo", "ipo", "simpo", "orpo", "dna"])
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


@pytest.mark.parametrize("certainty", [0, 10], ids=["unsure", "learnt"])
def test_orpo_matches_trl_from_the_logits(certainty):
    from trl.experimental.orpo import ORPOTrainer

    torch.manual_seed(0)
    labels = torch.randint(0, 9, (6, 5))
    logits = torch.randn(6, 5, 9) + certainty * torch.nn.functional.one_hot(labels.roll(-1, 1), 9)
    logits.requires_grad_()
    tokens = torch.tensor([1, 4, 3, 2, 4, 4])
    labels[torch.arange(5) > tokens[:, None]] = -100

    chosen, rejected = ORPOTrainer.get_batch_logps(logits, labels, average_log_prob=True).view(3, 2).T
    trainer = SimpleNamespace(accelerator=SimpleNamespace(device="cpu"), beta=0.3)
    # TRL's SFT term also covers the prompt. Here it covers the answer, as for every objective.
    theirs = -chosen - ORPOTrainer.odds_ratio_loss(trainer, chosen, rejected)[0]
    scores = Scores(ORPOTrainer.get_batch_logps(logits, labels).view(3, 2), tokens.view(3, 2))
    ours = losses(scores, OBJECTIVES["orpo"], OBJECTIVES["orpo"].settings(beta=0.3)).whole

    torch.testing.assert_close(ours, theirs)
    torch.testing.assert_close(*(torch.autograd.grad(loss.sum(), logits)[0] for loss in (ours, theirs)))


def test_orpo_is_finite_for_answers_that_are_certain():
    logprob = torch.tensor([[0.0, -3.0], [-3.0, 0.0], [0.0, 0.0], [-1e-30, -1e-12]], requires_grad=True)
    _, loss = terms("orpo", Scores(logprob, torch.ones(4, 2)))
    loss.sum().backward()
    assert loss.isfinite().all() and logprob.grad.isfinite().all()
    assert loss[0] < 1e-6 < loss[2] < loss[1] and logprob.grad[1, 1] > 0


def hinge(scores, settings):
    return (1 - margins(scores.per_token)).relu()


@pytest.mark.parametrize("weight", [0.0, 0.5, 1.0])
def test_a_whole_loss_can_be_what_a_preference_term_and_a_weight_give(weight):
    def whole(scores, settings):
        return weight * scores.sft + hinge(scores, settings).mean(dim=1)

    scores = random_scores(3)
    expected = hinge(scores, None).mean(dim=1) - weight * scores.logprob[:, 0] / scores.tokens[:, 0]
    torch.testing.assert_close(losses(scores, Objective("a", hinge), Section(), weight).whole, expected)
    torch.testing.assert_close(losses(scores, Objective("b", loss=whole), Section()).whole, expected)


def test_a_loss_without_negatives_does_not_see_the_one_that_is_watched():
    scores = random_scores(1)
    objective = Objective("a", loss=lambda scores, _: -scores.logprob.sum(dim=1), default_k=0)
    torch.testing.assert_close(losses(scores, objective, Section()).whole, -scores.logprob[:, 0])


@pytest.mark.parametrize(
    ("objective", "message"),
    [
        (Objective("a", loss=hinge), r"the shape \(5, 3\)"),
        (Objective("a", loss=lambda scores, _: scores.sft.mean()), r"the shape \(\)"),
        (Objective("a", lambda scores, _: scores.sft), r"the shape \(5,\)"),
        (Objective("a", lambda scores, _: None), "a NoneType"),
    ],
)
def test_a_result_of_the_wrong_shape_is_refused(objective, message):
    with pytest.raises(VsxError, match=message):
        losses(random_scores(3), objective, Section())


def test_an_objective_has_one_function():
    with pytest.raises(VsxError, match="both a loss and a preference"):
        register_objective(Objective("both", hinge, loss=hinge))


@pytest.mark.parametrize(("ours", "theirs", "weight"), [("dpo", "sigmoid", 0.25), ("ipo", "ipo", 1.0)])
def test_loss_and_gradients_match_trl(ours, theirs, weight, tiny_model, questions, tmp_path):
    from datasets import Dataset
    from peft import LoraConfig
    from transformers import AutoModelForImageTextToText
    from trl import DPOConfig, DPOTrainer

    model, plan, examples = (
        load(tiny_model("qwen2-vl")),
        recipe(objective=ours, sft_weight=weight),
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
        args=DPOConfig(
            str(tmp_path), loss_type=[theirs, "sft"], loss_weights=[1, weight], beta=0.1, **options
        ),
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
