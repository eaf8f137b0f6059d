import os
from functools import cache
from pathlib import Path

import pytest
from hypothesis import settings

os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=100, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def shared():
    """Real sensor data and the paper's tables, which may not be redistributed with the project."""
    folder = Path(__file__).parents[2] / "shared"
    if not (folder / "data").is_dir():
        pytest.skip("needs the real data in ../shared")
    return folder


@pytest.fixture(scope="session")
def tiny_model(tmp_path_factory):
    """The folder of a random model of the named family."""
    from tests import tiny

    return cache(lambda name: str(tiny.save(name, tmp_path_factory.mktemp(name))))


@pytest.fixture(scope="session")
def questions(tmp_path_factory):
    """Twelve questions on six images of mixed sizes."""
    from tests import tiny
    from vsx_ray.data.image_store import ImageStore
    from vsx_ray.data.questions import read_questions
    from vsx_ray.data.sensors import Sensors
    from vsx_ray.storage import Location

    folder = tmp_path_factory.mktemp("questions")
    file = tiny.write_questions(folder / "train.jsonl", images=6)
    return read_questions(str(file), ImageStore(Location.of(folder / "cache"), Sensors()))
