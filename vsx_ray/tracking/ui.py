"""Serves MLflow's UI on loopback, and finds the address of a sweep's runs table."""

import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from urllib.parse import urlencode

from mlflow.exceptions import MlflowException
from sqlalchemy.exc import SQLAlchemyError

from vsx_ray.config.report import MlflowSettings
from vsx_ray.errors import VsxError
from vsx_ray.report.formats import without_credentials
from vsx_ray.report.manifest import MANIFEST_FILE, Manifest
from vsx_ray.storage import Location
from vsx_ray.tracking.runs import ROLE, SWEEP
from vsx_ray.tracking.store import Store

HOST = "127.0.0.1"
START_SECONDS = 120


def find_store(folder: Location, uri: str | None) -> tuple[Store, str | None]:
    """The store of an output folder or of a sweep's folder, and in the second case the sweep's name."""
    sweep = None
    if (folder / MANIFEST_FILE).exists():
        manifest = Manifest.read(folder)
        folder, sweep = folder.parent, manifest.name
        uri = uri or manifest.settings.get("mlflow", {}).get("uri")
    store = Store.of(folder, MlflowSettings(uri=uri))
    if store.file and not store.file.exists():
        raise VsxError(f"There is no MLflow store at {store}. Name a sweep's `output` folder: vsx ui FOLDER.")
    return store, sweep


def runs_page(store: Store, sweep: str | None) -> str:
    """The part of the address after the host. Without a name, it leads to the sweep that ran last."""
    try:
        client = store.open()
        experiments = [one.experiment_id for one in client.search_experiments() if sweep in (None, one.name)]
        parents = client.search_runs(experiments, f"tags.`{ROLE}` = 'sweep'")
    except (MlflowException, SQLAlchemyError) as error:
        raise VsxError(f"Cannot open MLflow at {store}: {without_credentials(str(error))}") from error
    if not parents:
        raise VsxError(f"MLflow at {store} has no runs of {sweep or 'any sweep'}. Run the sweep first.")
    parent = max(parents, key=lambda run: run.info.end_time or run.info.start_time)
    query = urlencode({"workflowType": "machine_learning", "viewStateShareKey": parent.data.tags[SWEEP]})
    return f"/#/experiments/{parent.info.experiment_id}/runs?{query}"


@contextmanager
def serve(store: Store, port: int) -> Iterator[tuple[str, subprocess.Popen[bytes]]]:
    """The UI's address and process, once it answers. Port 0 takes any free one."""
    try:
        with socket.create_server((HOST, port)) as probe:
            port = probe.getsockname()[1]
    except OSError as error:
        raise VsxError(f"Cannot use port {port}: {error.strerror}. Choose another with --port.") from error
    # Further workers and the job runner cost gigabytes. The URI may hold a password, so it is no argument.
    command = [
        sys.executable,
        "-m",
        "mlflow",
        "server",
        "--host",
        HOST,
        "--port",
        str(port),
        "--workers",
        "1",
    ]
    settings = {
        "MLFLOW_BACKEND_STORE_URI": store.uri,
        "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
        "MLFLOW_ENABLE_AI_GATEWAY": "false",
    }
    with tempfile.TemporaryFile() as log:
        server = subprocess.Popen(
            command, env=os.environ | settings, stdout=log, stderr=log, start_new_session=True
        )
        try:
            if not _answers(server, port):
                log.seek(0)
                output = without_credentials(log.read().decode(errors="replace"))
                raise VsxError(f"MLflow's UI did not start:\n{output[-2000:]}")
            yield f"http://{HOST}:{port}", server
        finally:
            with suppress(ProcessLookupError):
                os.killpg(server.pid, signal.SIGTERM)
            server.wait()


def _answers(server: subprocess.Popen[bytes], port: int) -> bool:
    deadline = time.monotonic() + START_SECONDS
    while server.poll() is None and time.monotonic() < deadline:
        with suppress(OSError), socket.create_connection((HOST, port), timeout=1):
            return True
        time.sleep(0.2)
    return False
