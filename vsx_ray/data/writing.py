"""A question as a JSON record that reads back as the same question."""

from collections.abc import Callable
from typing import Any

from vsx_ray.data.record import IMAGE_MARK, NO_TASK, Message, Picture, Question


def as_record(question: Question, path_of: Callable[[Picture], str]) -> dict[str, Any]:
    """One with earlier turns is written as TRL's prompt and completion, of which only the last turn is learnt."""
    paths = list(map(path_of, question.pictures))
    record: dict[str, Any] = {"id": question.id}
    if len(paths) == 1:
        record |= {"image": paths[0], "sensor": question.sensor}
    else:
        record |= {"images": paths, "sensor": list(question.sensors)}
    if question.task != NO_TASK:
        record["task"] = question.task

    turns = [*question.history, question.question]
    marks = sum(turn.count(IMAGE_MARK) for turn in turns if isinstance(turn, str))
    # A file marks all of a row's images or none, and has no empty turn.
    place, first = next((place, turn) for place, turn in enumerate(turns) if isinstance(turn, str))
    if marks or not first:
        turns[place] = IMAGE_MARK * (len(paths) - marks) + first
    if question.history:
        prompt = [
            {"role": turn.role, "content": turn.text}
            if isinstance(turn, Message)
            else {"role": "user", "content": turn}
            for turn in turns
        ]
        record |= {"prompt": prompt, "completion": [{"role": "assistant", "content": question.answer}]}
    else:
        record |= {"question": turns[0], "answer": question.answer}
    record["negatives"] = list(question.negatives)
    return record | ({"tolerance": question.tolerance} if question.tolerance else {})
