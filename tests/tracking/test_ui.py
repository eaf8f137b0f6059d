import socket
import subprocess
import sys
from urllib.parse import urlsplit

import psutil
import pytest
from PIL import ImageColor

from tests.browser import page  # noqa: F401
from tests.report.simulate import four_cells, questions, write_sweep
from vsx_ray.config.report import MlflowSettings
from vsx_ray.errors import VsxError
from vsx_ray.report.build import build_report
from vsx_ray.storage import Location
from vsx_ray.tracking import ui
from vsx_ray.tracking.store import Store
from vsx_ray.tracking.tracker import Tracker
from vsx_ray.tracking.view import run_colour


def in_view(locator):
    locator.first.wait_for()
    box, window = locator.first.bounding_box(), locator.page.viewport_size
    return box["x"] + box["width"] <= window["width"] and box["y"] + box["height"] <= window["height"]


@pytest.mark.slow
def test_vsx_ui_opens_at_the_cells_and_their_metrics(output, page, monkeypatch):  # noqa: F811
    from playwright.sync_api import expect

    monkeypatch.setattr("vsx_ray.report.build.stored_plots", lambda report: {})
    asked = questions(10, sensors=("thermal", "depth", "xray", "rgb"), tasks=("existence",))
    report = build_report(write_sweep(output, four_cells(), asked))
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

            page.set_viewport_size({"width": 1366, "height": 768})
            page.set_default_timeout(60_000)
            totals = report.results.query("benchmark == 'test' and sensor == 'thermal' and task == 'all'")
            verdict = report.cells["rgb_verdict"].iloc[-1]

            def has_the_columns():
                for line in totals.itertuples():
                    page.get_by_role("link", name=line.cell, exact=True).wait_for()
                    column = page.locator("[col-id='metrics.`test/thermal/all`']")
                    column.get_by_text(str(line.accuracy)[:4].removesuffix(".0")).first.wait_for()
                assert in_view(page.locator("[col-id='tags.`rgb_verdict`']").get_by_text(verdict))

            page.goto(address)
            has_the_columns()
            assert in_view(page.get_by_role("link", name="Open the report"))
            assert in_view(page.get_by_text("test/xray/all", exact=True))
            page.get_by_role("link", name=totals["cell"].iloc[-1], exact=True).click()
            page.get_by_role("tab", name="Artifacts").wait_for()
            assert page.get_by_role("link", name="Runs", exact=True).first.is_visible()
            page.go_back()
            has_the_columns()
            page.reload()
            has_the_columns()

            page.locator("label:has(input[value='CHART'])").click()
            titles = page.locator("[data-testid='experiment-view-compare-runs-card'] h4")
            assert in_view(titles.get_by_text("test/thermal/all", exact=True))
            page.locator(".js-plotly-plot .barlayer .point").first.wait_for()
            bars = page.locator(".js-plotly-plot").first.locator(".barlayer .point path")
            assert set(bars.evaluate_all("bars => bars.map(bar => bar.style.fill)")) == {
                f"rgb{ImageColor.getrgb(run_colour(number))}" for number in range(1, 5)
            }
            sections = page.locator("[data-testid='experiment-view-compare-runs-section-header']")
            prepared = ["Accuracy by sensor", "RGB change from the base", "Training curves"]
            assert [text.partition("(")[0].strip() for text in sections.all_inner_texts()[:3]] == prepared
            sections.nth(2).scroll_into_view_if_needed()
            page.locator(".js-plotly-plot .scatterlayer .js-line").first.wait_for(state="attached")

            link = page.get_by_role("link", name="Open the report")
            link.evaluate("link => link.removeAttribute('target')")  # a second tab would load MLflow again
            page.evaluate("localStorage.clear()")  # as on a tracking server, which has no start page
            link.click()
            shown = page.frame_locator("iframe")
            last = shown.locator("nav a[href^='#']").last
            last.click()
            target = shown.locator(f"[id='{last.get_attribute('href')[1:]}']")
            expect(target).to_be_in_viewport()
            assert target.evaluate("() => scrollY") > 0
            assert page.get_by_role("link", name="Runs", exact=True).first.is_visible()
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
