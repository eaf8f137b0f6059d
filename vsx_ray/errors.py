"""The error that users see as a message, without a traceback, and the parts that messages are made of."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from difflib import SequenceMatcher
from itertools import groupby
from typing import TYPE_CHECKING, Any, Literal, get_args, get_origin

if TYPE_CHECKING:
    from pydantic import ValidationError
    from pydantic_core import ErrorDetails


class VsxError(Exception):
    """Something the user can fix. The message names the cause and, where there is one, the remedy."""


class MissingInput(VsxError):
    """A model or data source is not on this machine, which `--dry-run` allows."""


class Problems:
    """What is wrong with an input, gathered so that one message lists all of it."""

    def __init__(self, heading: str, catches: tuple[type[Exception], ...] = (), limit: int = 20) -> None:
        self._heading, self._limit = heading, limit
        self._catches: tuple[type[Exception], ...] = (VsxError, *catches)
        self._found: list[tuple[str, int | None, str]] = []

    def add(self, place: object, cause: object, row: int | None = None) -> None:
        """With a `row`, `place` is its file, and rows that share a cause are listed as ranges."""
        self._found.append((str(place), row, str(cause)))

    @contextmanager
    def at(self, place: object, row: int | None = None) -> Iterator[None]:
        """Notes a VsxError, or one of `catches`, and goes on after the block."""
        try:
            yield
        except self._catches as error:
            self.add(place, error, row)

    def __len__(self) -> int:
        return len(self._found)

    def count_places(self) -> int:
        """How many rows or other places have a problem."""
        return len({(place, row) for place, row, _ in self._found})

    def lines(self) -> list[str]:
        """One line for each cause, with the places that share it."""
        rows: dict[tuple[str, str], list[int]] = defaultdict(list)
        places: dict[str, dict[str, None]] = defaultdict(dict)
        for place, row, cause in self._found:
            if row is None:
                places[cause][place] = None
            else:
                rows[place, cause].append(row)
        in_order = sorted(rows.items(), key=lambda item: (item[0][0], min(item[1])))
        return [
            *(f"{file}, {_row_ranges(numbers)}: {cause}" for (file, cause), numbers in in_order),
            *(f"{some(list(where), 5)}: {cause}" for cause, where in places.items()),
        ]

    def raise_any(self) -> None:
        if lines := self.lines():
            rest = len(lines) - self._limit
            more = [f"and {rest:,} more problem{'s' * (rest > 1)}"] if rest > 0 else []
            raise VsxError("\n  ".join([self._heading, *lines[: self._limit], *more]))


def _row_ranges(numbers: list[int]) -> str:
    numbers = sorted(set(numbers))
    runs = [[n for _, n in run] for _, run in groupby(enumerate(numbers), lambda pair: pair[1] - pair[0])]
    ranges = some([f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs], 100)
    return f"rows {ranges}" if len(numbers) > 1 else f"row {ranges}"


def some(names: Sequence[str], limit: int = 10) -> str:
    """The first few names, and how many more there are."""
    rest = f" and {len(names) - limit} more" if len(names) > limit else ""
    return ", ".join(names[:limit]) + rest


def did_you_mean(word: str, valid: Iterable[str] | Mapping[str, str], quote: bool = False) -> str:
    """The sentence " Did you mean x?" if `word` is a slip of the hand for x, and otherwise nothing.

    A mapping leads from each spelling to the name that is suggested for it.
    """
    meanings = valid if isinstance(valid, Mapping) else {name: name for name in valid}
    slips = {name: slip for name in meanings if (slip := _slip(word, name)) is not None}
    least = min(slips.values(), default=0)
    return _question([meanings[name] for name, slip in slips.items() if slip == least], quote)


def _question(names: Iterable[str], quote: bool = False) -> str:
    names = [repr(name) if quote else name for name in dict.fromkeys(names)]
    return f" Did you mean {' or '.join(names)}?" if 0 < len(names) <= 4 else ""


def _slip(word: str, name: str) -> int | None:
    """How many letters must be dropped or added, or None if that makes it another word."""
    word, name = (re.sub(r"[\s_-]", "", text.casefold()) for text in (word, name))
    letters = len(word) + len(name)
    # Several letters too many are a further word, as in val_data, and that changes the meaning.
    if -3 <= len(word) - len(name) <= 1:
        shared = sum(block.size for block in SequenceMatcher(None, word, name).get_matching_blocks())
        # Three admits alfa for alpha, but not min_steps for max_steps.
        if (slip := letters - 2 * shared) <= min(3, letters / 3):
            return slip
    return 4 if len(word) >= 4 and name.startswith(word) else None


def shown(value: object) -> str:
    """A refused value as a message may show it: a block, an address or a long token can hold a secret."""
    if isinstance(value, Mapping):
        return "a block of keys"
    if isinstance(value, list | tuple):
        flat = len(value) <= 8 and not any(isinstance(item, Mapping | list | tuple) for item in value)
        return f"[{', '.join(map(shown, value))}]" if flat else "this list"
    text = repr(value)
    if len(text) > 60 or (isinstance(value, str) and re.search(r"[@=]|[^\W_]{20}|\bsk-", value)):
        return "this text" if isinstance(value, str) else "this value"
    return text


# What pydantic adds to an error's location to say which member of a union it tried.
_UNION_MEMBER = re.compile(r"constrained-\w+|[\w-]+\[.*\]|str|int|float|bool")
_SECRET_BLOCKS = {"endpoint", "mlflow"}


def explain(
    error: ValidationError, schema: Any = None, under: str = "", spellings: Mapping[str, str] | None = None
) -> list[str]:
    """One sentence for each wrong key or value. No secret is repeated, so raise the result `from None`.

    `schema` is the type that was validated and `under` its own key. `spellings` leads from further
    dotted keys to those that are suggested for them.
    """
    by_path: dict[tuple[str, ...], list[ErrorDetails]] = defaultdict(list)
    for problem in error.errors(include_url=False):
        unknown = problem["loc"][-1:] if problem["type"] == "extra_forbidden" else ()
        parts = [str(part) for part in problem["loc"] if part in unknown or not _is_union_member(part)]
        by_path[(*filter(None, [under]), *parts)].append(problem)
    lines = []
    for path, problems in by_path.items():
        keys = dict(_keys(schema, path, path[: bool(under)]))
        if problems[0]["type"] == "extra_forbidden":
            lines.append(_unknown_key(path, list(keys), spellings or {}))
        else:
            lines.append(_wrong_value(path, problems, _choices(keys.get(".".join(path)))))
    return lines


def _is_union_member(part: str | int) -> bool:
    return isinstance(part, str) and _UNION_MEMBER.fullmatch(part) is not None


def _unknown_key(path: tuple[str, ...], keys: list[str], spellings: Mapping[str, str]) -> str:
    block, name = "".join(f"{part}." for part in path[:-1]), path[-1]
    beside = {
        key.removeprefix(block): meant
        for key, meant in ({key: key for key in keys} | dict(spellings)).items()
        if key.rpartition(".")[0] == block.removesuffix(".")
    }
    # Never from another block: whoever writes eval.data must not be sent to train.data.
    top = f"{path[0]}." if block else ""
    misplaced = [key for key in keys if key.startswith(top) and key.rpartition(".")[2] == name]
    advice = (name not in beside and _question(misplaced)) or did_you_mean(name, beside)
    own = [key for key, meant in beside.items() if meant == block + key]
    return f"unknown key {block}{name}." + (
        advice or (f" The keys here are {', '.join(own)}." if own else "")
    )


def _wrong_value(path: tuple[str, ...], problems: list[ErrorDetails], choices: list[str]) -> str:
    key, kind, value = ".".join(path) or "the whole", problems[0]["type"], problems[0]["input"]
    # Of a union's members, one that has the value's type says the most.
    telling = [problem for problem in problems if not problem["type"].endswith("_type")] or problems
    cause = "; or ".join(dict.fromkeys(problem["msg"].removeprefix("Value error, ") for problem in telling))
    if kind == "missing":
        return f"{key} is required."
    if kind == "value_error" or _SECRET_BLOCKS.intersection(path):
        return f"{key}: {cause}."
    if kind == "literal_error" and choices:
        return (
            f"{key} cannot be {shown(value)}.{did_you_mean(str(value), choices)} Valid: {', '.join(choices)}."
        )
    if kind == "model_type":
        return f"{key} cannot be {shown(value)}: it is a block of keys."
    return f"{key} cannot be {shown(value)}: {cause}."


def _keys(annotation: Any, near: tuple[str, ...], path: tuple[str, ...]) -> Iterator[tuple[str, Any]]:
    """Every valid key with its type. Where users choose the names, those in `near` are taken."""
    if isinstance(annotation, type) and hasattr(annotation, "model_fields"):
        for name, field in annotation.model_fields.items():
            yield ".".join((*path, name)), field.annotation
            yield from _keys(field.annotation, near, (*path, name))
    elif get_origin(annotation) in (dict, list):
        if near[: len(path)] == path and len(near) > len(path):
            item, below = get_args(annotation)[-1], near[: len(path) + 1]
            yield ".".join(below), item
            yield from _keys(item, near, below)
    else:
        for argument in get_args(annotation):
            yield from _keys(argument, near, path)


def _choices(annotation: Any) -> list[str]:
    if get_origin(annotation) is Literal:
        return [str(choice) for choice in get_args(annotation)]
    return [choice for argument in get_args(annotation) for choice in _choices(argument)]
