"""Reading a sweep file and its overrides."""

import runpy
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from pydantic import ValidationError, create_model

from vsx_ray.config.cells import Cell, expand
from vsx_ray.config.grid import BLOCKS, Grid
from vsx_ray.config.keys import assigned, value_at
from vsx_ray.config.objectives import BASE, OBJECTIVES
from vsx_ray.config.schema import SweepFile
from vsx_ray.config.train import TrainSettings
from vsx_ray.config.yaml_input import parse_yaml, read_yaml
from vsx_ray.errors import VsxError, explain


@dataclass(frozen=True)
class Sweep:
    # The settings that no grid can vary, such as name and output, are read from here.
    file: SweepFile
    cells: list[Cell]
    document: dict[str, Any]


def load_sweep(path: str | Path, overrides: Sequence[str] = (), train: bool = True) -> Sweep:
    """Check the file and expand its grid. With `train=False`, only the untrained bases remain."""
    if not Path(path).expanduser().exists():
        raise VsxError(f"Cannot read {path}: there is no such file. `vsx init` writes example sweeps.")
    document = read_yaml(path)
    if not isinstance(document, dict):
        raise VsxError(f"{path} is not a sweep file: it needs the blocks model, train and eval.")
    grid = Grid.of({"name": Path(path).stem} | document, dict(map(_override, overrides)))
    _run_plugins(grid.document().get("plugins"))

    schema = _schema()
    raw_points = list(grid.points())
    points = [_validated(point, schema, path) for point in raw_points]
    rules = [_rule(rule, raw_points[0], schema, path) for rule in grid.exclude]
    points = [point for point in points if not _excluded(point, rules)]
    if not points:
        raise VsxError(f"{path}: exclude removes every cell.")
    if not train:
        points = [point.model_copy(update={"train": None}) for point in points]
    return Sweep(points[0], expand(points), grid.document())


def _override(text: str) -> tuple[str, Any]:
    key, equals, value = text.partition("=")
    if not key or not equals:
        raise VsxError(f"{text!r} is not an override. Write key=value, such as train.n=50.")
    return key, value if key in ("name", "output") else parse_yaml(value, f"The value of {key}")


def _run_plugins(files: Any) -> None:
    for file in files if isinstance(files, list) else []:
        if not Path(str(file)).is_file():
            raise VsxError(f"plugins: {file} is not a file.")
        # Run rather than imported, so that what it registers reaches workers by value.
        runpy.run_path(str(file))


def _schema() -> type[SweepFile]:
    """The sweep file with one block for each registered objective."""
    fields: dict[str, Any] = {name: (item.settings, item.settings()) for name, item in OBJECTIVES.items()}
    fields["objective"] = (Literal[(*OBJECTIVES, BASE)], TrainSettings.model_fields["objective"].default)
    train: Any = create_model("Train", __base__=TrainSettings, **fields)
    return create_model("File", __base__=SweepFile, train=(train | None, None))


def _validated(point: dict[str, Any], schema: type[SweepFile], path: str | Path) -> SweepFile:
    try:
        return schema.model_validate(point)
    except ValidationError as error:
        lines = explain(error, schema, spellings={block: block for block in BLOCKS})
        raise VsxError("\n".join(f"{path}: {line}" for line in lines)) from None


def _rule(
    rule: dict[str, Any], example: dict[str, Any], schema: type[SweepFile], path: str | Path
) -> dict[str, list[Any]]:
    """The values that a row of `exclude` matches, checked like any others so that a typo is an error."""

    def checked(key: str, value: Any) -> Any:
        return value_at(_validated(assigned(example, key, value), schema, path).model_dump(), key)

    def alternatives(key: str, value: Any) -> list[Any]:
        holds_list = isinstance(value_at(_validated(example, schema, path).model_dump(), key), list)
        return value if isinstance(value, list) and not holds_list else [value]

    return {key: [checked(key, one) for one in alternatives(key, value)] for key, value in rule.items()}


def _excluded(point: SweepFile, rules: list[dict[str, list[Any]]]) -> bool:
    settings = point.model_dump() if rules else {}
    return any(all(value_at(settings, key) in values for key, values in rule.items()) for rule in rules)
