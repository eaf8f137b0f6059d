"""Decoding image files, known by their first bytes, into a finished picture or raw readings."""

import io
import logging
import math
import re
from typing import NamedTuple

import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from vsx_ray.config.sensors import Display
from vsx_ray.data.levels import Readings
from vsx_ray.data.limits import MAX_PIXELS, check_image_size
from vsx_ray.errors import VsxError

_TIFF_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
# Without its preamble, a DICOM file starts with a tag of group 2 or 8.
_BARE_DICOM_SIGNATURES = (b"\x02\0", b"\x08\0", b"\0\x08")
_PILLOW_FORMATS = ("PNG", "JPEG", "TIFF", "WEBP", "BMP", "GIF", "PPM", "JPEG2000", "AVIF")
_PNG_BIT_DEPTH_OFFSET = 24
_JPEG2000_HEADER, _JPEG2000_BIT_DEPTH_OFFSET = b"\xff\x4f\xff\x51", 42
_AVIF_HEADER, _AVIF_FLAGS_OFFSET, _AVIF_IS_DEEP = b"av1C", 6, 0x40
_JPEG_END = b"\xff\xd9"
# Data that a decoder would use only if the picture were unfinished, also after any restart marker.
_JPEG_FILLER = b"".join(bytes([*range(37, 255), 0xFF, restart]) for restart in range(0xD0, 0xD8)) * 2
# Kind, width, height, and the largest value or, for floats, a scale whose sign is the byte order.
_COLOUR_NETPBM = re.compile(rb"P([6F])" + rb"(?:\s|#[^\n]*\n)++([-+.\deE]+)" * 3 + rb"\s")
_GDAL_NODATA_TAG = 42113
# We read that tag ourselves, so tifffile's complaint about it would mislead.
logging.getLogger("tifffile").addFilter(lambda record: "GDAL_NODATA" not in record.getMessage())


class FinishedPicture(NamedTuple):
    # Upright, in RGB.
    image: Image.Image
    # The EXIF orientation that was applied to it.
    orientation: int


def decode(content: bytes, display: Display) -> FinishedPicture | Readings:
    """A finished picture if the file is an 8-bit one, else its readings."""
    if content[128:132] == b"DICM" or content.startswith(_BARE_DICOM_SIGNATURES):
        from vsx_ray.data.dicom import decode_dicom

        return decode_dicom(content, display)
    if content.startswith(np.lib.format.MAGIC_PREFIX):
        return _decode_npy(content, display)
    if content.startswith(_TIFF_SIGNATURES):
        return _decode_tiff(content)
    if content.startswith(b"version https://git-lfs"):
        raise VsxError("it is a Git LFS pointer; run `git lfs pull` to get the image")
    if (header := _COLOUR_NETPBM.match(content)) and (header[1] == b"F" or int(header[4]) > 255):
        return _decode_colour_netpbm(content, header)
    return _decode_with_pillow(content)


def _decode_with_pillow(content: bytes) -> FinishedPicture | Readings:
    try:
        image: Image.Image = Image.open(io.BytesIO(content), formats=_PILLOW_FORMATS)
    except UnidentifiedImageError:
        raise VsxError("it is not a PNG, JPEG, TIFF, DICOM, .npy or other known image file") from None
    except Image.DecompressionBombError:
        raise VsxError(f"it is over the limit of {MAX_PIXELS:,} pixels; crop or tile it") from None
    check_image_size(*image.size)
    # The further frames of a camera's JPEG or a TIFF that gets here are previews.
    if image.format not in ("MPO", "TIFF") and getattr(image, "is_animated", False):
        raise VsxError("it is an animation; save the frame you want as an image")

    orientation = image.getexif().get(ExifTags.Base.Orientation, 1)
    if (deep := _deep_values(image.format, content)) is not None:
        values, absent = _split_alpha(np.atleast_3d(deep))
        return Readings(values, colour=values.shape[2] == 3, absent=absent, orientation=orientation)

    try:
        image.load()
    except OSError:
        if image.format not in ("JPEG", "MPO"):
            raise
        image = _jpeg_without_end(content)
    ImageOps.exif_transpose(image, in_place=True)
    if Image.getmodetype(image.mode) != "L" or image.mode.startswith("I;16"):
        return Readings(np.asarray(image)[..., None])
    picture = _over_white(image.convert("RGBA")) if image.has_transparency_data else image.convert("RGB")
    return FinishedPicture(picture, orientation)


def _deep_values(kind: str | None, content: bytes) -> np.ndarray | None:
    """The values of a file with more than 8 bits, of which Pillow would keep only the highest 8."""
    import imagecodecs

    if kind == "PNG" and content[_PNG_BIT_DEPTH_OFFSET] == 16:
        return imagecodecs.png_decode(content)
    # The byte is the depth less one, below a bit for the sign.
    if (
        kind == "JPEG2000"
        and content[content.index(_JPEG2000_HEADER) + _JPEG2000_BIT_DEPTH_OFFSET] % 128 >= 8
    ):
        return imagecodecs.jpeg2k_decode(content)
    if kind == "AVIF" and content[content.index(_AVIF_HEADER) + _AVIF_FLAGS_OFFSET] & _AVIF_IS_DEEP:
        values = np.atleast_3d(imagecodecs.avif_decode(content))
        colours = _split_alpha(values)[0]
        # In colour, it is a finished photograph.
        return values if (colours == colours[..., :1]).all() else None
    return None


