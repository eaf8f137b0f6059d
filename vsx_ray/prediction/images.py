"""The images that a user names: files, folders, patterns, and pictures or arrays in memory."""

import glob
import io
import os
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from vsx_ray.build.labels.files import IMAGE_SUFFIXES, Files
from vsx_ray.config.sensors import Display
from vsx_ray.data.limits import check_image_size
from vsx_ray.errors import VsxError
from vsx_ray.storage import Location


@dataclass(frozen=True, slots=True)
class InputImage:
    # As the user would write it.
    name: str
    # A file, a file's content, or why there is neither.
    source: Location | bytes | VsxError
    # None where no sensor is known, which does for 8-bit pictures only.
    display: Display | None = None


def images_in(given: Any, name: str = "#0") -> list[InputImage]:
    """The images that one value stands for. `name` is for one that has no file."""
    if not isinstance(given, str | os.PathLike):
        return [InputImage(name, _as_file(given, name))]
    text = os.fspath(given)
    if text.startswith(("http://", "https://", "hf://")):
        raise VsxError(f"{text} is a web address. Download it, and give its path.")
    if not text or "\0" in text:
        raise VsxError(f"{text!r} is not an image's path.")
    try:
        place = Location.of(text)
        found = list(_local(text) if place.is_local else _in_bucket(place))
    except (OSError, ValueError) as error:
        raise VsxError(f"cannot list {text}: {error}") from error
    if not found:
        raise VsxError(f"{text} holds no images." if place.exists() else f"There is no image at {text}.")
    return found


def paired(images: Sequence[InputImage], folder: str) -> list[InputImage]:
    """For each image, the one in `folder` that has its name but for the suffix, below the same subfolders."""
    depth = len(_parts(Location.of(folder).uri))
    by_name: dict[tuple[str, ...], list[InputImage]] = defaultdict(list)
    for other in images_in(folder):
        by_name[_stem_parts(other)[depth:]].append(other)
    taken: dict[str, str] = {}

    def partner(image: InputImage) -> InputImage:
        parts = _stem_parts(image)
        endings = (parts[start:] for start in range(len(parts)))
        found = next((by_name[ending] for ending in endings if ending in by_name), [])
        if len(found) != 1:
            return InputImage("", VsxError(f"{folder} has {len(found)} images named like {image.name}"))
        if taken.setdefault(found[0].name, image.name) != image.name:
            raise VsxError(f"{found[0].name} would go with both {taken[found[0].name]} and {image.name}.")
        return found[0]

    return list(map(partner, images))


def _parts(uri: str) -> tuple[str, ...]:
    return PurePosixPath(uri.partition("?")[0] if "://" in uri else uri).parts


def _stem_parts(image: InputImage) -> tuple[str, ...]:
    *folders, name = _parts(str(image.source))
    return (*folders, PurePosixPath(name).stem)


def _local(text: str) -> Iterator[InputImage]:
    path = Path(text.removeprefix("file://")).expanduser()
    if path.is_file():
        yield InputImage(text, Location.of(path))
        return
    places = [path] if path.is_dir() else map(Path, sorted(glob.glob(str(path), recursive=True)))  # noqa: PTH207
    for file in dict.fromkeys(file for place in places for file in Files(place).images):
        yield InputImage(str(file), Location.of(file.absolute()))


def _in_bucket(place: Location) -> Iterator[InputImage]:
    address, mark, options = place.uri.partition("?")
    if wild := re.search(r"/[^/]*[*\[]", address) if not place.exists() else None:
        place, pattern = Location(address[: wild.start()] + mark + options), address[wild.start() + 1 :]
    elif place.is_file():
        yield InputImage(address, place)
        return
    else:
        pattern = "**"
    for name in place.files_below():
        parts = name.split("/")
        is_image = PurePosixPath(name).suffix.lower() in IMAGE_SUFFIXES
        if is_image and not any(part.startswith(".") for part in parts) and _fits(parts, pattern.split("/")):
            yield InputImage((place / name).uri.partition("?")[0], place / name)


def _fits(parts: Sequence[str], pattern: Sequence[str]) -> bool:
    """Whether the pattern names this file, or a folder above it."""
    if not (pattern and parts):
        return not pattern
    if pattern[0] == "**":
        return any(_fits(parts[start:], pattern[1:]) for start in range(len(parts) + 1))
    return fnmatchcase(parts[0], pattern[0]) and _fits(parts[1:], pattern[1:])


def _as_file(image: Any, name: str) -> bytes:
    """The content of a file with exactly these values, so that the one reader decides what the model sees."""
    if isinstance(image, bytes):
        return image
    if not (isinstance(image, Image.Image) or hasattr(image, "__array__")):
        raise VsxError(f"image {name} should be a path, a PIL image or an array, not {type(image).__name__}.")
    file = io.BytesIO()
    try:
        if isinstance(image, Image.Image):
            check_image_size(*image.size)
            image = ImageOps.exif_transpose(image)
            if Image.getmodetype(image.mode) == "L" and not image.mode.startswith("I;16"):
                image.convert("RGBA" if image.has_transparency_data else "RGB").save(
                    file, "PNG", compress_level=0
                )
                return file.getvalue()
        if np.ma.is_masked(image):
            image = image.astype(np.float64).filled(np.nan)
        np.save(file, np.asarray(image), allow_pickle=False)
    except (VsxError, OSError, ValueError, TypeError, RuntimeError) as error:
        raise VsxError(f"cannot read image {name}: {error}") from error
    return file.getvalue()
