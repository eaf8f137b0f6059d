"""Copies of the driver's own image files, kept in the shared cache for workers on other nodes."""

from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from vsx_ray.data.image_store import THREADS
from vsx_ray.data.images import read_file
from vsx_ray.data.record import Picture
from vsx_ray.errors import VsxError
from vsx_ray.progress import counted
from vsx_ray.storage import Location, digest


def _copy_of(picture: Picture, cache: Location) -> Location:
    return cache / "images" / str(picture.content)


def stage(pictures: Iterable[Picture], cache: Location) -> None:
    present = set((cache / "images").children())

    def copy(picture: Picture) -> None:
        content = read_file(picture.file)
        if digest(content) != picture.content:
            raise VsxError(f"{picture.file} changed while the sweep was starting. Run it again.")
        _copy_of(picture, cache).write(content)

    local = {picture.content: picture for picture in pictures if picture.file.is_local}
    missing = [picture for picture in local.values() if _copy_of(picture, cache) not in present]
    pool = ThreadPoolExecutor(THREADS)
    try:
        list(counted(pool.map(copy, missing), "Copying images for the workers", "images", len(missing)))
    finally:
        pool.shutdown(cancel_futures=True)


def staged_if_present(picture: Picture, cache: Location) -> Picture:
    if picture.content and picture.file.is_local and _copy_of(picture, cache).exists():
        return replace(picture, file=_copy_of(picture, cache))
    return picture
