"""The server's side of the quiz page. Nothing that tells the right answer reaches the browser."""

from fastapi import APIRouter
from pydantic import BaseModel

from vsx_ray.build.review.quiz import Quiz
from vsx_ray.build.review.server import PageServer
from vsx_ray.build.review.views import View, prompt_view


class _Answer(BaseModel):
    # How many were answered when the question was shown, which tells it from every other.
    done: int
    reply: str


def quiz_server(quiz: Quiz, port: int = 0) -> PageServer:
    api = APIRouter()

    @api.get("/view")
    async def view() -> View:
        progress = {"name": quiz.file.stem, "done": quiz.done(), "total": len(quiz.items)}
        if (item := quiz.current()) is None:
            return progress
        text = item.question if item.shows_options else item.prompt
        return (
            progress | prompt_view(item.history, text, item.pictures) | {"choices": [*item.choices.items()]}
        )

    @api.post("/answer")
    async def answer(given: _Answer) -> View:
        item = quiz.current()
        if item is None or given.done != quiz.done():
            return await view() | {
                "notice": "That question was already answered, and its first answer stands."
            }
        quiz.answer(item, given.reply)
        return await view()

    return PageServer("quiz.html", api, (picture for item in quiz.items for picture in item.pictures), port)
