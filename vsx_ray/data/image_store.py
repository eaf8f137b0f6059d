"""Pictures by content: each image is decoded once, however many files, runs and names refer to it."""

import io
import os
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cached_property
from typing import NamedTuple

from PIL import Image

from vsx_ray.config.sensors import Display
from vsx_ray.data.fingerprints import fingerprint
from vsx_ray.data.images import READER_VERSION, Rendering, read_file, render_content, rendering
from vsx_ray.data.record import Picture
from vsx_ray.data.sensors import Sensors
from vsx_ray.errors import VsxError
from vsx_ray.identity import pixel_memo_file_key, pixel_memo_key
from vsx_ray.progress import Counter
from vsx_ray.storage import Location, digest

# Hashing and decoding release the GIL; the surplus hides the latency of object stores.
THREADS = min(16, 2 * (os.cpu_count() or 1))
_MEMO_FILES_BEFORE_MERGING = 16


class Facts(NamedTuple):
    key: str
    width: int
    height: int
    fingerprint: str
    # Of the file, as in EXIF.
    orientation: int = 1


class _Memo:
    """Facts by file content and display rule. Each run adds its own file, so none overwrites another."""

    def __init__(self, folder: Location) -> None:
        self._folder = folder
        self._files = folder.records()
        self._new: dict[str, Facts] = {}
        self.known: dict[str, Facts] = {}
        for file in self._files:
            # Merged away by another run, or damaged: either way its images are only decoded again.
            if record := file.read_cached_record():
                self.known |= {entry: Facts(*facts) for entry, facts in record["facts"].items()}

    def add(self, entry: str, facts: Facts) -> None:
        self.known[entry] = self._new[entry] = facts

    def save(self) -> None:
        if not self._new:
            return
        merged = self._files if len(self._files) >= _MEMO_FILES_BEFORE_MERGING else []
        # Copied, since the threads of an interrupted read may still be adding.
        new = dict(self._new)
        facts = dict(self.known) if merged else new
        file = self._folder / f"{pixel_memo_file_key(facts)}.json"
        file.write_record({"facts": facts})
        for old in set(merged) - {file}:
            old.delete()
        self._files = [file] if merged else [*self._files, file]
        for entry in new:
            del self._new[entry]


class ImageStore:
    def __init__(self, cache: Location, sensors: Sensors) -> None:
        self.cache = cache
        self.sensors = sensors
        self._facts: dict[tuple[str, str | None], Facts] = {}

    @cached_property
    def _memo(self) -> _Memo:
        return _Memo(self.cache / "pixels")

    def picture(self, source: Location | bytes, sensor: str) -> Picture:
        """Raises VsxError if the image is missing or broken."""
        return self._picture(source, self.sensors[sensor].display, self._memo)

    def pictures(
        self, sources: Iterable[tuple[Location | bytes, str]], total: int | None = None
    ) -> Iterator[Picture | VsxError]:
        """`picture` for each (source, sensor), in order, on several threads. Failures are yielded.

        It reads a bounded way ahead in `sources`, and a repeated source only once. `total` is the
        number of different sources, if it is known, for showing progress.
        """
        memo, counter = self._memo, Counter("Reading images", "images", total)
        finished: dict[tuple[Location | str, str], Picture | VsxError] = {}
        running: dict[tuple[Location | str, str], Future[Picture | VsxError]] = {}
        waiting: deque[tuple[Location | str, str]] = deque()

        def attempt(source: Location | bytes, sensor: str) -> Picture | VsxError:
            try:
                return self._picture(source, self.sensors[sensor].display, memo)
            except VsxError as error:
                # A new error, since the traceback of this one would keep the file's bytes alive.
                return VsxError(str(error))

        def next_result() -> Picture | VsxError:
            job = waiting.popleft()
            if job in running:
                finished[job] = running.pop(job).result()
                counter.advance()
            return finished[job]

        pool = ThreadPoolExecutor(THREADS)
        try:
            for source, sensor in sources:
                job = (digest(source) if isinstance(source, bytes) else source, sensor)
                if job not in finished and job not in running:
                    running[job] = pool.submit(attempt, source, sensor)
                waiting.append(job)
                while len(running) > 2 * THREADS or len(waiting) > 32 * THREADS:
                    yield next_result()
            while waiting:
                yield next_result()
            counter.finish()
        finally:
            pool.shutdown(cancel_futures=True)

    def blank(self) -> Picture:
        """One fixed mid-grey picture, for asking questions without their image."""
        file = io.BytesIO()
        Image.new("RGB", (512, 512), (128, 128, 128)).save(file, "PNG")
        return self._picture(file.getvalue(), Display(), self._memo)

    def facts(self, picture: Picture) -> Facts:
        """The picture's upright size and perceptual hash."""
        entry = picture.key, picture.content
        if entry not in self._facts:
            self._facts[entry] = _measure(rendering(picture))
        return self._facts[entry]

    def save(self) -> None:
        """Keep what was learnt about images for later runs, also by a read that was interrupted."""
        self._memo.save()

    def _picture(self, source: Location | bytes, display: Display, memo: _Memo) -> Picture:
        content = source if isinstance(source, bytes) else read_file(source)
        content_hash = digest(content)
        entry = pixel_memo_key(READER_VERSION, content_hash, display)
        if entry not in memo.known:
            name = "embedded in the file" if isinstance(source, bytes) else str(source)
            memo.add(entry, _measure(render_content(content, display, name)))
        file = self.cache / "images" / content_hash if isinstance(source, bytes) else source
        if isinstance(source, bytes) and not file.exists():
            file.write(content)
        facts = memo.known[entry]
        self._facts[facts.key, content_hash] = facts
        return Picture(file, display, facts.key, content_hash)


def _measure(rendered: Rendering) -> Facts:
    image = rendered.image
    return Facts(rendered.key, *image.size, fingerprint(image), rendered.orientation)
