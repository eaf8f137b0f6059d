"""A real browser. Import `page` into a test module, or `browser` where many tests can share one."""

import shutil
from contextlib import contextmanager

import pytest

QUIET = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE localhost",
]


@contextmanager
def chromium():
    """Headless Chromium that can resolve no host but this one."""
    playwright = pytest.importorskip("playwright.sync_api", reason="needs the playwright package")
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    if program is None:
        pytest.skip("needs chromium on PATH")
    with playwright.sync_playwright() as driver:
        started = driver.chromium.launch(executable_path=program, args=QUIET)
        yield started
        started.close()


@pytest.fixture(scope="module")
def browser():
    # Not for the session: Playwright keeps an event loop running, beside which `asyncio.run` fails.
    with chromium() as started:
        yield started


@pytest.fixture
def page():
    with chromium() as started:
        yield started.new_page(viewport={"width": 1440, "height": 900})
