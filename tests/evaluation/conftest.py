import pytest

from vsx_ray.config.evaluation import BenchmarkSource
from vsx_ray.data.library import Library
from vsx_ray.data.sensors import Sensors
from vsx_ray.evaluation.benchmark import load_benchmark
from vsx_ray.storage import Location


@pytest.fixture
def library(tmp_path):
    return Library(Location.of(tmp_path / "cache"), Sensors())


@pytest.fixture
def load(library):
    return lambda file, **options: load_benchmark(
        "bench", BenchmarkSource(data=str(file), **options), library
    )
