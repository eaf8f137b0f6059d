"""`vsx cache --prune` deletes what we wrote, and nothing else."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

from tests.project import evaluate, finish, plan
from vsx_ray.commands.cache import command
from vsx_ray.errors import VsxError
from vsx_ray.storage import Location

HASH = "0123456789abcdef" * 2


def files(folder="."):
    return {path for path in Path(folder).rglob("*") if path.is_file()}


def write(name, content=b"the user's"):
    Location.of(name).write(content)


@pytest.fixture
def prunable():
    """An output's files that a sweep can make again, with those of version 0.2.0."""
    trained = plan().cells[-1]
    finish(trained.training)
    evaluate(trained)
    features = safetensors.numpy.save({"embeddings": np.zeros(3)}, {"format_version": "1"})
    write(f"out/cache/features/{HASH}/{HASH}.safetensors", features)
    for name, record in {
        f"features/{HASH}/probe-0.2.0.json": {"objection": None},
        f"features/{HASH}/probe-{HASH}.json": {"objection": None},
        f"reference/{HASH}.json": {"logprobs": {}},
        f"models/{HASH}.json": {"hash": HASH},
    }.items():
        Location.of(f"out/cache/{name}").write_record(record)
    return files("out/cache")


def test_our_files_go_and_all_others_stay(prunable, capsys):
    other = HASH[::-1]
    write("out/cache/models/my-finetune/model.safetensors")
    write(f"out/cache/models/{other}.json", b'{"hash": "mine"}')
    write(f"out/cache/pixels/{other}.json/inside.txt")
    write(f"out/cache/features/{HASH}/{other}.safetensors", safetensors.numpy.save({"mine": np.zeros(3)}))
    write(f"out/cache/features/{other}")
    shutil.copy(f"out/cache/reference/{HASH}.json", "out/cache/reference/kept.json")
    before = files()
    command("out")
    assert files() == before and "prunable" in capsys.readouterr().out
    command("out", prune=True)
    assert files() == before - prunable and "kept" in capsys.readouterr().out
    assert evaluate(plan().cells[-1]) == 0


def test_emptied_folders_go_too(prunable):
    Path("link").symlink_to("out")
    command("link", prune=True)
    assert list(Path("out/cache").iterdir()) == []
    command("out")


@pytest.mark.parametrize(
    "linked",
    ["cache", "cache/features", f"cache/features/{HASH}", f"cache/features/{HASH}/{HASH}.safetensors"],
)
def test_nothing_is_deleted_through_a_link(prunable, folder, linked):
    Path("elsewhere").mkdir()
    Path("out", linked).rename("elsewhere/target")
    Path("out", linked).symlink_to(folder / "elsewhere/target")
    before = files("elsewhere")
    command("out", prune=True)
    assert files("elsewhere") == before and Path("out", linked).is_symlink()


def test_a_folder_that_no_sweep_used_is_refused():
    for name in ("cache/models/my-finetune/model.safetensors", "evaluations/notes.txt", "cache/pixels/a.png"):
        write(f"mine/{name}")
    with pytest.raises(VsxError, match="not the output of any sweep"):
        command("mine", prune=True)
    assert len(files("mine")) == 3


def test_merging_the_image_hashes_leaves_the_user_s_files_alone(monkeypatch):
    monkeypatch.setattr("vsx_ray.data.image_store._MEMO_FILES_BEFORE_MERGING", 1)
    plan()
    write("out/cache/pixels/notes.txt")
    plan("eval.blind=true")
    assert sorted(file.suffix for file in files("out/cache/pixels")) == [".json", ".txt"]
