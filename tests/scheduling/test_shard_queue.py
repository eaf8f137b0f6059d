from vsx_ray.cluster.shard_queue import ATTEMPTS, ShardQueue


def queue_of(count):
    queue = ShardQueue()
    queue.add([("kind", number, f"shard {number}") for number in range(count)])
    return queue


def test_pools_share_one_queue_and_take_only_their_own_kind():
    queue = queue_of(2)
    assert [queue.take("a", 0, "kind"), queue.take("b", 0, "other"), queue.take("c", 0, "kind")] == [
        "shard 0",
        None,
        "shard 1",
    ]
    queue.finish("c", 0, "broken")
    status = queue.status()
    assert (status.ended, status.queued, status.answering) == ([(1, "broken")], {}, {"a": 1})
    assert queue.status().ended == []


def test_a_lost_actors_shard_is_repeated_and_a_finished_one_is_not():
    queue = queue_of(2)
    assert queue.take("a", 0, "kind") == queue.take("a", 0, "kind") == "shard 0"
    queue.finish("a", 0, None)
    assert queue.take("a", 0, "kind") == "shard 1"


def test_a_lost_pools_shard_goes_to_another_and_ends_once():
    queue = queue_of(1)
    queue.take("a", 0, "kind")
    queue.close("a")
    assert queue.take("a", 1, "kind") is None and queue.take("b", 0, "kind") == "shard 0"
    for pool in "ab":
        queue.finish(pool, 0, None)
    assert queue.status().ended == [(0, None)]


def test_a_shard_that_kills_every_worker_fails():
    queue = queue_of(1)
    assert [queue.take("a", 0, "kind") for _ in range(ATTEMPTS + 1)] == ["shard 0"] * ATTEMPTS + [None]
    ((_, error),) = queue.status().ended
    assert "workers died on one shard" in error
