"""The review page and the quiz page. Users' text goes only into labels and fields, which show it as text."""

from collections.abc import Callable
from functools import partial

from nicegui import ui

from vsx_ray.build.review.quiz import Quiz
from vsx_ray.build.review.server import button, columns, heading, on_key, show
from vsx_ray.build.review.verdicts import Review, Wording
from vsx_ray.errors import VsxError


def _saved(save: Callable[[], None]) -> bool:
    try:
        save()
    except (VsxError, OSError) as error:
        ui.notify(f"Not saved: {error}", type="negative")
        return False
    return True


def _question(text: str) -> None:
    ui.label(text).classes("text-xl whitespace-pre-wrap").props("id=question")


class ReviewPage:
    """One browser tab. `report` brings the accepted set up to date and describes it."""

    def __init__(self, review: Review, report: Callable[[], list[str]]) -> None:
        self.review, self.report = review, report
        self.editing = self.unreported = False
        self.body = ui.column().classes("w-full")
        on_key(self.pressed)
        ui.timer(2, self.catch_up)
        self.go(review.next_open())

    @property
    def at_end(self) -> bool:
        return self.index == len(self.review.questions)

    def pressed(self, key: str) -> None:
        moves: dict[str, Callable[[], None]] = {
            "arrowleft": partial(self.step, -1),
            "arrowright": partial(self.step, 1),
            "n": self.skip,
        }
        verdicts = {} if self.at_end else {"a": self.accept, "e": self.edit, "r": self.reject}
        if not self.editing and (action := (moves | verdicts).get(key)):
            action()

    def catch_up(self) -> None:
        if self.unreported:
            self.unreported = False
            self.report()

    def step(self, by: int) -> None:
        self.go(min(max(self.index + by, 0), len(self.review.questions)))

    def skip(self) -> None:
        self.go(self.review.next_open(self.index + 1))

    def accept(self) -> None:
        self.decide(lambda: self.review.accept(self.index, self.review.wording(self.index)))

    def reject(self) -> None:
        self.decide(lambda: self.review.reject(self.index))

    def edit(self) -> None:
        self.go(self.index, editing=True)

    def decide(self, save: Callable[[], None]) -> None:
        if _saved(save):
            self.unreported = True
            self.skip()

    def go(self, index: int, editing: bool = False) -> None:
        self.index, self.editing = index, editing
        self.body.clear()
        with self.body:
            heading(self.review.file.stem, self.review.done(), len(self.review.questions))
            if self.at_end:
                ui.label("\n".join(self.report())).classes("text-lg whitespace-pre-wrap").props("id=report")
                button("Back (←)", partial(self.step, -1), "grey-7")
                return
            question, verdict = self.review.questions[index], self.review.verdict(index)
            left, right = columns()
            with left:
                show(question.picture)
            with right:
                about = [f"No. {index + 1}", question.sensor, question.task, question.id]
                ui.label(" · ".join(about)).classes("text-sm opacity-70")
                ui.badge(verdict.decision if verdict else "no verdict yet", color="grey-7").props(
                    "id=verdict"
                )
                (self.form if editing else self.card)(self.review.wording(index))

    def card(self, wording: Wording) -> None:
        _question(wording.question)
        ui.label(f"✓ {wording.answer}").classes("text-lg font-bold")
        for negative in wording.negatives:
            ui.label(f"✗ {negative}").classes("text-lg")
        with ui.row():
            button("Accept (A)", self.accept, "green-8")
            button("Edit (E)", self.edit)
            button("Reject (R)", self.reject, "red-8")
        with ui.row():
            button("Back (←)", partial(self.step, -1), "grey-7")
            button("Forward (→)", partial(self.step, 1), "grey-7")
            button("Next open (N)", self.skip, "grey-7")

    def form(self, wording: Wording) -> None:
        def save() -> None:
            question, answer, *negatives = (field.value or "" for field in fields)
            self.decide(lambda: self.review.accept(self.index, Wording.checked(question, answer, negatives)))

        def cancel() -> None:
            self.go(self.index)

        texts = {"Question": wording.question, "Right answer": wording.answer}
        texts |= {f"Wrong answer {number}": text for number, text in enumerate(wording.negatives, 1)}
        fields = [
            ui.textarea(name, value=text).props("autogrow").classes("w-full") for name, text in texts.items()
        ]
        fields[0].props("autofocus")
        for field in fields:
            field.on("keydown.enter.exact.prevent", save).on("keydown.esc", cancel)
        with ui.row():
            button("Save and accept (Enter)", save, "green-8")
            button("Cancel (Esc)", cancel, "grey-7")


class QuizPage:
    """One browser tab. The right answer never reaches it."""

    def __init__(self, quiz: Quiz) -> None:
        self.quiz = quiz
        self.body = ui.column().classes("w-full")
        on_key(self.pressed)
        self.draw()

    def pressed(self, key: str) -> None:
        for number, label in enumerate(self.item.choices if self.item else (), 1):
            if key in (str(number), label[0].lower()):
                self.answer(label)
                return

    def answer(self, label: str) -> None:
        if self.item and _saved(partial(self.quiz.answer, self.item, label)):
            self.draw()

    def draw(self) -> None:
        self.item = item = self.quiz.current()
        self.body.clear()
        with self.body:
            heading(self.quiz.file.stem, self.quiz.done(), len(self.quiz.items))
            if item is None:
                ui.label("All answers are saved. You can close this page.").classes("text-xl")
                return
            left, right = columns()
            with left:
                for picture in item.pictures:
                    show(picture)
            with right:
                _question(item.question if item.shows_options else item.prompt)
                for label, text in item.choices.items():
                    choice = button(f"{label[0].upper()}. {text}", partial(self.answer, label))
                    choice.props("outline align=left").classes("w-full text-lg text-left")
                ui.label("Press an option's letter or number. An answer is final.").classes("opacity-70")
