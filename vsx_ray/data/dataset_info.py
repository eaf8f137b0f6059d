"""LLaMA-Factory's `dataset_info.json`, which says what a file's columns and roles are called."""

import posixpath
from dataclasses import dataclass

from pydantic import BaseModel, Field, ValidationError

from vsx_ray.data.tables import json_of, text_in
from vsx_ray.errors import VsxError, explain
from vsx_ray.storage import Location

_NAME = "dataset_info.json"
_FOLDERS_UP = 3


class _Entry(BaseModel):
    formatting: str = "alpaca"
    columns: dict[str, str | None] = Field(default_factory=dict)
    tags: dict[str, str | None] = Field(default_factory=dict)
    num_samples: int | None = None


@dataclass(frozen=True)
class DatasetInfo:
    file: Location
    entry: _Entry

    def columns(self) -> dict[str, str]:
        """The file's name for each column, by the name that `conversations` knows."""
        if self.entry.formatting == "alpaca":
            usual = {"prompt": "instruction", "query": "input", "response": "output"}
        else:
            usual = {"messages": "conversations"}
        ours = {"prompt": "instruction", "query": "input", "response": "output", "kto_tag": "label"}
        return {ours.get(key, key): name for key, name in (usual | self.entry.columns).items() if name}

    def tag(self, name: str) -> str | None:
        return self.entry.tags.get(f"{name}_tag")


def dataset_info(file: Location) -> DatasetInfo | None:
    """The entry that names this file or its folder, from the nearest folder above it that has one."""
    folder, path = file.parent, file.name
    for _ in range(_FOLDERS_UP):
        if (index := folder / _NAME).exists() and (entries := _entries(index, file, path)):
            if any(entry != entries[0] for entry in entries):
                raise VsxError(f"{index} describes {path} in several ways. Keep one entry for it.")
            return DatasetInfo(index, entries[0])
        # The top of a bucket has nothing above it.
        if not folder.is_local and folder.uri.partition("?")[0].rstrip("/").count("/") < 3:
            break
        folder, path = folder.parent, f"{folder.name}/{path}"
    return None


def _entries(index: Location, file: Location, path: str) -> list[_Entry]:
    content = json_of(text_in(index), index)
    names = (path, posixpath.dirname(path), file.uri, file.parent.uri)
    found = []
    # Hugging Face's `datasets` writes a file of the same name, whose values name no file.
    for name, entry in content.items() if isinstance(content, dict) else ():
        if isinstance(entry, dict) and posixpath.normpath(str(entry.get("file_name"))) in names:
            try:
                found.append(_Entry.model_validate(entry))
            except ValidationError as error:
                raise VsxError(f"{index}: {' '.join(explain(error, _Entry, name))}") from None
    return found
