"""Class folders: the folder that holds an image is its label."""

from collections.abc import Iterator

from vsx_ray.build.labels.annotation import Annotation
from vsx_ray.build.labels.files import Files
from vsx_ray.errors import Problems, VsxError, some

SPLITS = {"train", "training", "val", "valid", "validation", "test", "testing"}
NOT_CLASSES = SPLITS | {"images", "img", "imgs", "jpegimages", "masks", "labels"}


def present(files: Files) -> bool:
    names = {image.parent.name.lower() for image in files.images if image.parent != files.root}
    return len(names - NOT_CLASSES) > 1


def read(files: Files, problems: Problems) -> Iterator[Annotation]:
    inside = [image for image in files.images if image.parent != files.root]
    # Class folders lie side by side, perhaps once per split. Anything else mixes in masks or other sensors.
    homes = sorted({image.parent.parent for image in inside})
    if len({tuple(part for part in home.parts if part.lower() not in SPLITS) for home in homes}) > 1:
        raise VsxError(
            f"Folders of images lie in several places: {some([str(home) for home in homes])}. "
            "Give the one that holds the class folders and no other images."
        )
    for image in inside:
        yield Annotation(image, scene=image.parent.name)
