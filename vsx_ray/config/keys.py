"""Dotted keys such as `train.dna.alpha`: setting them and reading them."""

from collections.abc import Collection, Mapping
from typing import Any

from vsx_ray.config.yaml_input import MAX_DEPTH
from vsx_ray.errors import VsxError


def within(key: str, block: str) -> bool:
    return key == block or key.startswith(f"{block}.")


def overlap(one: str, other: str) -> bool:
    return within(one, other) or within(other, one)


def assigned(tree: Any, key: str, value: Any) -> dict[str, Any]:
    """A copy of `tree` in which `key` is `value`."""
    if key.count(".") >= MAX_DEPTH:
        raise VsxError(f"The key {key[:40]}... has more than {MAX_DEPTH} parts.")
    head, _, rest = key.partition(".")
    branch = dict(tree) if isinstance(tree, Mapping) else {}
    below = branch.get(head)
    if isinstance(below, str):  # the short form of an endpoint, or of a benchmark
        below = {"url" if head == "endpoint" else "data": below}
    branch[head] = assigned(below, rest, value) if rest else value
    return branch


def flattened(tree: Mapping[str, Any], prefix: str = "", leaves: Collection[str] = ()) -> dict[str, Any]:
    """Values by dotted key. A mapping with one of the keys in `leaves` is a value, and not a block."""
    flat: dict[str, Any] = {}
    for key, value in tree.items():
        if isinstance(value, Mapping) and value.keys().isdisjoint(leaves):
            flat |= flattened(value, f"{prefix}{key}.", leaves)
        else:
            flat[f"{prefix}{key}"] = value
    return flat


def value_at(tree: Any, key: str) -> Any:
    for part in key.split("."):
        tree = tree.get(part) if isinstance(tree, Mapping) else None
    return tree
