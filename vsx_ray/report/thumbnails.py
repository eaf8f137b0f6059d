"""The `thumbnails` folder: a small copy of each picture that a model saw, named by that picture's pixels."""

import io
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from vsx_ray.config.sensors import Display
from vsx_ray.data.image_store import THREADS
from vsx_ray.data.images import render
from vsx_ray.data.record import Picture
from vsx_ray.errors import VsxError
from vsx_ray.identity import pixel_key
from vsx_ray.progress import counted
from vsx_ray.storage import Location

FOLDER = "thumbnails"
LONGEST_SIDE, QUALITY = 448, 70
# The page holds this many bytes of them itself, for when it is copied alone or shown in MLflow.
EMBEDDED_BYTES = 6_000_000


class Source(NamedTuple):
    key: str
    file: str
    # A `Display`, as JSON.
    display: str


class Thumbnails(NamedTuple):
    # By key.
    embedded: dict[str, bytes]
    # The keys of those whose picture had moved or changed before a thumbnail was made.
    lost: list[str]


def stored_thumbnails(sweep: Location, sources: Sequence[Source]) -> Thumbnails:
    """Makes those that are missing. The first sources are embedded."""
    folder = sweep / FOLDER
    sizes = {name.removesuffix(".jpg"): size for name, size in folder.sizes().items()}
    missing = [source for source in sources if source.key not in sizes]
    pool = ThreadPoolExecutor(THREADS)
    try:
        made = counted(
            pool.map(lambda one: _make(folder, one), missing), "Making thumbnails", "images", len(missing)
        )
        sizes |= {source.key: size for size, source in zip(made, missing, strict=True) if size}
        room, keys = EMBEDDED_BYTES, []
        for key in (source.key for source in sources if source.key in sizes):
            if (room := room - sizes[key]) >= 0:
                keys.append(key)
        embedded = dict(zip(keys, pool.map(lambda key: (folder / f"{key}.jpg").read(), keys), strict=True))
    finally:
        pool.shutdown(cancel_futures=True)
    return Thumbnails(embedded, [source.key for source in missing if source.key not in sizes])


def _make(folder: Location, source: Source) -> int:
    """Returns its size, which is 0 if the picture that the model saw is no longer there."""
    try:
        image = render(
            Picture(Location(source.file), Display.model_validate_json(source.display), source.key)
        )
    except VsxError:
        return 0
    if pixel_key(image) != source.key:
        return 0
    image.thumbnail((LONGEST_SIDE, LONGEST_SIDE), reducing_gap=1)
    jpeg = io.BytesIO()
    image.save(jpeg, "JPEG", quality=QUALITY, optimize=True)
    (folder / f"{source.key}.jpg").write(jpeg.getvalue())
    return jpeg.tell()
