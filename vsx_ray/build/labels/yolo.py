"""YOLO: a text file per image, with a class number and a box, polygon or pose on each line."""

import math
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Literal, NamedTuple

from vsx_ray.build.labels.annotation import FRACTIONS, Annotation, Box
from vsx_ray.build.labels.files import Files
from vsx_ray.config.yaml_input import read_yaml
from vsx_ray.errors import Problems, VsxError

# A detector's box that it is less sure of than this may hold nothing.
SURE_FROM = 0.5


class Classes(NamedTuple):
    names: dict[int, str]
    # How many numbers a pose has after its box.
    keypoint_values: int = 0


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
                yield Annotation(image, tuple(boxes), FRACTIONS)


def _box(line: str, classes: Classes) -> Box:
    try:
        number, *values = map(float, line.split())
    except ValueError:
        raise ValueError(f"expected numbers with spaces between them, found {line[:60]!r}") from None
    if not number.is_integer() or number < 0 or (classes.names and number not in classes.names):
        raise ValueError(f"class {number:g} is not in the list of class names")
    name = classes.names.get(int(number), str(int(number)))
    confidence = values.pop() if _ends_in_confidence(values, classes) else 1
    kind: Literal["object", "doubtful"] = "object" if confidence >= SURE_FROM else "doubtful"
    if len(values) == 4 or (classes.keypoint_values and len(values) > 4):
        x, y, width, height = values[:4]
        box = Box(name, x - width / 2, y - height / 2, x + width / 2, y + height / 2, kind)
    elif len(values) >= 6 and len(values) % 2 == 0:
        box = Box(name, min(values[::2]), min(values[1::2]), max(values[::2]), max(values[1::2]), kind)
    else:
        raise ValueError(
            f"expected a class and then 4 numbers or a polygon, and perhaps a confidence from 0 to 1; "
            f"found {len(values)} numbers"
        )
    if not box.fits(*FRACTIONS):
        raise ValueError("the box lies outside the image; YOLO coordinates run from 0 to 1")
    return box


def _ends_in_confidence(values: list[float], classes: Classes) -> bool:
    """A detector's saved labels have one number more."""
    if classes.keypoint_values:
        is_longer = len(values) in (5, 5 + classes.keypoint_values)
    else:
        # An undeclared pose, with a flag after each point, must not pass for a polygon.
        is_pose = len(values) % 3 == 1 and set(values[6::3]) <= {0, 1, 2}
        is_longer = len(values) % 2 == 1 and len(values) > 4 and not is_pose
    return is_longer and 0 <= values[-1] <= 1


def _declared_in(folder: Path) -> Classes | None:
    found = {file: read(file) for pattern, read in NAME_FILES.items() for file in folder.glob(pattern)}
    lists = {file: classes for file, classes in sorted(found.items()) if classes}
    if len({tuple(classes.names.items()) for classes in lists.values()}) > 1:
        raise VsxError(f"{' and '.join(map(str, lists))} name the classes differently. Keep one of them.")
    return max(lists.values(), key=lambda classes: classes.keypoint_values, default=None)


def _from_yaml(file: Path) -> Classes | None:
    try:
        content = read_yaml(file, as_text=True)
        if not isinstance(content, dict) or not isinstance(names := content.get("names"), list | dict):
            return None
        numbered = names.items() if isinstance(names, dict) else enumerate(names)
        keypoint_values = math.prod(map(int, content.get("kpt_shape") or [0]))
        return Classes({int(number): str(name) for number, name in numbered}, keypoint_values)
    except (TypeError, ValueError) as error:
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
