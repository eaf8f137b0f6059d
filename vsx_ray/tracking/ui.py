"""Finds the store of a folder, keeps it current, and serves MLflow's UI for it on loopback."""

import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from vsx_ray.config.report import MlflowSettings
from vsx_ray.errors import VsxError
from vsx_ray.progress import say
from vsx_ray.report.manifest import MANIFEST_FILE, Manifest
from vsx_ray.report.secrets import HIDDEN
from vsx_ray.storage import Location
from vsx_ray.tracking import start_page
from vsx_ray.tracking.environment import mlflow_environment
from vsx_ray.tracking.store import Store
from vsx_ray.tracking.tracker import Tracker
from vsx_ray.tracking.view import TRAINING_MODE

HOST = "127.0.0.1"
START_SECONDS = 120


def find_store(folder: Location, uri: str | None) -> tuple[Store, str | None]:
    """The store of an output folder or of a sweep's folder, and in the second case the sweep's name."""
    output, sweep = folder, None
    records = _records(folder)
    if records == [folder]:
        manifest = Manifest.read(folder)
        if manifest.compared:
            raise VsxError(
                f"{folder} compares sweeps, and has no runs. Open its report.html, or name a sweep."
            )
        output, sweep = folder.parent, manifest.name
        stored = manifest.settings.get("mlflow", {}).get("uri") or ""
        uri = uri or (None if HIDDEN in stored else stored)
    store = Store.of(output, MlflowSettings(uri=uri))
    if not store.file:
        return store, sweep
    if sweep not in (None, folder.name):
        # A renamed copy must not take the place of the sweep that it was made from.
        return Store.on_this_machine(folder), sweep
    if os.access(store.file, os.W_OK):
        return store, sweep
    if not records:
        raise VsxError(
            f"{folder} has no sweep and no MLflow store. Name a sweep's `output` folder: vsx ui FOLDER."
        )
    return Store.on_this_machine(output), sweep


def catch_up(store: Store, folder: Location) -> None:
    """Brings an embedded store up to date with the records in `folder`, which is only read."""
    for record in _records(folder) if store.file else ():
        try:
            manifest = Manifest.read(record)
            # A comparison's cells have their runs already, in their own sweeps.
            if not manifest.compared and (record == folder or record.name == manifest.name):
                Tracker(manifest, MlflowSettings(copy_adapters=False), store).catch_up(record)
        except Exception as error:  # MLflow lets through the errors of SQL and of the file system.
            say(f"The runs of {record} may be missing or out of date: {store.explain(error)}")


def _records(folder: Location) -> list[Location]:
    try:
        if (folder / MANIFEST_FILE).exists():
            return [folder]
        return [child for child in folder.children() if (child / MANIFEST_FILE).exists()]
    except OSError as error:
        raise VsxError(f"Cannot read {folder}: {error}") from error


def runs_page(store: Store, sweep: str | None) -> str:
    """The part of the address after the host. Without a name, it leads to the sweep that ran last."""
    with store.opened() as client:
        from vsx_ray.tracking.runs import ROLE, SWEEP

        experiments = [one.experiment_id for one in client.search_experiments() if sweep in (None, one.name)]
        parents = client.search_runs(experiments, f"tags.`{ROLE}` = 'sweep'")
    if not parents:
        raise VsxError(f"MLflow at {store} has no runs of {sweep or 'any sweep'}. Run the sweep first.")
    parent = max(parents, key=lambda run: run.info.end_time or run.info.start_time)
    query = f"{TRAINING_MODE}&viewStateShareKey={parent.data.tags[SWEEP]}"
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
        "--app-name",
        start_page.APP,
    ]
    settings = {
        "MLFLOW_BACKEND_STORE_URI": store.uri,
        "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
        "MLFLOW_ENABLE_AI_GATEWAY": "false",
    }
    with tempfile.TemporaryFile() as log, tempfile.TemporaryDirectory() as registry:
        start_page.register(Path(registry))
        settings["PYTHONPATH"] = os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), registry]))
        with mlflow_environment():
            variables = os.environ | settings
        server = subprocess.Popen(command, env=variables, stdout=log, stderr=log, start_new_session=True)
        try:
            if not _answers(server, port):
                log.seek(0)
                output = store.explain(log.read().decode(errors="replace"))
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
