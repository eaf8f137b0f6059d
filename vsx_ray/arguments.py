"""Refusing a wrong argument to the Python API by name, before it fails somewhere deep inside."""

import inspect
import numbers
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import wraps
from pathlib import Path
from types import NoneType, UnionType
from typing import Any, Literal, get_args, get_origin

from vsx_ray.errors import VsxError, shown

_WORDS = {str: "text", int: "a whole number", float: "a number", bool: "True or False", NoneType: "None"}
_WRONG = object()


def checked[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """Holds each argument to its annotation. A file that cannot be read or written raises VsxError too."""
    signature = inspect.signature(function)

    @wraps(function)
    def call(*arguments: P.args, **keywords: P.kwargs) -> R:
        try:
            bound = signature.bind(*arguments, **keywords)
        except TypeError as error:
            raise VsxError(f"{function.__name__}: {error}.") from None
        for name, value in bound.arguments.items():
            kind = signature.parameters[name].annotation
            bound.arguments[name] = _as(kind, value)
            if bound.arguments[name] is _WRONG:
                example = ', such as ["train.n=50"]' if name == "overrides" else ""
                raise VsxError(
                    f"{function.__name__}: {name} should be {_described(kind)}{example}, not {_given(value)}."
                )
        try:
            return function(*bound.args, **bound.kwargs)
        except OSError as error:
            raise VsxError(str(error)) from error

    return call


def _as(kind: Any, value: Any) -> Any:
    """`value` as that kind, or _WRONG. What the annotation does not settle is left to the function."""
    origin, members = get_origin(kind), get_args(kind)
    if origin is UnionType:
        return next((found for one in members if (found := _as(one, value)) is not _WRONG), _WRONG)
    if origin is Literal:
        return value if isinstance(value, str) and value in members else _WRONG
    if origin is Sequence:
        # A set's order changes from run to run, and the order of options can change an answer.
        if isinstance(value, str | bytes | Mapping | set | frozenset) or not isinstance(value, Iterable):
            return _WRONG
        items = [_as(members[0], item) for item in value]
        return _WRONG if any(item is _WRONG for item in items) else items
    if origin is Mapping:
        fits = isinstance(value, Mapping) and all(
            _as(one, part) is not _WRONG
            for pair in value.items()
            for one, part in zip(members, pair, strict=True)
        )
        return value if fits else _WRONG
    if kind in (int, float):
        if isinstance(value, bool) or not isinstance(
            value, numbers.Integral if kind is int else numbers.Real
        ):
            return _WRONG
        return int(value) if isinstance(value, numbers.Integral) else float(value)  # NumPy's too
    if kind is Path or origin is os.PathLike:
        return Path(value) if isinstance(value, os.PathLike) and "\0" not in str(value) else _WRONG
    if kind is str:
        return value if isinstance(value, str) and "\0" not in value else _WRONG
    if isinstance(origin or kind, type) and kind not in (Any, inspect.Parameter.empty):
        return value if isinstance(value, origin or kind) else _WRONG
    return value


def _described(kind: Any) -> str:
    origin, members = get_origin(kind), get_args(kind)
    if origin is UnionType:
        is_path = any(one is Path or get_origin(one) is os.PathLike for one in members)
        return " or ".join(_described(one) for one in members if not (is_path and one is str))
    if origin is Literal:
        return ", ".join(map(repr, members))
    if origin in (Sequence, Mapping):
        return f"a {'list' if origin is Sequence else 'dict'} in which each item is {_described(members[-1])}"
    if kind is Path or origin is os.PathLike:
        return "a path"
    return _WORDS.get(kind) or f"of the type {(origin or kind).__name__}"


def _given(value: Any) -> str:
    is_plain = isinstance(value, str | int | float | list | tuple | NoneType)
    return shown(value) if is_plain else f"a value of the type {type(value).__name__}"
