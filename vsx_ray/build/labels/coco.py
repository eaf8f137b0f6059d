"""COCO: JSON files that list images, categories and boxes."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

from pydantic import AliasChoices, BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from vsx_ray.build.labels.annotation import Annotation, Box
from vsx_ray.build.labels.files import Files
from vsx_ray.errors import Problems, explain, some


def _without_decimal_point(value: Any) -> Any:
    return re.sub(r"\.0+$", "", str(value)) if isinstance(value, float | str) else value


# One id is 7, 7.0 and "7" in different lists of some exports.
Id = Annotated[str, BeforeValidator(_without_decimal_point)]


class CocoRecord(BaseModel):
    model_config = ConfigDict(coerce_numbers_to_str=True)


class CocoImage(CocoRecord):
    id: Id
    file_name: str = Field(validation_alias=AliasChoices("file_name", "filename"))
    width: float = 0
    height: float = 0


class Category(CocoRecord):
    id: Id
    name: str


class Instance(CocoRecord):
    image_id: Id
    category_id: Id
    bbox: tuple[float, float, float, float]
    iscrowd: bool = False
    ignore: bool = False


class Document(CocoRecord):
    images: list[CocoImage]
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
        raise ValueError(some(explain(error), 3)) from None
    except RecursionError:
        raise ValueError("it is nested too deeply to be a COCO file") from None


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
