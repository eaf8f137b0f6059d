"""Task names. Any will do; the paper's six have several spellings, ours and those of the VS-TDX authors."""

from collections.abc import Iterable, Iterator

from vsx_ray.data.names import fold, snake_case
from vsx_ray.data.record import TASKS
from vsx_ray.errors import VsxError, did_you_mean

_OTHER_SPELLINGS = {
    "existence": ["Object Recognition"],
    "counting": ["Count", "Counting Objects"],
    "position": ["Position Relationships", "Position Relationship"],
    "description": ["General Description", "Scene Description"],
    "contextual": ["Contextual Reasoning", "Contextual Understanding"],
    "sensor_understanding": ["Sensor Reasoning", "Sensory Reasoning"],
}
_TASK_OF = {fold(spelling): task for task in TASKS for spelling in (task, *_OTHER_SPELLINGS[task])}


def canonical_task(spelling: str) -> str:
    """One of `TASKS`. Raises VsxError for an unknown spelling."""
    try:
        return _TASK_OF[fold(spelling)]
    except KeyError:
        raise VsxError(f"unknown task {spelling!r}; the tasks are {', '.join(TASKS)}") from None


def task_name(spelling: str) -> str:
    """The name under which results are reported."""
    if not (name := _TASK_OF.get(fold(spelling)) or snake_case(spelling)):
        raise VsxError(f"{spelling!r} is not a task's name")
    return name


def near_misses(tasks: Iterable[str]) -> Iterator[str]:
    """A sentence for each name that looks like a slip for one of the paper's, which would keep it out of an average."""
    for task in sorted(set(tasks) - set(TASKS)):
        if advice := did_you_mean(task, _TASK_OF):
            yield f"The task {task!r} is not one of the paper's, so it is in neither of its averages.{advice}"
