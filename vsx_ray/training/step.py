"""The loss of one pass. It needs neither DeepSpeed nor Ray."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from vsx_ray.config.cells import Recipe
from vsx_ray.data.record import Question
from vsx_ray.data.sampling import Example
from vsx_ray.models.chat import Conversation, Exchange
from vsx_ray.models.interface import Continuations
from vsx_ray.models.local import LocalModel
from vsx_ray.models.transfer import to_device
from vsx_ray.training.formats import answer_row
from vsx_ray.training.objectives.scores import Scores, losses

# What `PassLoss` sums over questions. Log-probs are per token, as in the paper's Fig. 6.
MEASURES = ("loss", "sft_loss", "preference_loss", "positive_logprob", "negative_logprob")


@dataclass
class Pass:
    """The questions of one forward and backward pass, each with its right answer first."""

    exchanges: list[Exchange]
    # Each question's share of the gradient. Zero for a pass that only keeps a worker in step with the others.
    weight: float
    reference: Tensor | None = None

    @property
    def conversations(self) -> list[Conversation]:
        return [conversation for exchange in self.exchanges for conversation in exchange]

    def part(self, rows: slice, weight: float) -> Pass:
        return Pass(self.exchanges[rows], weight, None if self.reference is None else self.reference[rows])

    def halves(self) -> list[Pass]:
        middle = len(self.exchanges) // 2
        return [self.part(slice(middle), self.weight), self.part(slice(middle, None), self.weight)]


def exchanges_of(
    model: LocalModel, examples: Sequence[Example], row: Callable[[Question], Continuations] = answer_row
) -> list[Exchange]:
    return [model.chat.exchange(row(one)) for example in examples for one in example]


def pass_logprobs(model: LocalModel, batch: Pass) -> Tensor:
    """Each answer's summed log-prob, of shape (questions, 1 + k)."""
    with model.autocast():
        return model.path_for(batch.exchanges).logprobs(batch.conversations).view(len(batch.exchanges), -1)


class PassLoss(nn.Module):
    """A module, because a DeepSpeed engine hooks the output of the one that it wraps."""

    def __init__(self, model: LocalModel, recipe: Recipe) -> None:
        super().__init__()
        self.adapter = model.adapter
        self.model, self.recipe = model, recipe
        self.sums = torch.zeros(len(MEASURES), device=model.model.device)

    def forward(self, batch: Pass) -> Tensor:
        """A scalar: these questions' share of the step's loss."""
        logprob = pass_logprobs(self.model, batch)
        tokens = [[answer.scored for answer in exchange] for exchange in batch.exchanges]
        scores = Scores(logprob, to_device(tokens, logprob.device), batch.reference)
        recipe = self.recipe
        loss, preference = losses(scores, recipe.objective, recipe.loss, recipe.train.sft_weight)
        if batch.weight:
            per_token = scores.per_token.detach()
            measures = torch.stack(
                [loss, scores.sft, preference, per_token[:, 0], per_token[:, 1:].mean(dim=1)]
            )
            self.sums = self.sums + measures.detach().sum(dim=1)
        return loss.sum() * batch.weight

    def take_sums(self) -> Tensor:
        sums, self.sums = self.sums, torch.zeros_like(self.sums)
        return sums
