"""COCO: JSON files that list images, categories and boxes."""

import json
from collections.abc import Iterator
from pathlib import Path

from pydantic import AliasChoices, BaseModel, ConfigDict, Field, ValidationError

from vsx_ray.build.labels.annotation import Annotation, Box
from vsx_ray.build.labels.files import Files
from vsx_ray.errors import Problems


class Entry(BaseModel):
    # Ids are numbers in one list and strings in another in some exports.
    model_config = ConfigDict(coerce_numbers_to_str=True)


class Image(Entry):
    id: str
    file_name: str = Field(validation_alias=AliasChoices("file_name", "filename"))
    width: float = 0
    height: float = 0


class Category(Entry):
    id: str
    name: str


class Instance(Entry):
    image_id: str
    category_id: str
    bbox: tuple[float, float, float, float]
    iscrowd: bool = False
    ignore: bool = False


class Document(Entry):
    images: list[Image]
    categories: list[Category]
    annotations: list[Instance] = Field(validation_alias=AliasChoices("annotations", "annotation"))


def _is_coco(content: bytes) -> bool:
    return b'"categories"' in content and b'"images"' in content


def present(files: Files) -> bool:
    return any(_is_coco(label.read_bytes()) for label in files.labels(".json"))


def read(files: Files, problems: Problems) -> Iterator[Annotation]:
    for label in files.labels(".json"):
        with problems.at(label):
            if _is_coco(content := label.read_bytes()):
                yield from _annotations(_parse(content), label, files, problems)


def _parse(content: bytes) -> Document:
    try:
        return Document.model_validate(json.loads(content))
    except ValidationError as error:
        first, others = error.errors()[0], error.error_count() - 1
        more = f" (and {others:,} more)" if others else ""
        raise ValueError(f"{'.'.join(map(str, first['loc']))}: {first['msg']}{more}") from error


def _annotations(document: Document, label: Path, files: Files, problems: Problems) -> Iterator[Annotation]:
    names = {category.id: category.name for category in document.categories}
    if any(names[category.id] != category.name for category in document.categories):
        raise ValueError("two categories have the same id")
    boxes: dict[str, list[Box]] = {image.id: [] for image in document.images}
    if len(boxes) < len(document.images):
        raise ValueError("two images have the same id")
    for number, instance in enumerate(document.annotations):
        with problems.at(f"{label}, annotations.{number}"):
            if instance.category_id not in names:
                raise ValueError(f"no category has the id {instance.category_id}")
            if instance.image_id not in boxes:
                files.labels_without_image.append(f"image id {instance.image_id} in {label}")
                continue
            boxes[instance.image_id].append(_box(instance, names[instance.category_id]))
    searched = frozenset(names.values())
    for entry in document.images:
        with problems.at(f"{label}, {entry.file_name}"):
            if image := files.image_for(label, entry.file_name):
                extent = (entry.width, entry.height) if entry.width > 0 and entry.height > 0 else None
                yield Annotation(image, tuple(boxes[entry.id]), extent, searched)


def _box(instance: Instance, name: str) -> Box:
    left, top, width, height = instance.bbox
    edges = (left, top, left + width, top + height)
    return Box(name, *edges, "crowd" if instance.iscrowd else "doubtful" if instance.ignore else "object")
