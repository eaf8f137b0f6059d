"""An adapter that a sweep is given and does not train: whether it is for the sweep's model. Loads no torch."""

import hashlib
import re
import shlex
from dataclasses import dataclass
from pathlib import Path

from vsx_ray.config.model import ModelSettings
from vsx_ray.errors import VsxError
from vsx_ray.identity import files_key
from vsx_ray.models.adapter_folder import CONVERSION, AdapterFolder
from vsx_ray.models.provenance import Provenance
from vsx_ray.models.source import Source, resolve
from vsx_ray.storage import Location

_IN_THE_HUBS_CACHE = re.compile(r"/models--([^/]+?)--([^/]+)/snapshots/([0-9a-f]+)/?$")


@dataclass(frozen=True, eq=False)
class OutsideAdapter:
    folder: AdapterFolder
    # A hash of its weights and config.
    key: str
    # None unless a sweep trained it.
    made: Provenance | None
    # What workers read: every node sees it, and nobody trains on in it.
    copy: Location

    @classmethod
    def read(cls, place: str, cache: Location) -> OutsideAdapter:
        folder = AdapterFolder.read(Location.of(place))
        key = folder.key(cache)
        return cls(folder, key, Provenance.stored(folder.location), cache / "adapters" / key)

    def __str__(self) -> str:
        return str(self.folder.location)

    def make_copy(self) -> None:
        if self.copy.sizes().keys() >= self.folder.files.keys():
            return
        contents = {name: file.read() for name, file in self.folder.files.items()}
        if files_key({name: hashlib.sha256(one).hexdigest() for name, one in contents.items()}) != self.key:
            raise VsxError(f"The adapter {self} was rewritten just now. Run again once its files are final.")
        for name, content in contents.items():
            (self.copy / name).write(content)

    def require_base(self, source: Source, cache: Location) -> list[str]:
        """Refuses any other model than the one it was made for. Returns what a report should say of it."""
        if not source.is_local:
            raise VsxError(f"{source.name} is served at an endpoint, and cannot take the adapter {self}.")
        if self.made:
            self.made.require_family(self.folder.location)
        if (split := self.folder.base_split) and source.settings.quantization != "none":
            raise VsxError(
                f"The adapter {self} was initialised with {split}, which needs the base's exact weights. "
                f"Set model.quantization: none. Or: {CONVERSION}"
            )
        notes = self._notes_on_base(source, cache)
        if self.made and (own := self.made.model.quantization) != source.settings.quantization:
            notes.append(
                f"The adapter {self} was trained with quantization: {own}, and is used here with "
                f"{source.settings.quantization}."
            )
        return notes

    def _notes_on_base(self, source: Source, cache: Location) -> list[str]:
        recorded = self.made.model.name if self.made else self.folder.base
        if not recorded:
            return [f"The adapter {self} does not name its base, so only its shapes were checked."]
        if recorded in source.settings.same_as:
            return [
                f"The adapter {self} was made for {recorded}, which model.same_as equates with {source.name}."
            ]
        name, revision = _on_the_hub(recorded)
        our_name, our_revision = _on_the_hub(source.name)
        revision = revision or (self.made.model.revision if self.made else self.folder.config.get("revision"))
        our_revision = our_revision or source.revision
        if self.made and revision == our_revision:
            return []
        if not Path(our_name).is_absolute() and name.casefold() == our_name.casefold():
            # A repository gets a new commit for any edit to its README, so this is no reason to refuse.
            is_other = re.fullmatch("[0-9a-f]{40}", str(revision)) and revision != our_revision
            other = f"The adapter {self} was made for commit {revision} of {name}, and is used with {our_revision}."
            return [other] if is_other else []
        if source.is_folder and self._has_these_files(recorded, revision, source, cache):
            return []
        changed = ", whose files have changed since" if recorded == source.name else ""
        raise VsxError(
            f"The adapter {self} was made for {recorded}, not for {source.name}{changed}. If these are one model, "
            f"as a copy or a 4-bit mirror is, say so with {shlex.quote(f'model.same_as={recorded}')}."
        )

    def _has_these_files(self, recorded: str, revision: str | None, source: Source, cache: Location) -> bool:
        try:
            if self.made:  # which knows the hash that its base's files had then
                return bool(resolve(source.settings.model_copy(update={"revision": revision}), cache))
            is_here = Path(recorded).expanduser().is_dir()
            return is_here and resolve(ModelSettings(name=recorded), cache).revision == source.revision
        except VsxError:
            return False


def _on_the_hub(name: str) -> tuple[str, str | None]:
    """A folder in the hub's cache stands for its repository and commit."""
    found = _IN_THE_HUBS_CACHE.search(name)
    return (f"{found[1]}/{found[2]}", found[3]) if found else (name.rstrip("/"), None)
