"""`vsx ui`."""

import signal
import subprocess
import sys
import webbrowser
from contextlib import suppress
from typing import Annotated

import typer

from vsx_ray.errors import VsxError

SECONDS_BETWEEN_UPDATES = 60


def command(
    folder: Annotated[
        str, typer.Argument(help="An output folder or bucket, or one sweep's folder in it.")
    ] = "~/vsx-runs",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes any free port.")] = 5000,
    uri: Annotated[str | None, typer.Option(help="Another MLflow store than the folder's.")] = None,
    browser: Annotated[bool, typer.Option(help="Open the runs table in a browser.")] = True,
) -> None:
    """Open MLflow on a sweep's runs, for this machine only."""
    from vsx_ray.progress import plain_console, showing
    from vsx_ray.storage import Location
    from vsx_ray.tracking import start_page, ui

    place = Location.of(folder)
    store, sweep = ui.find_store(place, uri)

    def catch_up() -> None:
        with showing(plain_console(sys.stderr)):
            ui.catch_up(store, place)

    catch_up()
    page = ui.runs_page(store, sweep)

    def announce(address: str) -> None:
        print(f"MLflow: {address}{page}", flush=True)
        if browser:
            webbrowser.open(address + page)

    if store.is_server:
        announce(str(store).rstrip("/"))
        return
    # The server has its own process group, so it ends only if this process gets to end it.
    for ending in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(ending, signal.default_int_handler)
    with suppress(KeyboardInterrupt), ui.serve(store, port) as (address, server):
        announce(address + start_page.ADDRESS)
        print("Press Ctrl+C to stop.", flush=True)
        while True:
            with suppress(subprocess.TimeoutExpired):
                raise VsxError(f"MLflow's UI ended with status {server.wait(SECONDS_BETWEEN_UPDATES)}.")
            try:
                catch_up()
            except VsxError as error:  # A laptop's connection comes and goes.
                print(error, file=sys.stderr)
