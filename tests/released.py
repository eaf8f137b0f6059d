"""The `released_code` fixture: a folder with the package as it was released. Import it into a test module."""

import io
import shutil
import subprocess
import tarfile
from pathlib import Path

import pytest

RELEASED = "c854356"


@pytest.fixture
def released_code(tmp_path):
    archive = shutil.which("git") and subprocess.run(
        ["git", "archive", RELEASED, "vsx_ray"], cwd=Path(__file__).parents[1], capture_output=True
    )
    if not archive or archive.returncode:
        pytest.skip(f"needs git and the history back to {RELEASED}")
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(tmp_path / "released", filter="data")
    return tmp_path / "released"
