"""The paper's two averages: plain means of task accuracies, whatever the tasks' sizes."""

from collections.abc import Mapping
from math import isnan
from statistics import fmean
from typing import NamedTuple

from vsx_ray.data.record import PERCEPTION, UNDERSTANDING

GROUPS = {"perception": PERCEPTION, "understanding": UNDERSTANDING}


class Average(NamedTuple):
    value: float
    # Tasks of the group that had no questions. With any, the value is not comparable with the paper's.
    missing: tuple[str, ...]


def averages(accuracy: Mapping[str, float]) -> dict[str, Average]:
    """Perception and understanding from accuracy by task. A group with none of its tasks is left out."""
    present = {task: value for task, value in accuracy.items() if not isnan(value)}
    return {
        group: Average(
            fmean(present[task] for task in tasks if task in present),
            tuple(task for task in tasks if task not in present),
        )
        for group, tasks in GROUPS.items()
        if not present.keys().isdisjoint(tasks)
    }
