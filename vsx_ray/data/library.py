"""Pictures by content: each image is decoded once, however many files, runs and names refer to it."""

import io
import os
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple

import imagehash
from PIL import Image

from vsx_ray.config.sensors import Display
from vsx_ray.data.images import READER_VERSION, pixel_key, read_file, render, render_bytes
from vsx_ray.data.record import Picture
from vsx_ray.data.sensors import Sensors
from vsx_ray.errors import VsxError
from vsx_ray.storage import Location, digest, identity

THREADS = min(16, 2 * (os.cpu_count() or 1))


class Facts(NamedTuple):
    key: str
    width: int
    height: int
    fingerprint: str


class Library:
    def __init__(self, cache: Location, sensors: Sensors) -> None:
        self.cache = cache
        self.sensors = sensors
        self._memo: dict[str, Facts] = {}
        self._by_key: dict[str, Facts] = {}

    def picture(self, source: Location | bytes, sensor: str) -> Picture:
        """Raises VsxError if the image is missing or broken."""
        return self._picture(source, self.sensors[sensor].display)

    def pictures(self, sources: Iterable[tuple[Location | bytes, str]]) -> Iterator[Picture | VsxError]:
        """`picture` for each (source, sensor), in order, on several threads. Failures are yielded."""

        def attempt(source: Location | bytes, sensor: str) -> Picture | VsxError:
            try:
                return self.picture(source, sensor)
            except VsxError as error:
                return error

        with ThreadPoolExecutor(THREADS) as pool:
            running: deque[Future[Picture | VsxError]] = deque()
            for source, sensor in sources:
                running.append(pool.submit(attempt, source, sensor))
                if len(running) > 4 * THREADS:
                    yield running.popleft().result()
            yield from (future.result() for future in running)

    def blank(self) -> Picture:
        """One fixed mid-grey picture, for asking questions without their image."""
        file = io.BytesIO()
        Image.new("RGB", (512, 512), (128, 128, 128)).save(file, "PNG")
        return self._picture(file.getvalue(), Display())

    def facts(self, picture: Picture) -> Facts:
        """The picture's upright size and perceptual hash."""
        if picture.key not in self._by_key:
            self._by_key[picture.key] = _measure(render(picture))
        return self._by_key[picture.key]

    def save(self) -> None:
        pass

    def _picture(self, source: Location | bytes, display: Display) -> Picture:
        content = source if isinstance(source, bytes) else read_file(source)
        content_hash = digest(content)
        entry = identity([READER_VERSION, content_hash, display.model_dump()])
        file = source if isinstance(source, Location) else self.cache / "images" / content_hash
        if entry not in self._memo:
            self._memo[entry] = _measure(render_bytes(content, display, str(file)))
        if isinstance(source, bytes) and not file.exists():
            file.write(content)
        facts = self._memo[entry]
        self._by_key[facts.key] = facts
        return Picture(file, display, facts.key)


def _measure(image: Image.Image) -> Facts:
    return Facts(pixel_key(image), *image.size, str(imagehash.phash(image)))
