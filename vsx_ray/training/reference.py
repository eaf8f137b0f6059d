"""The reference policy's log-probs: those of the model that training starts from."""

from collections.abc import Sequence
from itertools import chain

import torch

from vsx_ray.identity import exchange_key, reference_key
from vsx_ray.models.local import LocalModel
from vsx_ray.training.job import TrainingJob
from vsx_ray.training.memory import PassLimit
from vsx_ray.training.step import Pass, pass_logprobs


@torch.no_grad()
def add_reference(model: LocalModel, job: TrainingJob, passes: Sequence[Pass], limit: PassLimit) -> None:
    """Computes them once for all epochs, and for all cells that make the same passes.

    Cells with other passes do not share them, since rounding would then depend on which ran first.
    """
    keys = [
        [exchange_key(one[0].prompt, [answer.text for answer in one]) for one in batch.exchanges]
        for batch in passes
    ]
    # Reading a picture apart from its questions rounds in another way.
    arithmetic = model.arithmetic + (", after_image" if job.recipe.train.lora_tokens == "after_image" else "")
    init = job.init.key if job.init else None
    file = job.cache / "reference" / f"{reference_key(job.source, arithmetic, keys, init)}.json"
    known = (file.read_cached_record() or {}).get("logprobs", {})
    if not known:
        for batch, rows in zip(passes, keys, strict=True):
            if not all(row in known for row in rows):
                parts = limit.run(batch, lambda part: pass_logprobs(model, part).tolist())
                known.update(zip(rows, chain.from_iterable(parts), strict=True))
        file.write_record({"logprobs": known})
    for batch, rows in zip(passes, keys, strict=True):
        batch.reference = torch.tensor([known[row] for row in rows], device=model.model.device)
