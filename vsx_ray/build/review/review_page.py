"""The server's side of the review page. It keeps no place for a tab: each request names its question."""

from typing import Literal

from fastapi import APIRouter
from pydantic import BaseModel, NonNegativeInt

from vsx_ray.build.box_column import BOX_COLUMN, box_cell, read_boxes
from vsx_ray.build.review.review import Review
from vsx_ray.build.review.server import PageServer
from vsx_ray.build.review.summary import summary
from vsx_ray.build.review.verdicts import Decision, Verdict, Wording
from vsx_ray.build.review.views import View, prompt_view
from vsx_ray.data.record import NO_TASK
from vsx_ray.errors import VsxError


class _Words(BaseModel):
    question: str
    answer: str
    negatives: tuple[str, ...]


class _Judgement(BaseModel):
    index: NonNegativeInt
    # What the tab showed, which another tab may have changed since.
    seen_decision: Decision | None
    seen_wording: _Words
    action: Literal["accept", "reject"]
    edit: _Words | None = None


def review_server(review: Review, port: int = 0, disputed: bool = False) -> PageServer:
    """With `disputed`, the page opens on the first dispute."""
    api = APIRouter()

    @api.get("/view")
    async def view(
        move: Literal["resume", "to", "open", "dispute", "find"], at: int = 0, text: str = ""
    ) -> View:
        review.outcome.update()
        at = min(max(at, 0), review.end)
        after = (at + 1) % (review.end + 1)
        match move:
            case "resume":
                return _view(review, review.next_dispute(0) if disputed else review.resumed())
            case "open":
                return _next_open(review, at)
            case "dispute":
                return _view(review, review.next_dispute(after))
            case "find":
                return _view(review, _find(review, text.strip()))
        return _view(review, at)

    @api.post("/verdict")
    async def verdict(given: _Judgement) -> View:
        review.outcome.update()
        return _judge(review, given)

    pictures = (picture for question in review.questions for picture in question.pictures)
    return PageServer("review.html", api, pictures, port)


def _judge(review: Review, given: _Judgement) -> View:
    if (index := given.index) >= review.end:
        raise VsxError(f"there is no question {index + 1}")
    earlier, wording = review.verdict(index), review.wording(index)
    if (given.seen_decision, Wording(**dict(given.seen_wording))) != (earlier and earlier.decision, wording):
        notice = (
            "Nothing was changed: this question has meanwhile got the verdict shown, perhaps in another tab."
        )
        return _view(review, index) | {"notice": notice, "stale": True}
    was_settling = index in review.disputes()
    if given.action == "reject":
        review.reject(index)
    else:
        original = Wording.of(review.questions[index])
        review.accept(index, original.edited(**dict(given.edit)) if given.edit else wording)
    return _view(review, review.next_dispute(index + 1)) if was_settling else _next_open(review, index)


def _next_open(review: Review, index: int) -> View:
    place = review.next_open(min(index + 1, review.end))
    view = _view(review, place)
    if place <= index < review.end:
        view["notice"] = (
            "No other question is open." if place == index else "Back to a question that you skipped."
        )
    return view


def _find(review: Review, text: str) -> int:
    """The page and the report show both a number and an id. Where ids are numbers too, the number wins."""
    numbers = {str(index + 1): index for index in range(review.end)}
    places = {question.id: index for index, question in enumerate(review.questions)} | numbers
    if text not in places:
        raise VsxError(f"No question has the number or id {text!r}.")
    return places[text]


def _view(review: Review, index: int) -> View:
    disputes = review.disputes()
    view = {"name": review.name, "done": review.done(), "total": review.end, "index": index}
    view["disputed"] = len(disputes)
    if index == review.end:
        return view | {"summary": summary(review), "disputes": [_dispute(review, each) for each in disputes]}
    review.keep_place(index)
    question, verdict, wording = review.questions[index], review.verdict(index), review.wording(index)
    about = [f"No. {index + 1}", question.sensor, *{question.task} - {NO_TASK}, question.id]
    return (
        view
        | prompt_view(question.history, wording.question, question.pictures)
        | _boxes(review, index)
        | {
            "about": about,
            "sensors": question.sensors,
            "decision": verdict and verdict.decision,
            "wording": wording._asdict(),
            "original": Wording.of(question)._asdict(),
            "others": [_other(name, one) for name, one in review.others(index).items()],
        }
    )


def _boxes(review: Review, index: int) -> View:
    try:
        return {"boxes": box_cell(read_boxes(review.outcome.extras[index].get(BOX_COLUMN)))}
    except VsxError as error:
        return {"boxes": [], "notice": f"The boxes cannot be shown: {error}."}


def _other(name: str, verdict: Verdict) -> View:
    edit = verdict.edit._asdict() if verdict.edit and verdict.decision == "edited" else None
    return {"name": name, "decision": verdict.decision, "edit": edit}


def _dispute(review: Review, index: int) -> View:
    verdicts = [f"{name} {one.decision}" for name, one in review.outcome.verdicts(index).items()]
    return {"index": index, "question": review.questions[index].question, "verdicts": verdicts}
