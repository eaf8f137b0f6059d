"""The rules by which a reply to a question without options is right or wrong."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from vsx_ray.config.plugins import Registry
from vsx_ray.errors import VsxError, did_you_mean, shown
from vsx_ray.evaluation.free_text import is_same
from vsx_ray.evaluation.item import Item
from vsx_ray.evaluation.open_answers import is_right
from vsx_ray.identity import objective_code

Verdict = Callable[[str, Item], bool]


@dataclass(frozen=True)
class AnswerMetric:
    name: str
    function: Verdict
    # Changes whenever its verdicts may.
    revision: str

    def is_right(self, reply: str, item: Item) -> bool:
        try:
            verdict = self.function(reply, item)
        except Exception as error:
            raise VsxError(
                f"The metric {self.name} failed on question {item.id}: {type(error).__name__}: {error}"
            ) from error
        # Intervals and paired tests count right answers, so a score in between would be misreported.
        if verdict not in (True, False):
            raise VsxError(
                f"The metric {self.name} gave {shown(verdict)} for question {item.id}. It has to give True or "
                "False: compare a score with a threshold."
            )
        return bool(verdict)


def _exact(reply: str, item: Item) -> bool:
    return any(is_same(reply, answer, item.tolerance) for answer in item.answers)


def _mmmu(reply: str, item: Item) -> bool:
    return is_right(reply, item.answers)


# Raise a revision when a change to the code changes a verdict.
METRICS = Registry(
    "metric", {"exact": AnswerMetric("exact", _exact, "1"), "mmmu": AnswerMetric("mmmu", _mmmu, "1")}
)


def register_metric(name: str, function: Verdict, revision: str = "") -> None:
    """Adds a value of `eval.metric`. `function(reply, item)` says whether a reply is right.

    Its code is part of a score's identity. Change `revision` when anything else that it depends on changes.
    """
    if not (isinstance(name, str) and name and callable(function)):
        raise VsxError("register_metric takes a name and a function of a reply and an item.")
    METRICS.register(name, AnswerMetric(name, function, f"{objective_code(function)}{revision}"))


def named_metric(name: str, known: Mapping[str, AnswerMetric] = METRICS) -> AnswerMetric:
    if name not in known:
        raise VsxError(
            f"There is no metric {name!r}.{did_you_mean(name, list(known))} The metrics are {', '.join(known)}; "
            "a plugin adds others with api.register_metric."
        )
    return known[name]
