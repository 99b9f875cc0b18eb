"""PASCAL VOC's XML files, and the list of classes that CVAT writes with them."""

import codecs
import difflib
import errno
import functools
import math
import re
from pathlib import Path
from xml.etree import ElementTree

import stoker

from .annotations import BoxedObject, ImageAnnotation, enclosing
from .lists import list_rows, read_classes

MAX_XML_BYTES = 4 << 20  # VOC's largest have about 20 KB
IF_NO_OBJECTS = ". If images without XML have no objects, set dataset.accept=[unwritten]"

_YES, _NO = ("1", "1.0", "true", "yes"), ("", "0", "0.0", "false", "no", "unspecified")
_OTHER_ANGLES = ("rotation", "angle", "bndbox/rotation", "bndbox/angle")
_DECLARED_ENCODING = re.compile(rb"\s*<\?xml[^>]*?encoding\s*=\s*[\"']([\w.-]+)")
# Windows writes these larger sets under the smaller ones' names.
_SUPERSETS = {"gb2312": "gb18030", "gbk": "gb18030", "shift_jis": "cp932", "euc_kr": "cp949", "big5": "cp950"}


def read_annotation(file: str) -> ImageAnnotation:
    """One file's objects, or its fault. Parts of objects are not objects."""
    try:
        root = _parsed(stoker.as_path(file))
        height, width = (round(_number(_text(root, "size", side) or "0", f"<{side}>")) for side in ("height", "width"))
        objects = [_object(node, f"object {n}", (height, width)) for n, node in enumerate(_objects(root), 1)]
        return ImageAnnotation((height, width), objects)
    except (ElementTree.ParseError, LookupError, UnicodeError) as error:
        return ImageAnnotation(fault=f"is malformed XML: {error}")
    except ValueError as error:
        return ImageAnnotation(fault=str(error))
    except OSError as error:
        return ImageAnnotation(fault=f"cannot be read: {error.strerror}{IF_NO_OBJECTS * (error.errno == errno.ENOENT)}")


def read_label_map(file: Path) -> list[str]:
    """The names in a `labelmap.txt`. CVAT's rows are `name:colour:parts:actions`, and other tools' only a name."""
    rows = [row for _, row in list_rows(file) if not row.startswith("#")]
    if rows and all(row.count(":") == 3 for row in rows):
        return [row.partition(":")[0].strip() for row in rows]
    return [row.name for row in read_classes(file)]


class _Builder(ElementTree.TreeBuilder):
    def doctype(self, *_: object) -> None:
        raise ValueError("has a DOCTYPE, whose entities could expand without limit. Remove it")


@functools.lru_cache(maxsize=1024)
def _plain(tag: str) -> str:
    """Without its namespace, letter case and separators."""
    return re.sub(r"[-_.]", "", tag.rpartition("}")[2].lower()).replace("isdifficult", "difficult")


@functools.lru_cache(maxsize=1024)
def _is_misspelt_difficult(tag: str) -> bool:
    """Of all tags, only that one would not be missed."""
    return tag != "difficult" and bool(difflib.get_close_matches(tag[:40], ["difficult"], 1, 0.8))


def _parsed(path: Path) -> ElementTree.Element:
    with path.open("rb") as file:
        if len(content := file.read(MAX_XML_BYTES + 1)) > MAX_XML_BYTES:
            raise ValueError(f"is larger than the limit for an annotation, {MAX_XML_BYTES:,} bytes")
    # Expat knows no encoding with several bytes for a character but Unicode's own, so it is given text.
    encoding = (declared := _DECLARED_ENCODING.match(content)) and codecs.lookup(declared[1].decode()).name
    text = content.decode(_SUPERSETS.get(encoding, encoding)).lstrip() if encoding else content
    root = ElementTree.XML(text, ElementTree.XMLParser(target=_Builder()))
    for node in root.iter():
        node.tag = _plain(node.tag)
    if root.tag != "annotation":
        raise ValueError(f"is not a VOC annotation: it starts with <{root.tag[:40]}>, not <annotation>")
    return root


def _text(node: ElementTree.Element, *tags: str) -> str:
    """Of a child or an attribute, at the end of a path of `tags`. Repeats must agree."""
    *above, tag = tags
    texts = set()
    for parent in node.findall(above[0]) if above else [node]:
        texts |= {" ".join((child.text or "").split()) for child in parent.findall(tag)}
        texts |= {value.strip() for name, value in parent.items() if _plain(name) == tag}
    if len(texts := texts - {""}) > 1:
        raise ValueError(f"has two <{tag}> in one <{node.tag}> that differ. Give each box an <object> of its own")
    return texts.pop() if texts else ""


def _objects(root: ElementTree.Element) -> list[ElementTree.Element]:
    objects = root.findall("object") + root.findall("objects/object")
    if slip := next((child.tag for node in objects for child in node if _is_misspelt_difficult(child.tag)), None):
        raise ValueError(f"has a tag <{slip[:40]}>, which would be passed over. Is it <difficult>?")
    boxes = {box for node in objects for own in (node, *node.iter("part")) for box in own.findall("bndbox")}
    if not boxes.issuperset(root.iter("bndbox")):
        raise ValueError("has a <bndbox> that would be passed over. Put each in an <object> below <annotation>")
    return objects


def _number(text: str, what: str) -> float:
    try:
        number = float(text)
    except ValueError:
        number = math.nan
    if not abs(number) <= stoker.MAX_PIXELS:
        raise ValueError(f"{what} is {repr(text[:40]) if text else 'missing'}; expected a number")
    return number


def _object(node: ElementTree.Element, which: str, size: stoker.Size) -> BoxedObject:
    name, flag = _text(node, "name"), _text(node, "difficult").lower()
    if not 0 < len(name) <= 200:
        raise ValueError(f"{which} needs a <name> of 1 to 200 characters")
    if flag not in _YES + _NO:
        raise ValueError(f"<difficult> of {which} is {flag[:40]!r}; expected 0 or 1")
    tags = ("xmin", "ymin", "xmax", "ymax")
    x1, y1, x2, y2 = (_number(_text(node, "bndbox", tag), f"<{tag}> of {which}") for tag in tags)
    if x2 < x1 or y2 < y1:
        raise ValueError(f"{which} ({name}) ends before it starts: x is {x1:g} to {x2:g}, y {y1:g} to {y2:g}")
    if max(x2, y2) <= 1 and (x2 % 1 or y2 % 1):
        raise ValueError(f"{which} ({name}) has its box as shares of the image, from 0 to 1. VOC's are in pixels")
    attributes = {_text(own, "name").lower(): _text(own, "value") for own in node.findall("attributes/attribute")}
    degrees = _number(attributes.get("rotation") or "0", f"the rotation of {which}")  # CVAT's
    if any(re.search("[1-9]", own.text or "") for path in _OTHER_ANGLES for own in node.findall(path)):
        raise ValueError(f"{which} ({name}) is turned by an angle of no known unit. Export upright boxes")
    box = x1 - 1, y1 - 1, x2, y2  # the file counts whole pixels from 1
    return BoxedObject(name, enclosing(box, degrees, size), flag in _YES)
