"""Pascal VOC: an XML file per image."""

from collections.abc import Iterator
from pathlib import Path, PureWindowsPath

from lxml import etree

from vsx_ray.build.labels.annotation import Annotation, Box
from vsx_ray.build.labels.files import Files
from vsx_ray.errors import Problems


def present(files: Files) -> bool:
    return any(b"<annotation" in label.read_bytes() for label in files.labels(".xml"))


def read(files: Files, problems: Problems) -> Iterator[Annotation]:
    for label in files.labels(".xml"):
        with problems.at(label):
            root = _parse(label)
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


def _parse(label: Path) -> etree._Element:
    # Python's own parser refuses the multi-byte encodings that labelling tools write in China and Japan.
    try:
        return etree.fromstring(label.read_bytes(), etree.XMLParser(remove_comments=True))
    except etree.XMLSyntaxError as error:
        advice = ". Save it as UTF-8, and declare no other encoding" if "encoding" in error.msg else ""
        raise ValueError(f"{' '.join(error.msg.split())}{advice}") from None


def _text(element: etree._Element, path: str) -> str:
    if not (text := element.findtext(path, "").strip()):
        raise ValueError(f"an <object> has no <{path}>")
    return text


def _box(element: etree._Element) -> Box:
    left, top, right, bottom = (
        float(_text(element, f"bndbox/{edge}")) for edge in ("xmin", "ymin", "xmax", "ymax")
    )
    difficult = element.findtext("difficult", "").strip().lower() in ("1", "true")
    return Box(_text(element, "name"), left, top, right, bottom, "doubtful" if difficult else "object")
