"""The one reader: from an image file to the 8-bit RGB picture that a model sees."""

from typing import NamedTuple

from PIL import ExifTags, Image, ImageOps

from vsx_ray.config.sensors import Display
from vsx_ray.data.formats import FinishedPicture, decode
from vsx_ray.data.levels import Readings, show_picture, show_readings
from vsx_ray.data.limits import MAX_IMAGE_BYTES
from vsx_ray.data.record import Picture
from vsx_ray.errors import VsxError
from vsx_ray.identity import pixel_key
from vsx_ray.storage import Location, digest

# Raise this whenever the same file and display rule would give other pixels or another fingerprint.
READER_VERSION = 3


class Rendering(NamedTuple):
    image: Image.Image
    # In words, how readings became levels.
    note: str
    # How the file's stored pixels were turned upright, as in EXIF. 1 is not at all.
    orientation: int

    @property
    def key(self) -> str:
        return pixel_key(self.image)


def render(picture: Picture) -> Image.Image:
    return rendering(picture).image


def rendering(picture: Picture) -> Rendering:
    content = read_file(picture.file)
    # Otherwise new pixels would be cached under the old key.
    if picture.content and digest(content) != picture.content:
        raise VsxError(f"image {picture.file} changed during this run; run again")
    return render_content(content, picture.display, str(picture.file))


def read_file(file: Location) -> bytes:
    try:
        with file.open() as stream:
            if stream.size() > MAX_IMAGE_BYTES:
                raise VsxError(f"image {file} is over the limit of {MAX_IMAGE_BYTES // 2**30} GiB")
            return stream.read()
    except FileNotFoundError:
        raise VsxError(f"image {file} does not exist") from None
    except (OSError, ValueError) as error:
        raise VsxError(f"cannot read image {file}: {error}") from error


def render_content(content: bytes, display: Display, name: str) -> Rendering:
    """`name` is for error messages."""
    try:
        decoded = _decode(content, display)
        if isinstance(decoded, Readings):
            image, note = show_readings(decoded, display)
            image.getexif()[ExifTags.Base.Orientation] = decoded.orientation
            ImageOps.exif_transpose(image, in_place=True)
        else:
            image, note = show_picture(decoded.image, display)
    except VsxError as error:
        raise VsxError(f"cannot read image {name}: {error}") from error
    # Processors apply EXIF rotation again if they find it, and served models must not get GPS tags.
    image.info.clear()
    return Rendering(image, note, decoded.orientation if decoded.orientation in range(2, 9) else 1)


def _decode(content: bytes, display: Display) -> FinishedPicture | Readings:
    if not content:
        raise VsxError("the file is empty")
    try:
        return decode(content, display)
    except VsxError, ImportError, MemoryError:
        raise
    except Exception as error:
        # The codecs share no error type: a damaged file raises anything from struct.error to KeyError.
        raise VsxError(f"it is damaged or unsupported ({' '.join(str(error).split())})") from error
