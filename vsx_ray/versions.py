"""The libraries that a result was made with."""

import platform
from functools import cache
from importlib.metadata import version

_LIBRARIES = ("vsx_ray", "torch", "transformers", "peft", "bitsandbytes", "deepspeed", "ray", "mlflow")


@cache
def library_versions() -> dict[str, str]:
    return {"python": platform.python_version()} | {name: version(name) for name in _LIBRARIES}
