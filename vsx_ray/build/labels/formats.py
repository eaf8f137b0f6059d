"""The label formats, and telling which one a folder uses."""

from pathlib import Path

from vsx_ray.build.labels import coco, folders, voc, yolo
from vsx_ray.build.labels.annotation import Annotation
from vsx_ray.build.labels.files import Files
from vsx_ray.errors import Problems, VsxError

# In order of preference, for sets that ship several: only the first two can mark a box as uncertain.
FORMATS = {"voc": voc, "coco": coco, "yolo": yolo, "folders": folders}


def detect(files: Files) -> str:
    for name, reader in FORMATS.items():
        if reader.present(files):
            return name
    raise VsxError(
        f"Found no YOLO, Pascal VOC or COCO labels and no class folders in {files.root}. Name the labels "
        "with --labels, or let a model write the questions with --writer."
    )


def read_labels(files: Files, label_format: str) -> list[Annotation]:
    """One annotation for each labelled image, in the order of their paths."""
    problems = Problems("The labels cannot be read:", catches=(ValueError, SyntaxError, OSError))
    by_image: dict[Path, Annotation] = {}
    for annotation in FORMATS[label_format].read(files, problems):
        with problems.at(annotation.image):
            if by_image.setdefault(annotation.image, annotation) != annotation:
                raise ValueError("it is labelled twice, in different ways. Choose the labels with --labels")
    problems.raise_any()
    if not by_image:
        raise VsxError(f"None of the {len(files.images):,} images in {files.root} has {label_format} labels.")
    return [by_image[image] for image in sorted(by_image)]
