"""Which weights a model name stands for. Loads no torch."""

import hashlib
import json
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

from vsx_ray import __version__
from vsx_ray.config.model import ModelSettings
from vsx_ray.data.record import Picture
from vsx_ray.errors import VsxError
from vsx_ray.storage import Location, identity


@dataclass(frozen=True)
class Source:
    """A model pinned to its content: a hub commit, or a hash of a folder's files."""

    settings: ModelSettings
    name: str
    revision: str
    config: dict[str, Any]

    @property
    def is_local(self) -> bool:
        """Whether it runs on our workers rather than behind an endpoint."""
        return self.settings.endpoint is None

    @property
    def is_folder(self) -> bool:
        return Path(self.name).is_absolute()

    @property
    def pretrained(self) -> dict[str, Any]:
        """The arguments of `from_pretrained`."""
        return {
            "pretrained_model_name_or_path": self.name,
            "revision": "main" if self.is_folder else self.revision,
            "trust_remote_code": self.settings.trust_remote_code,
        }

    @property
    def pinned(self) -> ModelSettings:
        """Settings that resolve to these very weights."""
        return self.settings.model_copy(update={"name": self.name, "revision": self.revision})

    def content(self) -> dict[str, Any]:
        """What of the model determines its outputs."""
        if endpoint := self.settings.endpoint:
            return {"name": self.name, "endpoint": endpoint.identity()}
        chosen = self.settings.model_dump(include={"quantization", "dtype", "processor", "fast_path"})
        return {"revision": self.revision, **chosen}

    def features(self, cache: Location) -> Location:
        """The folder of this model's image features. The vision side is never quantised."""
        settings = self.settings
        key = identity([self.revision, settings.dtype, settings.processor, version("transformers")])
        return cache / "features" / key


def probe_file(features: Location) -> Location:
    """Where the probe's verdict is kept, beside the features that it vouches for."""
    return features / f"probe-{__version__}.json"


def feature_file(folder: Location, picture: Picture) -> Location:
    return folder / f"{picture.key}.safetensors"


def resolve(settings: ModelSettings, cache: Location | None = None) -> Source:
    if settings.endpoint:
        return Source(settings, settings.name, "", {})
    folder = Path(settings.name).expanduser()
    if folder.is_dir():
        config = folder / "config.json"
        if not config.is_file():
            raise VsxError(f"model.name: the folder {folder} has no config.json.")
        folder = folder.resolve()
        revision = _folder_hash(folder, cache)
        if settings.revision not in (None, revision):
            raise VsxError(
                f"The files in {folder} have the hash {revision}, not the revision {settings.revision}."
            )
        return Source(settings, str(folder), revision, json.loads(config.read_bytes()))

    from huggingface_hub import hf_hub_download

    try:
        found = hf_hub_download(settings.name, "config.json", revision=settings.revision)
    except (OSError, ValueError) as error:
        raise VsxError(
            f"model.name: {settings.name} is neither a folder nor a model that can be read from the "
            f"Hugging Face hub. A gated model needs `hf auth login`.\n{error}"
        ) from None
    # The hub cache names each snapshot's folder after its commit.
    return Source(settings, settings.name, Path(found).parent.name, json.loads(Path(found).read_bytes()))


def _folder_hash(folder: Path, cache: Location | None) -> str:
    files = sorted(path for path in folder.iterdir() if path.is_file() and not path.name.startswith("."))
    # Hashing gigabytes of weights is slow. A write always moves a file's ctime, so a match is safe.
    stamps = [(str(path), path.stat().st_size, path.stat().st_ctime_ns) for path in files]
    memo = cache / "models" / f"{identity(stamps)}.json" if cache else None
    if memo and (known := memo.read_cached_record()):
        return known["hash"]
    hashes = {}
    for path in files:
        with path.open("rb") as file:
            hashes[path.name] = hashlib.file_digest(file, "sha256").hexdigest()
    if memo:
        memo.write_record({"hash": identity(hashes)})
    return identity(hashes)
