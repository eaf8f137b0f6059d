"""A sweep without a cluster. Its models really answer, and a random adapter stands for each training."""

from tests.loaded import attach_random_adapter
from vsx_ray.api import load_sweep
from vsx_ray.experiment.plan import Plan
from vsx_ray.experiment.record import Record
from vsx_ray.models.adapters import write_adapter
from vsx_ray.models.local import LocalModel, best_device
from vsx_ray.models.provenance import Provenance


def run_sweep(file, *overrides):
    plan = Plan.of(load_sweep(file, overrides))
    record, model = Record(plan), None
    for cell in plan.cells:
        job = cell.training
        if cell.missing_shards():
            model = model or LocalModel.for_inference(cell.source, plan.inputs.cache, best_device())
            if not cell.is_trained():
                _train(model, job)
            model.use_adapter(job.adapter if job else None)
            for shard in cell.missing_shards():
                shard.run(model, cell.replies)
        record.update(cell)
    record.write()
    return record


def _train(model, job):
    model.detach()
    attach_random_adapter(model, job.recipe, scale=0.3)
    write_adapter(model.adapter, dict(model.adapter.named_parameters()), model.source, job.adapter)
    model.detach()
    displays = {one.sensor: one.picture.display for example in job.examples for one in example}
    Provenance(model=job.source.pinned, displays=displays).write(job.adapter)
    job.finish({"steps": [{"step": 1, "loss": 1.0}], "train_seconds": 1.0, "device": model.arithmetic})
