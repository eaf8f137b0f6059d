"""The one reader of YAML that users bring. It is bounded, and its messages repeat no value."""

import os
import re
from typing import Any

from ruamel.yaml import YAML, YAMLError
from ruamel.yaml.composer import MaxDepthExceededError
from ruamel.yaml.constructor import SafeConstructor
from ruamel.yaml.error import MarkedYAMLError
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode

from vsx_ray.errors import VsxError
from vsx_ray.storage import Location

MAX_BYTES = 1_000_000
MAX_VALUES = 100_000
MAX_DEPTH = 30
_JSON_TAGS = {f"tag:yaml.org,2002:{name}" for name in ("null", "bool", "int", "float", "str", "seq", "map")}
_TOO_DEEP = f"is nested more than {MAX_DEPTH} levels deep"


class _JsonConstructor(SafeConstructor):
    """Makes only what JSON can hold. No setting is a date, so `revision: 2024-08-26` stays text."""

    yaml_constructors = {
        **{tag: make for tag, make in SafeConstructor.yaml_constructors.items() if tag in _JSON_TAGS},
        "tag:yaml.org,2002:timestamp": SafeConstructor.construct_yaml_str,
        None: SafeConstructor.construct_undefined,
    }


def read_yaml(path: str | os.PathLike[str], as_text: bool = False) -> Any:
    """A file's content. With `as_text`, numbers and booleans stay as they were written."""
    file = Location.of(path)
    try:
        # Python's own open also reads a pipe, as in `vsx sweep <(...)`.
        with open(file.uri, "rb") if file.is_local else file.open() as stream:  # noqa: PTH123
            content = stream.read(MAX_BYTES + 1)
    except OSError as error:
        raise VsxError(f"Cannot read {path}: {error.strerror or error}.") from None
    return parse_yaml(content, str(path), as_text)


def parse_yaml(text: bytes | str, source: str, as_text: bool = False) -> Any:
    """`source` names the text in messages."""
    if len(text) > MAX_BYTES:
        raise VsxError(f"{source} is larger than {MAX_BYTES:,} bytes, the limit for YAML.")
    # YAML 1.2 reads 2e-5 as a number and `no` as text, and refuses a key that is given twice.
    yaml = YAML(typ="base" if as_text else "safe", pure=True)
    yaml.max_depth = MAX_DEPTH
    yaml.composer.warn_double_anchors = False  # it is valid YAML, and the warning quotes the file
    if not as_text:
        yaml.Constructor = _JsonConstructor
    try:
        if (root := yaml.compose(text)) is None:
            return None
        _check_expanded(root, source)
        return yaml.constructor.construct_document(root)
    except MaxDepthExceededError:
        raise VsxError(f"{source} {_TOO_DEEP}.") from None
    except MarkedYAMLError as error:
        raise VsxError(f"{source} is not valid YAML: {_cause(error)}.") from None
    except YAMLError:
        raise VsxError(f"{source} is not valid YAML: it is not UTF-8 text, or has a control code.") from None
    except ValueError, TypeError, LookupError, AssertionError:
        # ruamel lets these through: for `!!int x`, a block used as a key, or `%YAML 1.9`.
        raise VsxError(f"{source} is not valid YAML: a key, tag or number in it cannot be read.") from None


def _check_expanded(root: Node, source: str) -> None:
    """Walks the document with its aliases written out, and gives up at the first limit that it passes."""
    values = characters = 0
    pending = [(root, 1)]
    while pending:
        node, depth = pending.pop()
        if depth > MAX_DEPTH:
            raise VsxError(f"{source} {_TOO_DEEP}, or has an alias that contains itself.")
        if isinstance(node, ScalarNode):
            characters += len(node.value)
        else:
            pairs = isinstance(node, MappingNode)
            children = [child for pair in node.value for child in pair] if pairs else node.value
            pending += [(child, depth + 1) for child in children]
            values += len(children)
        if values > MAX_VALUES or characters > MAX_BYTES:
            raise VsxError(
                f"{source} is too large with its aliases written out: "
                f"the limits are {MAX_VALUES:,} values and {MAX_BYTES:,} characters."
            )


def _cause(error: MarkedYAMLError) -> str:
    """The problem and its line, without the values and lines of the file that ruamel quotes."""
    problem = re.sub(
        r"(?s)( with value .*|(?<=alias) '.*|(?<=the tag) '.*|(?<=handle) '.*)", "", error.problem or ""
    )
    mark = error.problem_mark or error.context_mark
    pasted = (
        ". The text has no-break spaces, which YAML does not take for spaces"
        if "\xa0" in (mark.buffer or "")
        else ""
    )
    return f"line {mark.line + 1}: {problem or error.context}{pasted}"
