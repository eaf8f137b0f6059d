"""What a question is trained as, under each `train.format`. The right answer comes first. Loads no torch."""

from collections.abc import Sequence
from dataclasses import replace

from vsx_ray.data.record import Question
from vsx_ray.data.sampling import Example, content
from vsx_ray.errors import Problems, VsxError
from vsx_ray.evaluation.item import rotations
from vsx_ray.evaluation.layouts.questions import from_question
from vsx_ray.models.interface import Continuations, Prompt


def answer_row(question: Question) -> Continuations:
    prompt = Prompt(question.label, question.parts())
    return Continuations(prompt, (question.answer, *question.negatives))


def choices_row(question: Question, k: int, seed: int, epoch: int, text_first: bool) -> Continuations:
    """Evaluation's lettered prompt with all the options, the right letter, and those of the first k negatives.

    Each epoch moves the options one place, so that the right one takes every letter in turn. Then they are
    shuffled anew. A question without negatives is asked as free text.
    """
    if not question.negatives:
        item = from_question(question, seed)
        parts = item.parts(item.prompt, item.pictures, text_first)
        return Continuations(Prompt(question.label, parts), (question.answer,))
    shuffle, turn = divmod(epoch, 1 + len(question.negatives))
    # The id decides the order, which here has to follow the content.
    named = replace(question, id=" ".join([str(shuffle), *content(question)[:2]]))
    passes = rotations(from_question(named, seed))
    item = passes[turn % len(passes)]
    letters = {text: letter for letter, text in item.choices.items()}
    prompt = Prompt(question.label, item.parts(item.prompt, item.pictures, text_first))
    return Continuations(prompt, tuple(letters[text] for text in (question.answer, *question.negatives[:k])))


def check_choices(examples: Sequence[Example]) -> None:
    with_options = [question for example in examples for question in example if question.negatives]
    if not with_options:
        raise VsxError(
            "train.format is choices, but no training question has negatives to show as options. "
            "Add some, or use `format: answer`."
        )
    problems = Problems("train.format is choices, but these rows cannot be asked as multiple choice:")
    for question in with_options:
        with problems.at(question.label):
            from_question(question, 0)
    problems.raise_any()
