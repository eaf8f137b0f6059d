import csv

import pytest

from vsx_ray.data.record import TASKS
from vsx_ray.evaluation.averages import averages


def test_the_papers_averages_are_reproduced_but_for_two_misprints(shared):
    differing = set()
    with (shared / "paper/tables.csv").open() as file:
        for row in csv.DictReader(file):
            for group, (value, missing) in averages({task: float(row[task]) for task in TASKS}).items():
                assert not missing
                if abs(value - float(row[group])) > 0.1 + 1e-9:
                    differing.add((row["sensor"], group, row[group], round(value, 1)))
    assert differing == {("thermal", "understanding", "60.6", 62.6), ("thermal", "perception", "74.3", 74.7)}


def test_missing_tasks_are_named_and_an_empty_group_is_left_out():
    found = averages({"existence": 80, "counting": 20.5, "position": float("nan"), "color": 0})
    assert found == {"perception": (pytest.approx(50.25), ("position", "description"))}
