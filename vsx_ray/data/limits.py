"""Limits on input, far above real use, so that a wrong file is refused before it fills the memory."""

from vsx_ray.errors import VsxError

# Just under the size at which Pillow starts to warn.
MAX_PIXELS = 89_000_000
MAX_READINGS = 1_000_000_000
MAX_IMAGE_BYTES = 4 * 2**30
MAX_TEXT_CHARACTERS = 20_000
# With the right answer, one for each letter.
MAX_NEGATIVES = 25
MAX_IMAGES = 32
# Each question of a conversation holds all the turns before it.
MAX_TURNS = 200
# A cell may hold a whole image as base64.
MAX_CELL_CHARACTERS = 2**28


def check_image_size(width: int, height: int, bands: int = 1) -> None:
    """Call with the header's figures, before decoding."""
    if width * height > MAX_PIXELS:
        raise VsxError(f"{width} x {height} is over the limit of {MAX_PIXELS:,} pixels; crop or tile it")
    if width * height * bands > MAX_READINGS:
        raise VsxError(f"{width} x {height} x {bands} is over the limit of {MAX_READINGS:,} readings")
    if min(width, height, bands) < 1:
        raise VsxError("it has no pixels")
