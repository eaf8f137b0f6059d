"""What starts next, without a cluster."""

import itertools
import random
from dataclasses import replace

from hypothesis import given
from hypothesis import strategies as st

from vsx_ray.cluster.capacity import Capacity, FreeResources, Node, WorkerResources
from vsx_ray.cluster.scheduler import (
    Actions,
    Group,
    GroupShape,
    Pool,
    QueuedShards,
    State,
    WorkerKind,
    schedule,
)

CPU = WorkerKind("model", WorkerResources(1, gpu=False))
GPU = WorkerKind("model", WorkerResources(1, gpu=True))
NARROW, WIDE = GroupShape(GPU, 1), GroupShape(GPU, 4)
EIGHT_GPUS = [Node(48, 4), Node(48, 4)]


def cells(*shapes):
    return {f"cell{number}": shape for number, shape in enumerate(shapes)}


def test_the_base_is_evaluated_beside_the_first_training_on_two_cpus():
    one = GroupShape(CPU, 1)
    actions = schedule(State([Node(2)], cells(one, one, one), {CPU: QueuedShards(16, has_base=True)}))
    assert actions == Actions(start_groups=[one], start_pools=[(CPU, 1)])


def test_the_base_comes_first_on_one_gpu_and_other_evaluation_last():
    state = State([Node(8, 1)], cells(NARROW), {GPU: QueuedShards(16, has_base=True)})
    assert schedule(state) == Actions(start_pools=[(GPU, 1)])
    assert schedule(replace(state, shards={GPU: QueuedShards(16)})) == Actions(start_groups=[NARROW])


def test_one_wide_cell_leaves_the_other_workers_to_the_narrow_ones():
    assert schedule(State(EIGHT_GPUS, cells(WIDE, *[NARROW] * 9))).start_groups == [WIDE, *[NARROW] * 4]


def test_a_wide_cell_that_must_wait_holds_no_narrow_one_back():
    busy = [Group(str(number), NARROW, ready=True, busy=True) for number in range(5)]
    assert schedule(State(EIGHT_GPUS, cells(WIDE, NARROW, NARROW), groups=busy)).start_groups == [NARROW] * 2


def test_a_warm_group_takes_the_cell_and_one_that_never_got_a_node_is_given_up():
    groups = [Group("waiting", NARROW), Group("warm", NARROW, ready=True)]
    actions = schedule(State(EIGHT_GPUS, cells(NARROW), groups=groups))
    assert actions == Actions(train=[("cell0", "warm")], release=["waiting"])


def test_a_node_that_joins_later_gets_work():
    groups = [Group("first", NARROW, ready=True, busy=True)]
    state = State([Node(8, 1)], cells(NARROW, NARROW), {GPU: QueuedShards(9)}, groups)
    assert schedule(state) == Actions()
    grown = schedule(replace(state, nodes=[Node(8, 1), Node(48, 4)]))
    assert grown == Actions(start_groups=[NARROW, NARROW], start_pools=[(GPU, 2)])


def test_the_users_limits_hold():
    state = State(EIGHT_GPUS, cells(*[NARROW] * 5), {GPU: QueuedShards(99, max_workers=3)}, max_groups=2)
    assert schedule(state) == Actions(start_groups=[NARROW] * 2, start_pools=[(GPU, 3)])


def test_an_idle_group_stays_warm_for_a_search_unless_evaluation_wants_its_worker():
    state = State([Node(8, 1)], groups=[Group("idle", NARROW, ready=True)], more_trainings=True)
    assert schedule(state) == Actions()
    assert schedule(replace(state, shards={GPU: QueuedShards(3)})) == Actions(
        release=["idle"], start_pools=[(GPU, 1)]
    )


def test_a_pool_ends_with_its_last_shard():
    state = State(EIGHT_GPUS, pools=[Pool("done", GPU, 2), Pool("busy", GPU, 2, answering=1)])
    assert schedule(state) == Actions(release=["done"])


def test_an_idle_pool_waits_for_a_training_only_where_that_holds_nothing_back():
    training, idle = Group("training", NARROW, ready=True, busy=True), Pool("idle", GPU, 1)
    state = State([Node(8, 2)], groups=[training], pools=[idle], idling_is_free=True)
    assert schedule(state) == Actions()
    for change in (
        {"idling_is_free": False},
        {"groups": []},
        {"trainings": cells(NARROW)},
        {"trainings": cells(NARROW), "groups": [Group("unplaced", NARROW)]},
        {"shards": {replace(GPU, model="other"): QueuedShards(1)}},
    ):
        assert schedule(replace(state, **change)).release == ["idle"]


def test_cpu_workers_are_bounded_by_memory():
    capacity = Capacity((Node(8, 0, 10e9),))
    assert [capacity.room(WorkerResources(1, False, memory)) for memory in (0, 3e9, 99e9)] == [8, 3, 1]


@given(
    gpus=st.lists(st.integers(1, 4), min_size=1, max_size=3),
    wanted=st.lists(st.tuples(st.sampled_from("ab"), st.integers(1, 4)), max_size=8),
    max_groups=st.none() | st.integers(1, 3),
    searching=st.booleans(),
    idling=st.booleans(),
    seed=st.integers(0, 99),
)
def test_all_work_ends_in_any_order_of_events_and_no_worker_is_promised_twice(
    gpus, wanted, max_groups, searching, idling, seed
):
    chance, names = random.Random(seed), map(str, itertools.count())
    nodes, kinds = [Node(8, count) for count in gpus], {name: replace(GPU, model=name) for name in "ab"}
    waiting = cells(*(GroupShape(kinds[model], min(workers, sum(gpus))) for model, workers in wanted))
    queued, groups, pools, answered = dict.fromkeys(kinds.values(), 2), {}, {}, 0

    while True:
        shards = {kind: QueuedShards(count, has_base=answered < 2) for kind, count in queued.items() if count}
        held = list(groups.values()), list(pools.values())
        actions = schedule(State(nodes, dict(waiting), shards, *held, max_groups, searching, idling))
        for name in actions.release:
            released = groups.pop(name, None) or pools.pop(name)
            assert not (getattr(released, "busy", False) or getattr(released, "answering", 0))
        for cell, name in actions.train:
            assert groups[name].ready and not groups[name].busy and groups[name].shape == waiting.pop(cell)
            groups[name] = replace(groups[name], busy=True)
        groups |= {(name := next(names)): Group(name, shape) for shape in actions.start_groups}
        pools |= {(name := next(names)): Pool(name, kind, size) for kind, size in actions.start_pools}
        workers = sum(one.shape.workers for one in groups.values()) + sum(
            one.workers for one in pools.values()
        )
        assert workers <= FreeResources(nodes).room(GPU.resources) and len(groups) <= (max_groups or 99)

        events = [one for one in groups.values() if one.busy or not one.ready]
        events += [one for one in pools.values() if one.answering or queued[one.kind]]
        if not events:
            break
        match one := chance.choice(events):
            case Group():
                queued[one.shape.kind] += 2 * one.busy
                groups[one.name] = replace(one, ready=True, busy=False)
            case Pool() if one.answering:
                answered += 1
                pools[one.name] = replace(one, answering=0)
            case Pool():
                queued[one.kind] -= 1
                pools[one.name] = replace(one, answering=1)
    assert not waiting and answered == 4 + 2 * len(wanted)
