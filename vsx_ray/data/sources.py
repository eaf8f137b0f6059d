"""The files that a path, URI or hub name stands for."""

import re
from collections.abc import Iterator
from fnmatch import fnmatchcase

from vsx_ray.errors import MissingInput, VsxError, some
from vsx_ray.storage import Location

TABLE_SUFFIXES = ("jsonl", "ndjson", "json", "csv", "tsv", "xlsx", "parquet")
_HUB_SOURCE = re.compile(r"hf://datasets/(?P<repo>[^/@]+/[^/@]+)(?:@(?P<revision>[^/]+))?(?:/(?P<path>.*))?")
_SPLIT_NAMES = ("train", "validation", "valid", "val", "dev", "test")


def suffix_of(name: str) -> str:
    return name.rpartition(".")[2].lower()


def table_files(source: str, split: str | None = None) -> list[Location]:
    """One file, or the Parquet files of one split. A last part `*` joins all the subfolders."""
    place = _download(source, split) if source.startswith("hf://") else Location.of(source.removesuffix("/*"))
    if place.uri.startswith(("http://", "https://")):
        raise VsxError(f"{source} is a web address. Download it, or name it as hf://datasets/OWNER/NAME.")
    try:
        if not place.exists():
            raise MissingInput(f"{source} does not exist.")
        if _is_file(place):
            return [place]
        return _one_split(source, dict(_parquet_below(place)), split, joined=source.endswith("/*"))
    except (OSError, ValueError) as error:
        raise VsxError(f"cannot reach {source}: {error}") from error


def _is_file(place: Location) -> bool:
    try:
        place.open().close()
    except OSError:
        if place.children() or suffix_of(place.name) not in TABLE_SUFFIXES:
            return False
        raise
    return True


def _parquet_below(
    folder: Location, above: tuple[str, ...] = ()
) -> Iterator[tuple[tuple[str, ...], Location]]:
    """Each Parquet file down to `config/split/file`, with the parts of its path below `folder`."""
    for child in folder.children():
        parts = (*above, child.name)
        if suffix_of(child.name) == "parquet":
            yield parts, child
        elif len(parts) < 3 and not re.search(r"\.[A-Za-z]\w{1,6}$", child.name) and not _is_file(child):
            yield from _parquet_below(child, parts)


def _split_of(parts: tuple[str, ...], wanted: str | None) -> str | None:
    """The hub names shards `SPLIT-00000-of-00002.parquet` or `SPLIT/0000.parquet`."""
    stem = parts[-1].rpartition(".")[0]
    if shard := re.fullmatch(r"(\w+)-\d+-of-\d+.*", stem):
        return shard[1]
    names = (stem.partition("-")[0], *parts[-2:-1])
    return next((name for name in names if name in (*_SPLIT_NAMES, wanted)), None)


def _one_split(
    source: str, files: dict[tuple[str, ...], Location], split: str | None, joined: bool
) -> list[Location]:
    if not files:
        raise VsxError(f"{source} holds no Parquet files. Name the question file itself.")
    split_of = {parts: _split_of(parts, split) for parts in files}
    splits = sorted({name or "(unnamed)" for name in split_of.values()})
    if split is not None and split in splits:
        files = {parts: file for parts, file in files.items() if split_of[parts] == split}
    elif split is not None and any(split_of.values()):
        raise VsxError(f"{source} has no split {split!r}, only {some(splits)}")
    elif len(splits) > 1:
        raise VsxError(f"{source} has the splits {some(splits)}. Choose one with `split`, or name one file.")
    folders = sorted({"/".join(parts[:-1]) or "." for parts in files})
    if len(folders) > 1 and not joined:
        raise VsxError(f"{source} has several parts: {some(folders)}. Add /PART to choose, or /* for all.")
    return list(files.values())


def _download(source: str, split: str | None) -> Location:
    """Where the source lies in the hub's cache. With HF_HUB_OFFLINE=1 the hub client only looks there."""
    from huggingface_hub import snapshot_download
    from huggingface_hub.errors import LocalEntryNotFoundError, OfflineModeIsEnabled

    match = _HUB_SOURCE.fullmatch(source.removesuffix("/*").rstrip("/"))
    if not match:
        raise VsxError(
            f"{source} should look like hf://datasets/OWNER/NAME or hf://datasets/OWNER/NAME/CONFIG"
        )
    path = match["path"] or ""
    prefix = f"{path}/" if path else ""

    def fetch(pattern: str) -> Location:
        try:
            folder = snapshot_download(
                match["repo"], repo_type="dataset", revision=match["revision"], allow_patterns=pattern
            )
        except (OSError, ValueError) as error:
            cause = str(error).strip().partition("\n")[0]
            not_here = isinstance(error, LocalEntryNotFoundError | OfflineModeIsEnabled)
            raise (MissingInput if not_here else VsxError)(
                f"cannot get {source} from the Hugging Face hub or its local cache: {cause}\n"
                f"Fetch it with `hf download --repo-type dataset {match['repo']}` on a machine that reaches "
                f"the hub, or give the path of its Parquet file."
            ) from error
        return Location.of(folder) / path

    if suffix_of(path) in TABLE_SUFFIXES:
        # Only Parquet carries its images; other tables need the files around them.
        return fetch(path if suffix_of(path) == "parquet" else "*")
    if split is not None:
        pattern = f"*{split}*.parquet"
        place = fetch(prefix + pattern)
        if any(fnmatchcase("/".join(parts), pattern) for parts, _ in _parquet_below(place)):
            return place
    return fetch(f"{prefix}*.parquet")
