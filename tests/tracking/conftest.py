import shutil

import pytest

from vsx_ray.config.report import MlflowSettings
from vsx_ray.storage import Location
from vsx_ray.tracking.store import Store


@pytest.fixture(autouse=True)
def no_outside_store(monkeypatch, tmp_path):
    monkeypatch.delenv("MLFLOW_TRACKING_URI", raising=False)
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "data"))


@pytest.fixture(scope="session")
def empty_store(tmp_path_factory):
    file = tmp_path_factory.mktemp("store") / "mlflow.db"
    Store(f"sqlite:///{file}", file).open()
    return file


@pytest.fixture
def output(tmp_path, empty_store):
    """An output folder whose store exists already, since making one takes seconds."""
    folder = tmp_path / "my runs 100%"
    folder.mkdir()
    shutil.copy(empty_store, folder)
    return folder


@pytest.fixture
def client(output):
    return Store.of(Location.of(output), MlflowSettings()).open()
