"""Pascal VOC: an XML file per image."""

from collections.abc import Iterator
from pathlib import PureWindowsPath
from xml.etree import ElementTree

from vsx_ray.build.labels.annotation import Annotation, Box
from vsx_ray.build.labels.files import Files
from vsx_ray.errors import Problems


def present(files: Files) -> bool:
    return any(b"<annotation" in label.read_bytes() for label in files.labels(".xml"))


def read(files: Files, problems: Problems) -> Iterator[Annotation]:
    for label in files.labels(".xml"):
        with problems.at(label):
            root = ElementTree.parse(label).getroot()
            if root.tag != "annotation":
                continue
            written = (root.findtext("filename") or label.name).strip()
            # Files get renamed in pairs while the name inside stays, so the XML file's own name comes first.
            if files.has_image(label.stem):
                written = label.stem + (PureWindowsPath(written).suffix or label.suffix)
            width, height = (float(root.findtext(f"size/{side}") or 0) for side in ("width", "height"))
            boxes = tuple(map(_box, root.findall("object")))
            if image := files.image_for(label, written):
                yield Annotation(image, boxes, (width, height) if width > 0 and height > 0 else None)


def _text(element: ElementTree.Element, path: str) -> str:
    if not (text := element.findtext(path, "").strip()):
        raise ValueError(f"an <object> has no <{path}>")
    return text


def _box(element: ElementTree.Element) -> Box:
    left, top, right, bottom = (
        float(_text(element, f"bndbox/{edge}")) for edge in ("xmin", "ymin", "xmax", "ymax")
    )
    difficult = element.findtext("difficult", "").strip().lower() in ("1", "true")
    return Box(_text(element, "name"), left, top, right, bottom, "doubtful" if difficult else "object")
