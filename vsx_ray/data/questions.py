"""Reading a question file."""

from vsx_ray.data.library import Library
from vsx_ray.data.record import Question
from vsx_ray.data.tables import rows
from vsx_ray.data.tasks import canonical_task


def read_questions(source: str, library: Library) -> list[Question]:
    return [
        Question(
            str(row.values["id"]),
            library.picture(row.file.parent / row.values["image"], row.values["sensor"]),
            library.sensors.canonical(row.values["sensor"]),
            canonical_task(row.values["task"]),
            row.values["question"],
            row.values["answer"],
            tuple(row.values["negatives"]),
        )
        for row in rows(source)
    ]
