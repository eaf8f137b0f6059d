"""The sweep file within a sweep's record, `sweep.json`, made fit to run from any folder."""

import glob
import json
import re
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any

from vsx_ray.config.endpoint import HIDDEN
from vsx_ray.config.grid import BLOCKS
from vsx_ray.config.keys import assigned, overlap, value_at
from vsx_ray.errors import VsxError, some
from vsx_ray.storage import Location

_NAMES_A_FILE = re.compile(
    r"plugins|model\.name|train\.init_adapter|train\.(data|validation)(\.(data|image_root))?"
    r"|eval\.adapters\..+|eval\.benchmarks\.(?!.*\.(layout|split|protocol|sensor|text_only|metric|tolerance)$).+"
)


def is_record(file: Location) -> bool:
    """Also one that is damaged, so that the message is about that. No sweep file has this key."""
    if not file.name.lower().endswith(".json") or (file.is_local and not Path(file.uri).is_file()):
        return False
    content = file.read()
    return (
        re.search(r'"format_version"\s*:', content.decode(json.detect_encoding(content), "replace"))
        is not None
    )


def recorded_document(file: Location, overridden: Collection[str]) -> dict[str, Any]:
    try:
        record = file.read_record()
        if record.get("compared"):
            raise VsxError(f"{file} compares sweeps, and is none itself. Run {some(record['compared'])}.")
        document, name, output = dict(record["settings"]), record["name"], record["output"]
        commits = {(cell["model"], cell["params"].get("model.revision")) for cell in record["cells"]}
        start = record.get("working_folder") or _start_of(document.get("output"), output)
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        cause = error if isinstance(error, json.JSONDecodeError) else "it lacks a part of a sweep's record"
        raise VsxError(f"{file} cannot be run: {cause}.") from None

    # The output may have been moved since, or this file copied out of it.
    lies_in_an_output = file.parent.name == name and (file.parent.parent / "evaluations").exists()
    document |= {"name": name, "output": file.parent.parent.uri if lies_in_an_output else output}
    if start and Path(start) != Path.cwd():
        document = _changed(document, lambda key, text: _from(Path(start), key, text))
    if len(commits) == 1 and not any(overlap(key.removeprefix("grid."), "model.name") for key in overridden):
        ((_, commit),) = commits
        # Or a newer commit on the hub would train everything again.
        if re.fullmatch("[0-9a-f]{40}", str(commit)) and value_at(document, "model.name"):
            document = assigned(document, "model.revision", commit)
    return document


def refuse_dropped_secrets(document: dict[str, Any]) -> None:
    """Call it with the overrides applied, which may have given them again."""
    keys: dict[str, None] = {}

    def note(key: str, text: str) -> str:
        if text == HIDDEN or ("://" in text and HIDDEN in text):
            keys[key] = None
        return text

    _changed(document, note)
    if keys:
        raise VsxError(
            f"A password or key in {some(list(keys))} was left out of this record. Give the whole value "
            f"again as an override, such as {next(iter(keys))}=VALUE."
        )


def _start_of(written: Any, output: str) -> str | None:
    """Version 0.2.0 did not note its working folder, but a relative `output` gives it away."""
    if not isinstance(written, str) or "://" in written or Path(written).expanduser().is_absolute():
        return None
    tail = f"/{Path(written)}"
    return output if tail == "/." else output.removesuffix(tail) if output.endswith(tail) else None


def _from(start: Path, key: str, text: str) -> str:
    """A hub name looks like a relative path, so only what is there counts as one."""
    if not _NAMES_A_FILE.fullmatch(key) or not text or Path(text).is_absolute():
        return text
    is_there = (start / text).exists() or any(glob.iglob(text, root_dir=start, recursive=True))  # noqa: PTH207
    return Location.of(start / text).uri if is_there else text


def _changed(value: Any, change: Callable[[str, str], str], key: str = "") -> Any:
    """A copy with `change(dotted key, text)` for each text, whether it is fixed or swept."""
    if isinstance(value, dict):
        prefix = "" if key in ("", *BLOCKS) else f"{key}."
        return {name: _changed(one, change, f"{prefix}{name}") for name, one in value.items()}
    if isinstance(value, list):
        return [_changed(one, change, key) for one in value]
    return change(key, value) if isinstance(value, str) else value
