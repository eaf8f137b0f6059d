"""A script for either version: stores made-up adapters and replies for every cell of a sweep, with no model."""

import random
import sys
from importlib.util import find_spec

from vsx_ray.api import load_sweep
from vsx_ray.models import interface

IS_RELEASED = bool(find_spec("vsx_ray.study"))
MEASURES = ["loss", "sft_loss", "preference_loss", "positive_logprob", "negative_logprob", "margin", "lr"]


class Guesser:
    def __init__(self, seed):
        self._chance = random.Random(seed)

    def generate(self, prompts, max_new_tokens):
        letters = self._chance.choices("ABCD", k=len(prompts))
        return letters if IS_RELEASED else [interface.Completion(letter, False) for letter in letters]


def planned_cells(sweep):
    if IS_RELEASED:
        from vsx_ray.study.plan import Plan

        return Plan.of(sweep).work
    from vsx_ray.experiment.plan import Plan

    return Plan.of(sweep).cells


if __name__ == "__main__":
    for number, planned in enumerate(planned_cells(load_sweep(sys.argv[1], sys.argv[2:]))):
        if job := planned.training:
            (job.adapter / "adapter_model.safetensors").write(job.id.encode())
            steps = [{"step": step} | dict.fromkeys(MEASURES, 1 / step) for step in range(1, job.steps + 1)]
            job.finish({"steps": steps, "train_seconds": 1.0, "device": "cpu"})
        model = Guesser(number)
        for shard in planned.shards:
            shard.run(model, planned.replies)
