"""Searches on made-up curves."""

import math
import random
from dataclasses import dataclass

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from vsx_ray.cluster.search import Search
from vsx_ray.config.search import SearchSettings

RATES = {"train.lr": {"loguniform": [1e-5, 1e-1]}}
CUBE = {"train.lr": [1e-4, 1e-3, 1e-2], "train.lora_rank": [4, 16, 64], "train.warmup_steps": [0, 1, 2]}


class Store:
    """What the trainings have left, and how many steps they took between them."""

    def __init__(self, diverges=lambda values, step: False):
        self.steps, self.finished, self.diverged, self.taken, self.diverges = {}, set(), set(), 0, diverges


@dataclass
class Job:
    values: dict
    store: Store
    steps = 18
    validation_steps = (2, 6, 10, 14, 18)

    @property
    def id(self):
        return repr(self.values)

    def steps_so_far(self):
        return self.store.steps.get(self.id, [])

    def record(self):
        return self.id in self.store.finished

    def divergence(self):
        return "NaN" if self.id in self.store.diverged else None

    def step(self, number):
        """The best rate is 1e-3, and a higher rank helps a little."""
        if number not in self.validation_steps:
            return {"step": number}
        quality = (
            1 / (1 + (math.log10(self.values["train.lr"]) + 3) ** 2)
            + self.values.get("train.lora_rank", 0) / 640
        )
        accuracy = 25 + 60 * quality * number / (number + 4) + random.Random(f"{self.id}{number}").gauss(0, 1)
        return {"step": number, "validation_accuracy": accuracy, "validation_loss": 100 / accuracy}


def run(store, workers=1, order=0, kill_after=math.inf, **block):
    """Steps up to `workers` trials in a random order. One that is stopped or killed loses its checkpoint."""
    search = Search(SearchSettings.model_validate(block), lambda values: Job(values, store))
    chance, running = random.Random(order), {}
    while search.wanted() and store.taken < kill_after:
        for job in search.wanted():
            if len(running) < workers:
                running.setdefault(job.id, (job, []))
        job, steps = chance.choice(list(running.values()))
        store.taken += 1
        steps.append(job.step(len(steps) + 1))
        if store.diverges(job.values, len(steps)):
            store.diverged.add(job.id)
        elif len(steps) in job.validation_steps:
            store.steps[job.id] = list(steps)
            search.add_steps(job, steps[-1:])
            if len(steps) == job.steps:
                store.finished.add(job.id)
            elif job not in search.wanted():
                del running[job.id]
        if job.record() or job.divergence():
            search.note_end(job)
            del running[job.id]
    return search


def outcome(search):
    return [
        (trial.values, trial.stopped_at, trial.validations) for trial in search.trials
    ], search.winner.number


@settings(max_examples=15)
@given(
    algorithm=st.sampled_from(["optuna", "random"]),
    workers=st.integers(2, 6),
    seed=st.integers(0, 999),
    kill_after=st.integers(1, 80),
)
def test_neither_workers_nor_kills_change_a_search(algorithm, workers, seed, kill_after):
    block = {"space": RATES, "trials": 11, "algorithm": algorithm}
    alone, store = run(Store(), **block), Store()
    run(store, workers, seed, kill_after, **block)
    assert outcome(run(store, workers, seed + 1, **block)) == outcome(alone)


@pytest.mark.parametrize("algorithm", ["optuna", "random"])
@pytest.mark.parametrize("space", [RATES, CUBE])
def test_a_rerun_does_no_work_and_more_trials_reuse_those_done(algorithm, space):
    store, block = Store(), {"space": space, "algorithm": algorithm}
    first, taken = run(store, trials=10, **block), store.taken
    assert outcome(run(store, trials=10, **block)) == outcome(first) and store.taken == taken
    longer = run(store, trials=20, **block)
    assert outcome(longer)[0][:10] == outcome(first)[0]
    assert store.taken - taken == sum(trial.stopped_at or 18 for trial in longer.trials[10:])
    assert len({trial.job.id for trial in longer.trials}) == 20


def test_asha_finds_the_grids_winner_in_two_fifths_of_its_steps():
    whole, halved = Store(), Store()
    grid, asha = (
        run(store, space=CUBE, algorithm="grid", scheduler=name)
        for store, name in ((whole, "none"), (halved, "asha"))
    )
    assert whole.taken == 27 * 18 and halved.taken <= 0.4 * whole.taken
    assert {trial.stopped_at for trial in asha.trials} == {None, 2, 6}
    for search in (grid, asha):
        assert (search.winner.values["train.lr"], search.winner.values["train.lora_rank"]) == (1e-3, 64)


def test_optuna_learns_where_to_look():
    def misses(algorithm):
        trials = run(Store(), space=RATES, trials=40, algorithm=algorithm).trials[20:]
        return sum(abs(math.log10(trial.values["train.lr"]) + 3) for trial in trials)

    assert misses("optuna") < 0.6 * misses("random")


def test_the_lowest_loss_wins_under_that_metric():
    search = run(Store(), space={"train.lr": [1e-5, 1e-3, 1e-1]}, metric="loss", scheduler="none")
    assert search.winner.values == {"train.lr": 1e-3}


def test_when_the_leader_diverges_late_the_best_stopped_trial_goes_on():
    block = {"space": {"train.lr": [1e-5, 1e-4, 1e-3]}, "algorithm": "grid"}
    seed = next(
        n
        for n in range(99)
        if run(Store(), **block | {"seed": n}, kill_after=0).trials[0].values["train.lr"] == 1e-3
    )
    store = Store(diverges=lambda values, step: values["train.lr"] == 1e-3 and step == 15)
    assert run(store, **block, seed=seed).winner.values == {"train.lr": 1e-4}


def test_a_search_whose_trials_all_diverge_has_no_winner():
    search = run(Store(diverges=lambda values, step: True), space=RATES, trials=6)
    assert len(search.trials) == 6 and search.winner is None
