"""The package as it was released, from this repository's history. Import `released_code` into a test module."""

import io
import subprocess
import tarfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
RELEASED = "c854356"


def unpack_released(folder):
    """Returns a folder for PYTHONPATH."""
    archive = subprocess.check_output(["git", "archive", RELEASED, "vsx_ray"], cwd=ROOT)
    with tarfile.open(fileobj=io.BytesIO(archive)) as files:
        files.extractall(folder / "released", filter="data")
    return folder / "released"


@pytest.fixture
def released_code(tmp_path):
    try:
        return unpack_released(tmp_path)
    except FileNotFoundError, subprocess.CalledProcessError:
        pytest.skip(f"needs git and the history back to {RELEASED}")
