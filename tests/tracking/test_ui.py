import socket
import subprocess
import sys
from urllib.parse import urlsplit

import psutil
import pytest

from tests.browser import page  # noqa: F401
from tests.report.simulate import four_cells, write_sweep
from vsx_ray.config.report import MlflowSettings
from vsx_ray.errors import VsxError
from vsx_ray.report.build import build_report
from vsx_ray.storage import Location
from vsx_ray.tracking import ui
from vsx_ray.tracking.store import Store
from vsx_ray.tracking.tracker import Tracker


def test_vsx_ui_opens_at_the_cells_and_their_metrics(output, page):  # noqa: F811
    report = build_report(write_sweep(output, four_cells()))
    Tracker(report.manifest, MlflowSettings()).finish(report.manifest, report)
    command = [sys.executable, "-c", "from vsx_ray.cli import main; main()", "ui", report.folder.uri]
    with subprocess.Popen([*command, "--port=0", "--no-browser"], stdout=subprocess.PIPE, text=True) as vsx:
        try:
            address = vsx.stdout.readline().split()[1]
            servers = psutil.Process(vsx.pid).children(recursive=True)
            listening = {
                one.laddr for server in servers for one in server.net_connections() if one.status == "LISTEN"
            }
            assert listening == {("127.0.0.1", urlsplit(address).port)}

            page.set_viewport_size({"width": 2400, "height": 900})
            page.set_default_timeout(90_000)
            page.goto(address)
            totals = report.results.query("benchmark == 'test' and sensor == 'thermal' and task == 'all'")
            for line in totals.itertuples():
                page.get_by_role("link", name=line.cell, exact=True).wait_for()
                column = page.locator("[col-id='metrics.`test/thermal/all`']")
                column.get_by_text(str(line.accuracy)[:4].removesuffix(".0")).first.wait_for()
            page.get_by_text("inconclusive").first.wait_for()

            page.get_by_role("link", name="simulated", exact=True).last.click()
            page.get_by_role("tab", name="Artifacts").click()
            page.get_by_text("report.html").first.click()
            page.frame_locator("iframe").get_by_text("4 of 4 cells done").wait_for()
        finally:
            vsx.terminate()
    assert vsx.returncode == 0
    assert all(server.status() == psutil.STATUS_ZOMBIE for server in psutil.wait_procs(servers, 10)[1])


def test_a_folder_without_a_store_is_refused_and_gets_none(tmp_path):
    with pytest.raises(VsxError, match="no MLflow store"):
        ui.find_store(Location.of(tmp_path), None)
    assert not list(tmp_path.iterdir())


def test_a_busy_port_is_refused(output):
    store = Store.of(Location.of(output), MlflowSettings())
    with (
        socket.create_server(("127.0.0.1", 0)) as busy,
        pytest.raises(VsxError, match="--port"),
        ui.serve(store, busy.getsockname()[1]),
    ):
        pass