def _jpeg_without_end(content: bytes) -> Image.Image:
    """Some cameras leave out the end marker. If no pixel is lost, what stands before it makes no difference."""
    data = content.rstrip(b"\xff")
    closed, filled = (
        Image.open(io.BytesIO(data + filler + _JPEG_END), formats=["JPEG"]) for filler in (b"", _JPEG_FILLER)
    )
    if closed.tobytes() != filled.tobytes():
        raise VsxError("it is truncated: the file ends before its last pixels")
    return closed


def _over_white(image: Image.Image) -> Image.Image:
    if not image.getchannel("A").getbbox():
        raise VsxError("it would be blank: its alpha is 0 everywhere. Save it without transparency")
    picture = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image).convert("RGB")
    if picture.getcolors(1) and not image.getcolors(1):
        raise VsxError(
            "it would be blank: its transparent parts are shown white, and so is the rest. "
            "Save it without transparency"
        )
    return picture


def _decode_colour_netpbm(content: bytes, header: re.Match[bytes]) -> Readings:
    """Colour PFM, which Pillow does not read, and 16-bit PPM, which it cuts to 8 bits."""
    width, height = int(header[2]), int(header[3])
    check_image_size(width, height, 3)
    is_float = header[1] == b"F"
    kind = ">u2" if not is_float else "<f4" if float(header[4]) < 0 else ">f4"
    values = np.frombuffer(content, kind, height * width * 3, header.end()).reshape(height, width, 3)
    return Readings(values[::-1] if is_float else values, colour=True)


def _split_alpha(values: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
    if values.shape[2] in (2, 4):
        return values[..., :-1], values[..., -1] == 0
    return values, None


def _decode_tiff(content: bytes) -> FinishedPicture | Readings:
    from tifffile import EXTRASAMPLE, PHOTOMETRIC, TiffFile

    with TiffFile(io.BytesIO(content)) as tiff:
        series = tiff.series[0]
        page = series.keyframe
        shape = (page.imagelength, page.imagewidth)
        alike = [other for other in tiff.series if other.shape == series.shape]
        bands = len(alike) * series.size // max(1, math.prod(shape))
        check_image_size(page.imagewidth, page.imagelength, bands)

        is_grey = page.photometric in (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.MINISWHITE)
        has_alpha = page.extrasamples in ((EXTRASAMPLE.ASSOCALPHA,), (EXTRASAMPLE.UNASSALPHA,))
        is_one_page = bands == page.samplesperpixel
        is_plain = is_one_page and len(page.extrasamples) == has_alpha
        if is_plain and (
            page.dtype in (np.uint8, np.bool_) or not (is_grey or page.photometric == PHOTOMETRIC.RGB)
        ):
            return _decode_with_pillow(content)

        marker = _no_data_value(page.tags.valueof(_GDAL_NODATA_TAG, ""))
        if marker is not None and series.dtype.kind == "f":
            with np.errstate(over="ignore"):
                # What tifffile fills the unwritten tiles of a sparse file with.
                page.nodata = series.dtype.type(marker)
        plane = (series.axes.index("Y"), series.axes.index("X"))
        stacks = [
            np.moveaxis(each.asarray(maxworkers=1), plane, (0, 1)).reshape(*shape, -1) for each in alike
        ]
        values = _real(np.concatenate(stacks, axis=2))
        values, absent = _split_alpha(values) if is_plain else (values, None)
        return Readings(
            values,
            colour=is_plain and not is_grey,
            absent=absent,
            marker=marker,
            low_is_white=page.photometric == PHOTOMETRIC.MINISWHITE,
            orientation=int(page.tags.valueof("Orientation", 1)),
        )


def _no_data_value(tag: str) -> float | None:
    """tifffile's own reading of the tag is 0 for any that it cannot cast, such as the lowest float32."""
    try:
        return float(tag.replace(",", "."))
    except ValueError:
        return None


def _decode_npy(content: bytes, display: Display) -> Readings:
    file = io.BytesIO(content)
    npy = np.lib.format
    read_header = npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0
    stored_shape = read_header(file)[0]
    # Drop the batch or channel axis of length 1 that tensors are often saved with.
    shape = stored_shape if len(stored_shape) == 2 else tuple(size for size in stored_shape if size != 1)
    if len(shape) not in (2, 3):
        raise VsxError(f"an array of shape {stored_shape} is not an image")
    bands_first = len(shape) == 3 and display.band_axis == "first"
    if len(shape) == 3 and not bands_first and shape[0] <= 4 < shape[2]:
        raise VsxError(f"its shape is {shape}; if the bands come first, set display.band_axis: first")
    height, width, *bands = (*shape[1:], shape[0]) if bands_first else shape
    check_image_size(width, height, *bands)

    values = _real(np.load(io.BytesIO(content), allow_pickle=False).reshape(shape))
    values = np.moveaxis(values, 0, 2) if bands_first else np.atleast_3d(values)
    return Readings(values, colour=values.shape[2] == 3)


def _real(values: np.ndarray) -> np.ndarray:
    """Masks become black and white, and complex radar samples their magnitude."""
    match values.dtype.kind:
        case "b":
            return values * np.uint8(255)
        case "c":
            return np.abs(values)
        case "u" | "i" | "f":
            return values
    raise VsxError(f"it holds {values.dtype}, not numbers")
