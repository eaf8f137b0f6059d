"""Which weights a model name stands for. Loads no torch."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from vsx_ray.config.model import ModelSettings
from vsx_ray.data.record import Picture
from vsx_ray.errors import MissingInput, VsxError
from vsx_ray.identity import features_key, files_key, verdict_key
from vsx_ray.models.architecture import Architecture
from vsx_ray.models.families import GENERIC, FamilySpec, spec_of
from vsx_ray.models.file_hashes import file_hashes
from vsx_ray.storage import Location

if TYPE_CHECKING:
    from vsx_ray.models.families.base import Family

# Subfolders that transformers never loads from: exports for other runtimes, and what trainers and Python leave.
_UNREAD_FOLDER = re.compile(r"onnx|openvino|coreml|original|runs|logs|wandb|checkpoint-\d+|__pycache__")
_UNREAD_SUFFIXES = (".md", ".pdf", ".png", ".jpg", ".jpeg", ".gif", ".webp", ".svg", ".mp4")
# The files in which an `auto_map` can name code to run.
_CONFIGS = (
    "config.json",
    "processor_config.json",
    "preprocessor_config.json",
    "video_preprocessor_config.json",
    "tokenizer_config.json",
)


@dataclass(frozen=True)
class Source:
    """A model pinned to its content: a hub commit, or a hash of a folder's files."""

    settings: ModelSettings
    name: str
    revision: str
    config: dict[str, Any]
    # None unless it runs code that it brings. Then, the revision of each other repository that has some of it.
    remote_code: dict[str, str] | None = None
    # Carried, not looked up: a worker has not run the sweep's plugins.
    spec: FamilySpec = GENERIC

    @property
    def family(self) -> type[Family]:
        return self.spec.load()

    @property
    def family_revision(self) -> str | None:
        return self.spec.revision

    @property
    def plugin_family(self) -> str | None:
        """Its `model_type`, if its family is not one of ours."""
        return None if isinstance(self.spec.family, str) else self.config["model_type"]

    @property
    def architecture(self) -> Architecture:
        return self.spec.architecture(self.config)

    def file(self, name: str) -> Path:
        """One of the checkpoint's files, on this machine."""
        if not self.is_folder:
            return _download(self.name, name, self.revision)
        if not Path(self.name, name).is_file():
            raise VsxError(f"model.name: the folder {self.name} has no {name}.")
        return Path(self.name, name)

    @property
    def is_local(self) -> bool:
        """Whether it runs on our workers rather than behind an endpoint."""
        return self.settings.endpoint is None

    @property
    def is_folder(self) -> bool:
        return self.is_local and Path(self.name).is_absolute()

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

    def feature_folder(self, cache: Location, family: type, arithmetic: str) -> Location:
        return cache / "features" / features_key(self, family, arithmetic)

    def verdict_file(self, cache: Location, family: type, arithmetic: str) -> Location:
        """Where the probe's verdict is kept, beside the features that it vouches for."""
        key = verdict_key(self, family, arithmetic)
        return self.feature_folder(cache, family, arithmetic) / f"probe-{key}.json"

    def require_unchanged(self, cache: Location | None) -> None:
        """Call it after loading, so that nothing is stored under the name of other weights or code."""
        if (self.is_folder and files_key(_folder_hashes(Path(self.name), cache)) != self.revision) or (
            self.remote_code
            and _remote_code(self.settings, self.name, self.revision, cache) != self.remote_code
        ):
            raise VsxError(
                f"The files of {self.name} are not those that this run started with: they were rewritten "
                "since, or differ between nodes. Run it again once they are final and the same everywhere."
            )


def feature_file(folder: Location, picture: Picture) -> Location:
    return folder / f"{picture.key}.safetensors"


def resolve(settings: ModelSettings, cache: Location | None = None) -> Source:
    if settings.endpoint:
        return Source(settings, settings.name, settings.revision or "", {})
    folder = Path(settings.name).expanduser()
    if folder.is_dir():
        config = folder / "config.json"
        if not config.is_file():
            raise VsxError(f"model.name: the folder {folder} has no config.json.")
        name, revision = str(folder.resolve()), _folder_revision(folder.resolve(), settings.revision, cache)
    else:
        config = _download(settings.name, "config.json", settings.revision)
        # The hub cache names each snapshot's folder after its commit.
        name, revision = settings.name, config.parent.name
    content, remote_code = _read_config(config), _remote_code(settings, name, revision, cache)
    return Source(settings, name, revision, content, remote_code, spec_of(content))


