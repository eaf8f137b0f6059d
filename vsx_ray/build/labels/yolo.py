"""YOLO: a text file per image, with a class number and a box, polygon or pose on each line."""

from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import NamedTuple

from ruamel.yaml import YAML, YAMLError

from vsx_ray.build.labels.annotation import Annotation, Box
from vsx_ray.build.labels.files import Files
from vsx_ray.errors import Problems, VsxError


class Classes(NamedTuple):
    names: dict[int, str]
    has_keypoints: bool = False


def present(files: Files) -> bool:
    return any(files.has_image(label.stem) for label in files.labels(".txt"))


def read(files: Files, problems: Problems) -> Iterator[Annotation]:
    @cache
    def classes(folder: Path) -> Classes:
        """From the nearest list at or above `folder`. A data set's own is at most two levels up."""
        above = [folder, *folder.parents]
        inside = [each for each in above if each.is_relative_to(files.root)]
        return next(filter(None, map(_declared_in, above[: max(len(inside), 3)])), Classes({}))

    label_folders = {label.parent for label in files.labels(".txt") if files.has_image(label.stem)}
    for label in files.labels(".txt"):
        if not files.has_image(label.stem):
            if label.parent in label_folders and label.name not in NAME_FILES:
                files.labels_without_image.append(str(label))
            continue
        with problems.at(label):
            boxes = []
            for number, line in enumerate(label.read_text("utf-8-sig").splitlines(), 1):
                with problems.at(f"{label}, line {number}"):
                    boxes += [_box(line, classes(label.parent))] if line.strip() else []
            if image := files.image_for(label, label.name):
                yield Annotation(image, tuple(boxes), extent=(1, 1))


def _box(line: str, classes: Classes) -> Box:
    try:
        number, *values = map(float, line.split())
    except ValueError:
        raise ValueError(f"expected numbers with spaces between them, found {line[:60]!r}") from None
    if not number.is_integer() or number < 0 or (classes.names and number not in classes.names):
        raise ValueError(f"class {number:g} is not in the list of class names")
    name = classes.names.get(int(number), str(int(number)))
    if len(values) == 4 or (classes.has_keypoints and len(values) > 4):
        x, y, width, height = values[:4]
        box = Box(name, x - width / 2, y - height / 2, x + width / 2, y + height / 2)
    elif len(values) >= 6 and len(values) % 2 == 0:
        box = Box(name, min(values[::2]), min(values[1::2]), max(values[::2]), max(values[1::2]))
    else:
        raise ValueError(f"expected a class and then 4 numbers or a polygon, found {len(values)} numbers")
    if not box.fits(1, 1):
        raise ValueError("the box lies outside the image; YOLO coordinates run from 0 to 1")
    return box


def _declared_in(folder: Path) -> Classes | None:
    found = {file: read(file) for pattern, read in NAME_FILES.items() for file in folder.glob(pattern)}
    lists = {file: classes for file, classes in sorted(found.items()) if classes}
    if len({tuple(classes.names.items()) for classes in lists.values()}) > 1:
        raise VsxError(f"{' and '.join(map(str, lists))} name the classes differently. Keep one of them.")
    return max(lists.values(), key=lambda classes: classes.has_keypoints, default=None)


def _from_yaml(file: Path) -> Classes | None:
    try:
        content = YAML(typ="base", pure=True).load(file)
        if not isinstance(content, dict) or not isinstance(names := content.get("names"), list | dict):
            return None
        numbered = names.items() if isinstance(names, dict) else enumerate(names)
        return Classes({int(number): str(name) for number, name in numbered}, "kpt_shape" in content)
    except (YAMLError, ValueError) as error:
        raise VsxError(f"Cannot read class names from {file}: {error}") from error


def _from_list(file: Path) -> Classes | None:
    try:
        names = [line.strip() for line in file.read_text("utf-8-sig").rstrip().splitlines()]
    except ValueError as error:
        raise VsxError(f"Cannot read class names from {file}: {error}") from error
    if "" in names:
        raise VsxError(f"{file}, line {names.index('') + 1} is empty, so the classes' numbers are unclear.")
    return Classes(dict(enumerate(names)))


NAME_FILES = {
    "[!.]*.yaml": _from_yaml,
    "[!.]*.yml": _from_yaml,
    "classes.txt": _from_list,
    "[!.]*.names": _from_list,
    "[!.]*.labels": _from_list,
}
