import pytest

from vsx_ray.config.evaluation import BenchmarkSource
from vsx_ray.data.image_store import ImageStore
from vsx_ray.data.sensors import Sensors
from vsx_ray.evaluation.benchmark import load_benchmark
from vsx_ray.storage import Location


@pytest.fixture
def image_store(tmp_path):
    return ImageStore(Location.of(tmp_path / "cache"), Sensors())


@pytest.fixture
def load(image_store):
    return lambda file, **options: load_benchmark(
        "bench", BenchmarkSource(data=str(file), **options), image_store
    )
