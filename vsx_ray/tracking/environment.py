"""The variables that MLflow reads as it loads and on each request."""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager

_ALWAYS = {"MLFLOW_DISABLE_TELEMETRY": "true", "MLFLOW_MODEL_CATALOG_URI": ""}
_UNLESS_SET = {
    # MLflow's own retries would hold up a sweep for minutes when the server is down.
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "1",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "10",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
    "MLFLOW_LOGGING_LEVEL": "WARNING",
}


@contextmanager
def mlflow_environment() -> Iterator[None]:
    """Leaves the caller's variables as they were."""
    wanted = {name: value for name, value in _UNLESS_SET.items() if name not in os.environ} | _ALWAYS
    before = {name: os.environ[name] for name in wanted if name in os.environ}
    # It logs each retried address, with any password in it.
    retries = logging.getLogger("urllib3.connectionpool")
    was_disabled, retries.disabled = retries.disabled, True
    os.environ.update(wanted)
    try:
        yield
    finally:
        retries.disabled = was_disabled
        for name in wanted:
            os.environ.pop(name, None)
        os.environ.update(before)
