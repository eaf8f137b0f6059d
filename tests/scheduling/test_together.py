"""When the base and the cells that start after the image are evaluated, and which of them share a worker's turn."""

from collections import Counter
from dataclasses import replace

import pytest

from tests import project
from tests.scheduling.test_run import SEARCH, cluster  # noqa: F401
from vsx_ray import api
from vsx_ray.cluster.capacity import WorkerResources
from vsx_ray.cluster.joint_shards import joined
from vsx_ray.cluster.scheduler import WorkerKind
from vsx_ray.cluster.workload import Failure
from vsx_ray.experiment.backlog import Backlog
from vsx_ray.storage import Location

GPU = WorkerKind("model", WorkerResources(1, True))
GRID = "grid={train.objective: [sft, dpo], train.lora_tokens: [all, after_image]}"


@pytest.fixture
def turns(cluster, monkeypatch):  # noqa: F811
    """The tasks of each of the queue's entries, with how many trainings had been started by then."""
    project.write_questions("data/test.jsonl", 36, first=100)  # three shards
    seen, take = [], Backlog.take_shards

    def noted(backlog, served=False):
        tasks = take(backlog, served)
        seen.extend((len(cluster.trained), own) for _, own in joined([(GPU, task) for task in tasks]))
        return tasks

    monkeypatch.setattr(Backlog, "take_shards", noted)
    return seen


def test_they_wait_for_each_other_but_for_one_shard_and_an_added_cell_is_asked_alone(turns):
    cells = api.sweep("s.yaml", [GRID]).cells
    assert {cell.status for cell in cells} == {"done"}
    assert [cell.cell for cell in cells if cell.objective == "sft"] == [
        "sft n=all seed=0 lora_tokens=all",
        "sft n=all seed=0 lora_tokens=after_image",
    ]
    trained, (first,) = turns[0]
    assert trained == 0 and first.adapter is None
    assert [len(tasks) for _, tasks in turns[1:] if tasks[0].joint_weights is not None] == [3, 3, 2]
    assert [len(tasks) for _, tasks in turns if tasks[0].joint_weights is None] == [1] * 6

    turns.clear()
    api.sweep("s.yaml", [GRID.replace("dpo", "dpo, ipo").replace("all, ", "")])
    assert [len(tasks) for _, tasks in turns] == [1] * 3


@pytest.mark.parametrize("overrides", [["grid.train.objective=[sft, dpo]"], SEARCH], ids=["grid", "search"])
def test_nothing_waits_for_a_cell_that_failed(overrides, turns, cluster):  # noqa: F811
    cluster.failure = lambda job: Failure("No space") if job.recipe.objective.name == "dpo" else None
    cells = api.sweep("s.yaml", [*overrides, "train.lora_tokens=after_image"]).cells
    assert {cell.objective: cell.status for cell in cells} == {"base": "done", "sft": "done", "dpo": "failed"}
    done = sum(cell.status == "done" for cell in cells)
    assert [len(tasks) for _, tasks in turns] == [1, done, done, done - 1]


@pytest.mark.parametrize(("adapters", "groups"), [(10, [11]), (30, [13, 12, 6])])
def test_adapters_of_a_7b_model_are_grouped_to_fit_and_each_group_s_shards_are_consecutive(
    adapters, groups, turns
):
    api.evaluate("s.yaml")
    base = [task for _, (task,) in turns]
    tasks = base + [
        replace(task, replies=Location(f"/replies/{number}"), joint_weights=161_480_704)
        for number in range(adapters)
        for task in base
    ]
    entries = [own for _, own in joined([(GPU, task) for task in tasks])]
    assert list(map(len, entries)) == [size for size in groups for _ in base]
    assert Counter(task for own in entries for task in own) == Counter(tasks)
    assert all(len({task.shard.key for task in own}) == 1 for own in entries)
