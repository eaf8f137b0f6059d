"""Held-out questions, asked during training as a benchmark would ask them. Loads no torch."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from statistics import fmean
from typing import Any

from vsx_ray.config.evaluation import BenchmarkSource, EvalSettings
from vsx_ray.config.train import Metric
from vsx_ray.data.record import Picture, Question
from vsx_ray.errors import VsxError
from vsx_ray.evaluation.benchmark import Benchmark
from vsx_ray.evaluation.grading import grade, headline
from vsx_ray.evaluation.layouts import questions as question_file
from vsx_ray.evaluation.metrics import AnswerMetric, named_metric
from vsx_ray.evaluation.protocols import Request, answer, requests
from vsx_ray.identity import READING_VERSION, request_key
from vsx_ray.models.interface import Model

ACCURACY, LOSS = "validation_accuracy", "validation_loss"
_NAME = "train.validation"
# Less than one question's share of the accuracy, up to a hundred million questions.
_TIE_BREAK = 1e-6


@dataclass(frozen=True)
class Validation:
    """Raises VsxError for questions that cannot be asked. `settings.benchmarks` plays no part."""

    questions: list[Question]
    settings: EvalSettings
    # `train.format`. The loss is that of the answers as they are trained: under `choices`, the right letters.
    format: str = "answer"
    # Held, since a plugin's metric is registered on the driver alone.
    _metric: AnswerMetric = field(init=False, repr=False)

    def __post_init__(self) -> None:
        if not self.questions:
            raise VsxError(f"{_NAME} has no questions.")
        object.__setattr__(self, "_metric", named_metric(self.settings.metric))

    @property
    def pictures(self) -> list[Picture]:
        return list(dict.fromkeys(one for question in self.questions for one in question.pictures))

    @property
    def requests(self) -> list[Request]:
        """Everything that one validation asks of the model."""
        return self._graded + self._for_loss_alone

    def content(self) -> dict[str, Any]:
        """All that determines the figures. Neither row order nor ids are in it, but for the options' order."""
        tolerances = {item.id: item.tolerance for item in self._benchmark.items if item.is_free_text}
        free = [
            [request_key(one), self._right[one.id], tolerances[one.id] or self.settings.tolerance]
            for one in self._graded
            if one.id in tolerances
        ]
        reading = [self.settings.reading, READING_VERSION]
        return {
            **({"free_text": [self._metric.name, self._metric.revision, sorted(free)]} if free else {}),
            "requests": [request_key(request) for request in self.requests],
            "answers": [self._right[request.id] for request in self._scored],
            "protocol": self.settings.protocol,
            "reading": reading if self.settings.protocol == "generate" else None,
        }

    def measure(self, model: Model) -> dict[str, float]:
        """A question file's headline accuracy, and the mean over questions of the SFT term."""
        replies = {reply.id: reply for reply in answer(model, self._graded)}
        scored = replies | {reply.id: reply for reply in answer(model, self._for_loss_alone)}
        graded = grade(self._benchmark, self.settings, replies, {self._metric.name: self._metric})
        loss = fmean(
            -scored[request.id].scores[request.candidates.index(self._right[request.id])]
            for request in self._scored
        )
        return {ACCURACY: headline(self._benchmark.layout, graded)["score"], LOSS: loss}

    @cached_property
    def _benchmark(self) -> Benchmark:
        source, items = BenchmarkSource(data=_NAME), []
        for question in self.questions:
            try:
                items.append(question_file.from_question(question, source.seed))
            except VsxError as problem:
                raise VsxError(f"{_NAME}, row {question.label}: {problem}.") from None
        return Benchmark(_NAME, question_file.LAYOUT.name, source, tuple(items))

    @cached_property
    def _graded(self) -> list[Request]:
        return self._in_order(requests(self._benchmark, self.settings))

    @cached_property
    def _scored(self) -> list[Request]:
        """One request for each question, with the right answer among its candidates."""
        if self._is_one_pass:
            return [one for one in self._graded if one.candidates] + self._for_loss_alone
        return self._for_loss_alone

    @cached_property
    def _for_loss_alone(self) -> list[Request]:
        as_trained = {"protocol": "letter" if self.format == "choices" else "text", "circular": False}
        asked = requests(self._benchmark, self.settings.model_copy(update=as_trained))
        return self._in_order(
            [
                replace(one, max_new_tokens=0, candidates=(self._right[one.id],), whole_answers=True)
                for one in asked
                if not (self._is_one_pass and one.candidates)
            ]
        )

    @property
    def _is_one_pass(self) -> bool:
        """Whether the requests that give the accuracy give the loss too, for the questions with options."""
        return self.settings.protocol == "text" and self.format == "answer"

    @cached_property
    def _right(self) -> dict[str, str]:
        """By question, the answer whose likelihood is the loss."""
        return {
            item.id: item.answer if self.format == "choices" and question.negatives else question.answer
            for question, item in zip(self.questions, self._benchmark.items, strict=True)
        }

    def _in_order(self, asked: Sequence[Request]) -> list[Request]:
        """By picture and then by content, since the order decides what shares a pass, and so the rounding."""
        return sorted(
            asked, key=lambda one: (one.prompt.pictures[0].key, request_key(one), self._right.get(one.id, ""))
        )


def rank(step: Mapping[str, float], metric: Metric) -> float:
    """How good a validation step is; higher is better. Of two equal accuracies, the lower loss wins."""
    if metric == "loss":
        return -step[LOSS]
    return step[ACCURACY] + _TIE_BREAK / (1 + step[LOSS])


def best_step(steps: Sequence[dict[str, float]], metric: Metric) -> dict[str, float] | None:
    """The earliest of the best validation steps, or None before the first."""
    return max((step for step in steps if LOSS in step), key=lambda step: rank(step, metric), default=None)
