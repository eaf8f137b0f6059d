"""The code and the values that decide what a user's callable returns."""

import ast
import re
import site
import sys
import sysconfig
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from types import FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

import cloudpickle

_LIBRARIES = [
    Path(folder).resolve()
    for folder in (
        *site.getsitepackages(),
        site.getusersitepackages(),
        sysconfig.get_path("stdlib"),
        str(Path(__file__).parent),
    )
]


class Code(NamedTuple):
    # The whole file that defines it, the user's files which that imports, and what is wrapped around it.
    pieces: list[bytes]
    # The content of its file, if it is a function and all that it wraps is defined there too.
    only_file: bytes | None


def code_of(function: Any) -> Code:
    if function is None:
        return Code([pickled := cloudpickle.dumps(None)], pickled)
    walk = _Walk()
    state = walk.describe(function)
    if walk.holds_values:
        walk.pieces[repr(state).encode()] = None
    pieces = list(walk.pieces)
    is_plain = isinstance(function, FunctionType | MethodType) and len(walk.defined_in) == 1
    return Code(pieces, pieces[0] if is_plain else None)


class _Walk:
    def __init__(self) -> None:
        self.pieces: dict[bytes, None] = {}
        # Whether there is more to it than functions, which their files describe in full.
        self.holds_values = False
        self.defined_in: set[Path] = set()
        self._files: set[Path] = set()
        self._inside: list[int] = []

    def describe(self, value: Any) -> Any:
        if id(value) in self._inside:
            return "itself"
        self._inside.append(id(value))
        try:
            if isinstance(value, FunctionType):
                return self._function(value)
            self.holds_values = True
            return self._value(value)
        finally:
            self._inside.pop()

    def _function(self, function: FunctionType) -> Any:
        file, wrapped = Path(function.__code__.co_filename), getattr(function, "__wrapped__", None)
        self.defined_in.add(file)
        if wrapped is not None and _is_library(file):
            # By name alone, so that upgrading torch does not train everything again.
            self.holds_values = True
            return [function.__code__.co_qualname, self.describe(wrapped)]
        if not file.is_file():  # a notebook's cell
            self.pieces[cloudpickle.dumps(function)] = None
            return function.__qualname__
        self._add_file(file)
        captured = []
        for cell in function.__closure__ or ():
            with suppress(ValueError):  # not assigned yet
                captured.append(cell.cell_contents)
        if "<locals>" in function.__qualname__:
            captured += [*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()]
        if wrapped is not None:
            captured.append(wrapped)
        return [function.__qualname__, *map(self.describe, captured)]

    def _value(self, value: Any) -> Any:
        if isinstance(value, partial):
            return self.describe([value.func, value.args, value.keywords])
        if isinstance(value, MethodType):
            return self.describe([value.__func__, value.__self__])
        if isinstance(value, Mapping):
            return [[self.describe(key), self.describe(item)] for key, item in value.items()]
        if isinstance(value, list | tuple):
            return [self.describe(item) for item in value]
        if isinstance(value, set | frozenset):
            return sorted(repr(self.describe(item)) for item in value)
        if isinstance(value, ModuleType):
            if (file := getattr(value, "__file__", None)) and not _is_library(Path(file)):
                self._add_file(Path(file))
            return value.__name__
        if isinstance(value, type):
            return [value.__qualname__, *map(self.describe, _own_methods(value))]
        if hasattr(value, "tolist"):  # an array's repr leaves values out
            return value.tolist()
        if callable(value) and hasattr(value, "__wrapped__"):
            return self.describe([type(value), value.__wrapped__])
        has_state = hasattr(value, "__dict__") or hasattr(value, "__slots__")
        if has_state and (callable(value) or any(_own_methods(type(value)))):
            return self.describe([type(value), object.__getstate__(value)])
        return re.sub(r" at 0x[0-9a-f]+", "", repr(value))

    def _add_file(self, file: Path) -> None:
        if (file := file.resolve()) not in self._files:
            self._files.add(file)
            content = file.read_bytes()
            self.pieces[content] = None
            if file.suffix == ".py" and not _is_library(file):
                with suppress(SyntaxError):  # in a module that is named but never imported
                    for imported in _imported_files(file, content):
                        self._add_file(imported)


def _is_library(file: Path) -> bool:
    return file.name.startswith("<frozen") or any(map(file.resolve().is_relative_to, _LIBRARIES))


def _own_methods(cls: type) -> Iterator[FunctionType]:
    """Those that the user wrote, and not those that Python or a dataclass generates, or that libraries pass down."""
    for base in cls.__mro__:
        for member in vars(base).values():
            method = getattr(member, "__func__", member)
            if isinstance(method, FunctionType):
                code = getattr(method, "__wrapped__", method).__code__
                generated = "__create_fn__" in code.co_qualname or code.co_name == "__annotate__"
                if not generated and (not _is_library(Path(code.co_filename)) or _is_own_call(base, method)):
                    yield method


def _is_own_call(base: type, method: FunctionType) -> bool:
    """A loss may be an object from the user's installed package."""
    return method.__name__ in ("__call__", "forward") and base.__module__.partition(".")[0] != "torch"


def _imported_files(file: Path, content: bytes) -> Iterator[Path]:
    """The user's own modules that a file names, found by path, since importing them would run them."""
    for node in ast.walk(ast.parse(content)):
        roots = [file.parent, *map(Path, sys.path)]
        if isinstance(node, ast.Import):
            names = [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            module = node.module or ""
            names = [module, *(f"{module}.{alias.name}" for alias in node.names)]
            if node.level:
                roots = list(file.parents)[node.level - 1 : node.level]
        else:
            continue
        for name in names:
            places = (root.joinpath(*name.split(".")) for root in roots)
            candidates = (one for place in places for one in (place / "__init__.py", Path(f"{place}.py")))
            if (found := next(filter(Path.is_file, candidates), None)) and not _is_library(found):
                yield found
