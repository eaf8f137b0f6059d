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


def stored_thumbnails(
    sweep: Location, sources: Sequence[Source], others: Sequence[Location] = ()
) -> Thumbnails:
    """Makes those that are missing, unless one of the `others` sweeps has them. The first sources are embedded."""
    folder = sweep / FOLDER
    sizes = {name.removesuffix(".jpg"): size for name, size in folder.sizes().items()}
    missing = [source for source in sources if source.key not in sizes]
    pool = ThreadPoolExecutor(THREADS)
    try:
        made = counted(
            pool.map(lambda one: _store(folder, one, others), missing),
            "Making thumbnails",
            "images",
            len(missing),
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


def _store(folder: Location, source: Source, others: Sequence[Location]) -> int:
    """Returns its size, which is 0 if there is none."""
    name = f"{source.key}.jpg"
    copy = next(filter(Location.exists, (other / FOLDER / name for other in others)), None)
    if jpeg := copy.read() if copy else _thumbnail(source):
        (folder / name).write(jpeg)
    return len(jpeg)


def _thumbnail(source: Source) -> bytes:
    """Empty if the picture that the model saw is no longer there."""
    try:
        image = render(
            Picture(Location(source.file), Display.model_validate_json(source.display), source.key)
        )
    except VsxError:
        return b""
    if pixel_key(image) != source.key:
        return b""
    image.thumbnail((LONGEST_SIDE, LONGEST_SIDE), reducing_gap=1)
    jpeg = io.BytesIO()
    image.save(jpeg, "JPEG", quality=QUALITY, optimize=True)
    return jpeg.getvalue()