def _read_config(file: Path) -> dict[str, Any]:
    try:
        config = json.loads(file.read_bytes())
    except ValueError as error:
        raise VsxError(f"model.name: {file} is not JSON: {error}") from None
    if not isinstance(config, dict):
        raise VsxError(f"model.name: {file} does not hold a model's settings.")
    return config


def _download(repository: str, file: str, revision: str | None) -> Path:
    from huggingface_hub import hf_hub_download
    from huggingface_hub.errors import EntryNotFoundError, LocalEntryNotFoundError

    try:
        return Path(hf_hub_download(repository, file, revision=revision))
    except (OSError, ValueError, EntryNotFoundError) as error:
        if isinstance(error, EntryNotFoundError) and not isinstance(error, LocalEntryNotFoundError):
            raise VsxError(f"model.name: {repository} has no {file}.") from None
        raise (MissingInput if isinstance(error, LocalEntryNotFoundError) else VsxError)(
            f"model.name: {repository} is neither a folder nor a model that can be read from the "
            f"Hugging Face hub. A gated model needs `hf auth login`.\n{error}"
        ) from None


def _folder_revision(folder: Path, wanted: str | None, cache: Location | None) -> str:
    hashes = _folder_hashes(folder, cache)
    revision = files_key(hashes)
    # Adapters from version 0.2.0 name their base by a hash that left subfolders out.
    top = files_key({name: value for name, value in hashes.items() if "/" not in name})
    if wanted not in (None, revision, top):
        raise VsxError(f"The files in {folder} have the hash {revision}, not the revision {wanted}.")
    return revision


def _folder_hashes(folder: Path, cache: Location | None) -> dict[str, str]:
    output = Path(cache.parent.uri).resolve() if cache and cache.is_local else None
    try:
        files = {
            file.relative_to(folder).as_posix(): Location(str(file)) for file in _files(folder, (), output)
        }
        return file_hashes(files, cache, "Hashing the model")
    except OSError as error:
        raise VsxError(f"model.name: cannot read the folder {folder}: {error}") from None


def _files(folder: Path, above: tuple[Path, ...], output: Path | None) -> Iterator[Path]:
    """All that loading may read. `above` guards against links that lead in a circle."""
    inside = (*above, folder.resolve())
    for path in sorted(folder.iterdir()):
        if path.name.startswith(".") or (path.is_dir() and path.resolve() in (*inside, output)):
            continue
        if path.is_file() and not (above and path.suffix.lower() in _UNREAD_SUFFIXES):
            yield path
        elif path.is_dir() and not _UNREAD_FOLDER.fullmatch(path.name):
            yield from _files(path, inside, output)


def _remote_code(
    settings: ModelSettings, name: str, revision: str, cache: Location | None
) -> dict[str, str] | None:
    if not settings.trust_remote_code:
        return None
    classes = [one for config in _configs(name, revision) for one in _named_classes(config)]
    revisions: dict[str, str] = {}
    # transformers reads `owner/repository--module.Class` from that repository's newest commit.
    for repository, _, named in (one.rpartition("--") for one in classes):
        if repository not in ("", name, *revisions):
            revisions[repository] = (
                _folder_revision(Path(repository).resolve(), None, cache)
                if Path(repository).is_dir()
                else _download(repository, f"{named.partition('.')[0]}.py", None).parent.name
            )
    return revisions if classes else None


def _configs(name: str, revision: str) -> Iterator[dict[str, Any]]:
    from huggingface_hub import hf_hub_download
    from huggingface_hub.errors import EntryNotFoundError

    for file in _CONFIGS:
        if Path(name).is_absolute():
            if Path(name, file).is_file():
                yield _read_config(Path(name, file))
        else:
            try:
                yield _read_config(Path(hf_hub_download(name, file, revision=revision)))
            except EntryNotFoundError:  # what cannot be had is not loaded either
                continue


def _named_classes(config: dict[str, Any]) -> Iterator[str]:
    """From every `auto_map`, those of a model's parts too. A tokenizer's names its slow and fast classes."""
    for key, value in config.items():
        if key == "auto_map" and isinstance(value, dict | list):
            for entry in value.values() if isinstance(value, dict) else value:
                yield from filter(None, entry if isinstance(entry, list) else [entry])
        elif isinstance(value, dict):
            yield from _named_classes(value)
