"""Dotted keys such as `train.dna.alpha`: setting them, reading them, and naming the wrong ones."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal, get_args, get_origin

from pydantic import BaseModel, ValidationError

from vsx_ray.errors import nearest


def assigned(tree: Any, key: str, value: Any) -> dict[str, Any]:
    """A copy of `tree` in which `key` is `value`."""
    head, _, rest = key.partition(".")
    if isinstance(tree, str):
        tree = {"data": tree}  # the one block with a short form is a benchmark, given by its path
    branch = dict(tree) if isinstance(tree, Mapping) else {}
    branch[head] = assigned(branch.get(head), rest, value) if rest else value
    return branch


def flattened(tree: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in tree.items():
        if isinstance(value, Mapping):
            flat |= flattened(value, f"{prefix}{key}.")
        else:
            flat[f"{prefix}{key}"] = value
    return flat


def value_at(tree: Any, key: str) -> Any:
    for part in key.split("."):
        tree = tree.get(part) if isinstance(tree, Mapping) else None
    return tree


def _fields(annotation: Any, near: Sequence[str], path: tuple[str, ...] = ()) -> Iterator[tuple[str, Any]]:
    """Every valid key with its type. Where users choose the names, those in `near` are taken."""
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        for name, field in annotation.model_fields.items():
            yield ".".join((*path, name)), field.annotation
            yield from _fields(field.annotation, near, (*path, name))
    elif get_origin(annotation) is dict:
        if tuple(near[: len(path)]) == path and len(near) > len(path):
            yield from _fields(get_args(annotation)[1], near, (*path, near[len(path)]))
    else:
        for argument in get_args(annotation):
            yield from _fields(argument, near, path)


def _choices(annotation: Any) -> list[str]:
    if get_origin(annotation) is Literal:
        return [str(choice) for choice in get_args(annotation)]
    return [choice for argument in get_args(annotation) for choice in _choices(argument)]


def explain(error: ValidationError, schema: type[BaseModel], also_valid: Sequence[str]) -> list[str]:
    """One line for each wrong key or value, with the nearest valid one."""
    lines = []
    for problem in error.errors():
        path = [part for part in problem["loc"] if isinstance(part, str)]
        key, value = ".".join(path), problem["input"]
        valid = dict(_fields(schema, path)) | dict.fromkeys(also_valid)
        if problem["type"] == "extra_forbidden":
            misplaced = [name for name in valid if name.rpartition(".")[2] == path[-1]]
            lines.append(f"unknown key {key}. Did you mean {nearest(key, misplaced or valid)}?")
        elif problem["type"] == "missing":
            lines.append(f"{key} is required.")
        elif problem["type"] == "literal_error" and (choices := _choices(valid.get(key))):
            guess = nearest(str(value), choices)
            lines.append(f"{key} cannot be {value!r}. Did you mean {guess}? Valid: {', '.join(choices)}.")
        elif problem["type"] == "value_error":
            lines.append(f"{key}: {problem['msg'].removeprefix('Value error, ')}.")
        elif "endpoint" in path:  # the value may be a pasted secret
            lines.append(f"{key}: {problem['msg']}.")
        elif problem["type"] == "model_type":
            lines.append(f"{key} cannot be {value!r}: it is a block of keys.")
        else:
            hint = " To sweep several values, list them under grid." if isinstance(value, list) else ""
            lines.append(f"{key} cannot be {value!r}: {problem['msg']}.{hint}")
    return lines
