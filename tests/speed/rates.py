"""What a question costs the peer, at its best settings, on all cores. Its cells cost alike, so sweeps are scaled.

Each setting is tried on a few questions, and the fastest is then timed on a larger sample. Prints JSON.
"""

import copy
import json
import sys
import tempfile
import time

import psutil
import torch

from tests.speed import peer
from tests.speed.sides import examples_of, requests_of, timed
from vsx_ray.storage import Location


def fastest(seconds, start, choices):
    """Varies one setting at a time."""
    best, times = start, {}
    for name, values in choices.items():
        for value in dict.fromkeys([best[name], *values]):
            tried = best | {name: value}
            if str(tried) not in times:
                times[str(tried)] = seconds(**tried), tried
        best = min(times.values(), key=lambda entry: entry[0])[1]
    return best


def rates(folder, name, train, test, objectives, rank, max_new_tokens, sample):
    import trl.trainer.dpo_trainer  # noqa: F401, so that start-up includes it

    models = {peer.DTYPE: peer.load("sdpa", name)}
    found = {"start": time.time() - psutil.Process().create_time()}
    asked = requests_of(Location(test), folder, "generate", max_new_tokens)
    examples = examples_of(Location(train), folder, None, 6, 1)

    def fresh(attention, dtype):
        if dtype not in models:
            models[dtype] = peer.load("sdpa", name, dtype)
        model = copy.deepcopy(models[dtype][0])
        model.set_attn_implementation(attention)
        return model, models[dtype][1]

    def asking(attention, dtype, batch, count=12):
        loaded = fresh(attention, dtype)
        return timed(lambda: peer.generate(*loaded, asked[:count], batch))[0]

    asking("sdpa", peer.DTYPE, 1, 1)
    dtype = min({peer.DTYPE, torch.float32}, key=lambda one: asking("sdpa", one, 2, 2))
    start = {"attention": "sdpa", "dtype": dtype, "batch": 4}
    evaluation = fastest(asking, start, {"attention": ["eager"], "batch": [1, 12]})
    found["settings"] = {"evaluation": evaluation}

    for objective in objectives:

        def training(attention, dtype, batch, images=1, objective=objective):
            trainer = peer.trainer(*fresh(attention, dtype), examples[:images], objective, batch, rank)
            return timed(trainer.train)[0] / (6 * images), trainer.model

        best = fastest(lambda **one: training(**one)[0], evaluation | {"batch": 1}, {"batch": [3]})
        found["settings"][objective] = best
        found[objective], adapted = training(**best, images=sample // 18)

    base, processor = fresh(evaluation["attention"], dtype)
    for kind, model in {"adapter": adapted.eval(), "base": base}.items():
        seconds, replies = timed(
            lambda m=model: peer.generate(m, processor, asked[:sample], evaluation["batch"])
        )
        found[kind] = seconds / len(replies)
    return found | {"replies": dict(zip((request.id for request in asked), replies, strict=False))}


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        print("\n" + json.dumps(rates(Location.of(scratch), **json.loads(sys.argv[1])), default=str))
