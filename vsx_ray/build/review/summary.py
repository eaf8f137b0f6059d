"""A review in words: each reviewer's counts, their agreement, and the disputes."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import combinations
from typing import NamedTuple, get_args

from vsx_ray.build.review.outcome import Outcome, State
from vsx_ray.build.review.review import Review
from vsx_ray.build.review.verdicts import Decision, Wording


class Agreement(NamedTuple):
    questions: int
    share: float
    # Cohen's kappa. None where both always gave one and the same verdict, so that chance explains it all.
    kappa: float | None


def agreement(pairs: Sequence[tuple[str, str]]) -> Agreement:
    first, second = (Counter(side) for side in zip(*pairs, strict=True))
    share = sum(one == other for one, other in pairs) / len(pairs)
    chance = sum(first[decision] * second[decision] for decision in first) / len(pairs) ** 2
    return Agreement(len(pairs), share, (share - chance) / (1 - chance) if chance < 1 else None)


def summary(review: Review) -> list[str]:
    """As much as this reviewer may see."""
    outcome = review.outcome
    if not outcome.reviewers:
        return [f"{outcome.folder} holds no verdicts yet."]
    whereabouts = f"The accepted set is {outcome.accepted_file}"
    if not review.may_see_others() and outcome.reviewers.keys() != {review.name}:
        hidden = (
            f"The other reviewers' results are hidden until you have judged all {review.end:,} questions."
        )
        return [*_own_lines(outcome, review.name), hidden, whereabouts]
    states = Counter(map(outcome.state, range(review.end)))
    needed = outcome.min_reviewers
    return [
        *(line for name in outcome.reviewers for line in _own_lines(outcome, name)),
        *_agreement_lines(outcome),
        f"Of {review.end:,} questions: " + ", ".join(f"{states[name]:,} {name}" for name in get_args(State)),
        *([f"A question waits until {needed} reviewers accept it (--min-reviewers)."] if needed > 1 else []),
        *outcome.notes,
        whereabouts,
    ]


def dispute_lines(outcome: Outcome, index: int) -> Iterator[str]:
    """The question, and below it each verdict, with what an edit changed."""
    question = outcome.questions[index]
    original = Wording.of(question)
    yield f"No. {index + 1}, {question.id} ({', '.join(one.file.name for one in question.pictures)})"
    yield from (f"  {line}" for line in _wording_lines(original))
    for name, verdict in outcome.verdicts(index).items():
        yield f"  {name} {verdict.decision} it"
        if verdict.decision == "edited" and verdict.edit:
            lines = zip(_wording_lines(verdict.edit), _wording_lines(original), strict=True)
            yield from (f"    {new}" for new, old in lines if new != old)


def _wording_lines(wording: Wording) -> list[str]:
    wrong = " | ".join(wording.negatives) or "none"
    lines = (f"Question: {wording.question}", f"Right answer: {wording.answer}", f"Wrong answers: {wrong}")
    return [line.replace("\n", " ") for line in lines]


def _own_lines(outcome: Outcome, name: str) -> Iterator[str]:
    if not (own := outcome.reviewers.get(name)):
        return
    counts = Counter(own.verdicts[about].decision for about in outcome.marks if about in own.verdicts)
    line = f"{name}: " + ", ".join(f"{counts[each]:,} {each}" for each in get_args(Decision))
    stale = len(own.verdicts.keys() - set(outcome.marks))
    yield line + (f"; {stale:,} more on questions that have since changed or gone" if stale else "")
    if len(own.files) > 1:
        yield (
            f"{' and '.join(file.name for file in own.files)} count as one reviewer's. "
            "If they are by different people, name each file after its reviewer."
        )


def _agreement_lines(outcome: Outcome) -> Iterator[str]:
    current = {
        name: {about: own.verdicts[about] for about in own.verdicts.keys() & set(outcome.marks)}
        for name, own in outcome.reviewers.items()
    }
    for (one, these), (other, those) in combinations(current.items(), 2):
        shared = ((these[about].independent, those[about].independent) for about in these.keys() & those)
        if pairs := [(first, second) for first, second in shared if first and second]:
            count, share, kappa = agreement(pairs)
            beyond_chance = "Cohen's kappa " + ("undefined" if kappa is None else f"{kappa:.2f}")
            yield f"{one} and {other} agree on {share:.1%} of {count:,} questions; {beyond_chance}"
    if later := sum(one.decision != one.independent for own in current.values() for one in own.values()):
        yield f"Agreement leaves out verdicts given in sight of the others' ({later:,} so far)."
