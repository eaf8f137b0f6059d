"""Decoding image files, known by their first bytes, into a finished picture or raw readings."""

import io
import math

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
_GDAL_NODATA_TAG = 42113


def decode(content: bytes, display: Display) -> Image.Image | Readings:
    """An upright RGB picture if the file is an 8-bit one, else its readings."""
    if content[128:132] == b"DICM" or content.startswith(_BARE_DICOM_SIGNATURES):
        from vsx_ray.data.dicom import decode_dicom

        return decode_dicom(content, display)
    if content.startswith(np.lib.format.MAGIC_PREFIX):
        return _decode_npy(content, display)
    if content.startswith(_TIFF_SIGNATURES):
        return _decode_tiff(content)
    if content.startswith(b"version https://git-lfs"):
        raise VsxError("it is a Git LFS pointer; run `git lfs pull` to get the image")
    return _decode_with_pillow(content)


def _decode_with_pillow(content: bytes) -> Image.Image | Readings:
    try:
        image = Image.open(io.BytesIO(content), formats=_PILLOW_FORMATS)
    except UnidentifiedImageError:
        raise VsxError("it is not a PNG, JPEG, TIFF, DICOM, .npy or other known image file") from None
    except Image.DecompressionBombError:
        raise VsxError(f"it is over the limit of {MAX_PIXELS:,} pixels; crop or tile it") from None
    check_image_size(*image.size)
    # The further frames of a camera's JPEG or a TIFF that gets here are previews.
    if image.format not in ("MPO", "TIFF") and getattr(image, "is_animated", False):
        raise VsxError("it is an animation; save the frame you want as an image")

    if image.format == "PNG" and content[_PNG_BIT_DEPTH_OFFSET] == 16:
        # Pillow would keep only the high byte of 16-bit colour.
        from imagecodecs import png_decode

        orientation = image.getexif().get(ExifTags.Base.Orientation, 1)
        values, absent = _split_alpha(np.atleast_3d(png_decode(content)))
        return Readings(values, colour=values.shape[2] == 3, absent=absent, orientation=orientation)

    ImageOps.exif_transpose(image, in_place=True)
    if Image.getmodetype(image.mode) != "L" or image.mode.startswith("I;16"):
        return Readings(np.asarray(image)[..., None])
    if image.has_transparency_data:
        return Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA")).convert(
            "RGB"
        )
    return image.convert("RGB")


def _split_alpha(values: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
    if values.shape[2] in (2, 4):
        return values[..., :-1], values[..., -1] == 0
    return values, None


def _decode_tiff(content: bytes) -> Image.Image | Readings:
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

        plane = (series.axes.index("Y"), series.axes.index("X"))
        stacks = [
            np.moveaxis(each.asarray(maxworkers=1), plane, (0, 1)).reshape(*shape, -1) for each in alike
        ]
        values = _real(np.concatenate(stacks, axis=2))
        values, absent = _split_alpha(values) if is_plain else (values, None)
        if _GDAL_NODATA_TAG in page.tags:
            marked = (values == page.nodata).all(axis=2)
            absent = marked if absent is None else absent | marked
        return Readings(
            values,
            colour=is_plain and not is_grey,
            absent=absent,
            low_is_white=page.photometric == PHOTOMETRIC.MINISWHITE,
            orientation=int(page.tags.valueof("Orientation", 1)),
        )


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
