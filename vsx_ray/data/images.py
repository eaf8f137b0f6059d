"""The one reader: from an image file to the 8-bit RGB picture that a model sees."""

import io

from PIL import Image, ImageOps

from vsx_ray.config.sensors import Display
from vsx_ray.data.record import Picture
from vsx_ray.errors import VsxError
from vsx_ray.storage import Location, digest

READER_VERSION = 0


def read_file(file: Location) -> bytes:
    try:
        return file.read()
    except OSError as error:
        raise VsxError(f"cannot read image {file}: {error}") from error


def render_bytes(content: bytes, display: Display, name: str) -> Image.Image:
    try:
        return ImageOps.exif_transpose(Image.open(io.BytesIO(content))).convert("RGB")
    except OSError as error:
        raise VsxError(f"cannot read image {name}: {error}") from error


def pixel_key(image: Image.Image) -> str:
    return digest(b"%dx%d " % image.size + image.tobytes())


def render(picture: Picture) -> Image.Image:
    return render_bytes(read_file(picture.file), picture.display, str(picture.file))
