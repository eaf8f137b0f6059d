"""The spellings of the six tasks, ours and those in the VS-TDX authors' material."""

from vsx_ray.data.names import fold
from vsx_ray.data.record import TASKS
from vsx_ray.errors import VsxError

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
