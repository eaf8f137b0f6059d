"""Imported by every worker of a job whose GPUs are only numbers, so it imports little."""

import json
from dataclasses import replace

from vsx_ray.cluster import worker

# For `ray job submit`.
ON_CPUS = ["--runtime-env-json", json.dumps({"worker_process_setup_hook": f"{__name__}.compute_on_cpus"})]


def compute_on_cpus():
    device = worker.device
    worker.device = lambda resources: device(replace(resources, gpu=False))
    worker.collective_backend = lambda resources: "gloo"
