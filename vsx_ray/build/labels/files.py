"""Finding images and label files below a folder, and pairing them by name."""

import os
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterator
from pathlib import Path, PureWindowsPath

from pydicom.misc import is_dicom

IMAGE_SUFFIXES = {".png", ".jpg", ".jpeg", ".tif", ".tiff", ".bmp", ".webp", ".pgm", ".ppm", ".npy", ".dcm"}
# Listed so that one which cannot be read is reported, not passed over.
IMAGE_SUFFIXES |= {
    ".gif",
    ".jp2",
    ".jfif",
    ".avif",
    ".heic",
    ".exr",
    ".npz",
    ".dicom",
    ".pfm",
    ".pnm",
    ".j2k",
}
LABEL_SUFFIXES = {".txt", ".xml", ".json", ".yaml", ".yml", ".names", ".labels"}


def _walk(place: Path, avoided: frozenset[Path]) -> Iterator[Path]:
    """Visible files, in order of name. Links are followed, except back into a folder above."""
    if not place.is_dir():
        yield place
    elif (real := place.resolve()) not in avoided:
        for child in sorted(place.iterdir()):
            if not child.name.startswith(".") and child.name != "__MACOSX":
                yield from _walk(child, avoided | {real})


def _comparable(name: str) -> str:
    # Windows and macOS ignore letter case, and macOS stores accents as separate characters.
    return unicodedata.normalize("NFC", name).casefold()


def _is_image(file: Path) -> bool:
    suffix = file.suffix.lower()
    return suffix in IMAGE_SUFFIXES or (suffix not in LABEL_SUFFIXES and file.is_file() and is_dicom(file))


def _kinship(image: Path, label: Path) -> tuple[int, int]:
    """How many leading folders, and how many folder names anywhere, two paths share."""
    leading = len(Path(os.path.commonpath([image, label])).parts)
    return leading, len(set(image.parent.parts) & set(label.parent.parts))


class Files:
    """The images below `root`, and the label files there or at `labels`."""

    def __init__(self, root: Path, labels: Path | None = None, skip: Collection[Path] = ()) -> None:
        self.root = root
        below = list(_walk(root, frozenset(skip) - {root}))
        self.images = [file for file in below if _is_image(file)]
        self.labels_without_image: list[str] = []
        self._labels = list(_walk(labels, frozenset())) if labels else below
        self._by_stem: dict[str, list[Path]] = defaultdict(list)
        for image in self.images:
            self._by_stem[_comparable(image.stem)].append(image)

    def labels(self, *suffixes: str) -> list[Path]:
        return [file for file in self._labels if file.suffix.lower() in suffixes]

    def has_image(self, stem: str) -> bool:
        return _comparable(stem) in self._by_stem

    def image_for(self, label: Path, written: str) -> Path | None:
        """The image that `label` calls `written`. Of several with that name, the one nearest to `label`."""
        name = PureWindowsPath(written)
        wanted = [_comparable(part) for part in reversed(name.parts)]

        def fit(image: Path) -> tuple[int, ...]:
            endings = zip(wanted, map(_comparable, reversed(image.parts)), strict=False)
            return sum(written == real for written, real in endings), *_kinship(image, label)

        ranked = sorted(self._by_stem.get(_comparable(name.stem), []), key=fit, reverse=True)
        if not ranked:
            self.labels_without_image.append(f"{name.stem} in {label}")
            return None
        if len(ranked) > 1 and fit(ranked[0]) == fit(ranked[1]):
            raise ValueError(
                f"it could describe {ranked[0]} or {ranked[1]}. "
                "Give the folder of the right images, and the labels with --labels"
            )
        return ranked[0]
