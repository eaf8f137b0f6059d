import numpy as np
import pytest
from PIL import Image

from vsx_ray.cli import main
from vsx_ray.data.image_store import ImageStore
from vsx_ray.data.sensors import Sensors
from vsx_ray.storage import Location


@pytest.fixture
def image_store(tmp_path):
    return ImageStore(Location.of(tmp_path / "cache"), Sensors())


@pytest.fixture
def scene():
    """Makes a smooth grey picture, unlike that of any other seed."""

    def make(seed):
        coarse = np.random.default_rng(seed).integers(0, 256, (18, 24), dtype=np.uint8)
        return Image.fromarray(coarse).resize((160, 120), Image.Resampling.BICUBIC)

    return make


@pytest.fixture
def folder(tmp_path, scene):
    """Holds img/0.png to img/2.png."""
    (tmp_path / "img").mkdir()
    for seed in range(3):
        scene(seed).save(tmp_path / "img" / f"{seed}.png")
    return tmp_path


@pytest.fixture
def vsx(capsys):
    """Runs the command; gives its exit status and all that it printed."""

    def run(*arguments):
        with pytest.raises(SystemExit) as exit:
            main([str(argument) for argument in arguments])
        return exit.value.code, "".join(capsys.readouterr())

    return run
