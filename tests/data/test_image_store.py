import io
import itertools
import json
import threading
import time

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from vsx_ray import progress
from vsx_ray.config.sensors import Display, Sensor
from vsx_ray.data import fingerprints
from vsx_ray.data import image_store as library_module
from vsx_ray.data.image_store import ImageStore
from vsx_ray.data.images import render
from vsx_ray.data.leaks import find_leaks, lookalike_groups
from vsx_ray.data.sensors import Sensors
from vsx_ray.data.staging import stage, staged_if_present
from vsx_ray.errors import VsxError
from vsx_ray.storage import Location


@pytest.fixture
def decoded(monkeypatch):
    """The names of the images decoded so far."""
    names = []
    real = library_module.render_content

    def counted(content, display, name):
        names.append(name)
        return real(content, display, name)

    monkeypatch.setattr(library_module, "render_content", counted)
    return names


@pytest.fixture
def add(image_store, tmp_path):
    def save(image, name, **options):
        image.save(tmp_path / name, **options)
        return image_store.picture(Location.of(tmp_path / name), "thermal")

    return save


def test_the_key_follows_pixels_not_files(add, scene):
    assert (
        add(scene(0), "a.png").key == add(scene(0).convert("RGB"), "b.bmp").key != add(scene(1), "c.png").key
    )
    assert add(Image.new("L", (2, 8)), "d.png").key != add(Image.new("L", (8, 2)), "e.png").key


def test_a_rerun_decodes_only_what_changed(image_store, folder, scene, decoded):
    sources = [(Location.of(folder / f"img/{seed}.png"), "rgb") for seed in (0, 0, 1, 0, 2)]
    before = list(image_store.pictures(sources))
    assert [picture.file for picture in before] == [file for file, _ in sources]
    assert len(decoded) == 3
    image_store.save()
    scene(9).save(folder / "img/2.png")
    after = list(ImageStore(image_store.cache, Sensors()).pictures(sources))
    assert len(decoded) == 4
    assert after[:4] == before[:4]
    assert after[4].key != before[4].key
    with pytest.raises(VsxError, match="changed during this run"):
        render(before[4])


def test_the_display_rule_is_part_of_the_identity_but_hides_no_leak(image_store, folder):
    file = Location.of(folder / "img/0.png")
    plain = image_store.picture(file, "thermal")
    image_store.save()
    other = ImageStore(image_store.cache, Sensors({"thermal": Sensor(display=Display(colormap="inferno"))}))
    coloured = other.picture(file, "thermal")
    assert coloured.key != plain.key
    assert find_leaks(other, [coloured], [plain]).same == [(coloured, plain)]


def test_many_runs_share_few_memo_files_and_survive_a_damaged_one(image_store, folder, scene, decoded):
    (image_store.cache / "pixels" / "torn.json").write(b"{")
    files = [Location.of(folder / f"{seed}.png") for seed in range(20)]
    for seed, file in enumerate(files):
        scene(seed).save(file.uri)
        run = ImageStore(image_store.cache, Sensors())
        run.picture(file, "rgb")
        run.save()
    assert len((image_store.cache / "pixels").children()) < 10
    list(image_store.pictures((file, "rgb") for file in files))
    assert len(decoded) == 20


def test_a_memo_of_version_0_2_does_no_harm(image_store, folder):
    (image_store.cache / "pixels" / "old.json").write_record(
        {"facts": {"entry": ["key", 160, 120, "0" * 80]}}
    )
    assert image_store.facts(image_store.picture(Location.of(folder / "img/0.png"), "rgb"))[1:3] == (160, 120)


def test_staging_copies_each_content_once_and_counts_it(image_store, folder, monkeypatch):
    monkeypatch.setattr(progress, "_QUIET_SECONDS", 0)
    pictures = [image_store.picture(Location.of(folder / f"img/{seed}.png"), "rgb") for seed in (0, 1, 0)]
    with progress.showing(progress.plain_console(printed := io.StringIO())):
        stage(pictures, image_store.cache)
    assert "2/2 images" in printed.getvalue()
    assert staged_if_present(pictures[1], image_store.cache).file.read() == pictures[1].file.read()
    assert len((image_store.cache / "images").children()) == 2


def test_embedded_images_are_stored_once_and_restored_if_lost(image_store, folder, scene):
    content = (folder / "img/0.png").read_bytes()
    picture, again = image_store.pictures([(content, "rgb"), (content, "thermal")])
    assert (image_store.cache / "images").children() == [picture.file] == [again.file]
    picture.file.delete()
    assert render(image_store.picture(content, "rgb")).tobytes() == scene(0).convert("RGB").tobytes()


def test_pictures_does_not_read_its_whole_input_first(image_store, folder):
    endless = itertools.repeat((Location.of(folder / "img/0.png"), "rgb"))
    assert next(image_store.pictures(endless)).file.name == "0.png"


def test_an_interrupted_read_drops_its_queue_and_keeps_its_hashes(image_store, folder, monkeypatch, decoded):
    monkeypatch.setattr(library_module, "THREADS", 1)
    files = [Location.of(folder / f"img/{seed}.png") for seed in range(3)]
    begun, real = threading.Event(), library_module.read_file

    def slow(file):
        begun.set()
        time.sleep(0.3)
        return real(file)

    def interrupted():
        yield from ((file, "rgb") for file in files[:2])
        begun.wait()
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(library_module, "read_file", slow)
        list(image_store.pictures(interrupted()))
    assert decoded == [str(files[0])]
    image_store.save()
    list(ImageStore(image_store.cache, Sensors()).pictures((file, "rgb") for file in files))
    assert decoded == list(map(str, files))


def test_check_shows_progress_and_keeps_hashes_when_stopped(vsx, folder, monkeypatch, decoded):
    for name, seeds in (("a", (0, 1)), ("b", (2,))):
        row = {"sensor": "rgb", "task": "counting", "question": "How many?", "answer": "1"}
        rows = [json.dumps(row | {"image": f"img/{seed}.png"}) for seed in seeds]
        (folder / f"{name}.jsonl").write_text("\n".join(rows))
    command = ("check", folder / "a.jsonl", folder / "b.jsonl", "--cache", folder / "kept")
    real = library_module.read_file

    def stop_at_the_second(file):
        if file.name == "1.png":
            raise KeyboardInterrupt
        return real(file)

    with monkeypatch.context() as patch:
        patch.setattr(library_module, "read_file", stop_at_the_second)
        assert vsx(*command)[0] == 130
    monkeypatch.setattr(progress, "_QUIET_SECONDS", 0)
    _, printed = vsx(*command)
    assert len(decoded) == 3
    assert "Reading images: 2/2 images" in printed
    assert "Finding look-alikes" in printed


def test_blank(image_store):
    assert render(image_store.blank()).getcolors() == [(512 * 512, (128, 128, 128))]


def test_leaks(image_store, add, scene):
    benchmark = [add(scene(seed), f"b{seed}.png") for seed in range(5)]
    renamed = add(scene(1), "renamed.tiff")
    resized = add(scene(2).resize((100, 100)), "resized.jpg", quality=60)
    leaks = find_leaks(image_store, [add(scene(7), "new.png"), renamed, resized, renamed], benchmark)
    assert leaks == ([(renamed, benchmark[1])], [(resized, benchmark[2])])
    assert find_leaks(image_store, [], benchmark) == find_leaks(image_store, benchmark, []) == ([], [])


@pytest.mark.parametrize("turn", Image.Transpose)
def test_mirrored_and_turned_copies_are_near_copies(image_store, add, scene, turn):
    benchmark = [add(scene(seed), f"b{seed}.png") for seed in range(3)]
    exact = add(scene(1).transpose(turn), "exact.png")
    resized = add(scene(2).transpose(turn).resize((100, 100)), "resized.jpg", quality=60)
    train = [exact, resized, add(scene(7).transpose(turn), "new.png")]
    assert find_leaks(image_store, train, benchmark) == ([], [(exact, benchmark[1]), (resized, benchmark[2])])
    assert [len(group) for group in lookalike_groups(image_store, benchmark + train)] == [1, 2, 2, 1]


def test_a_slow_fade_is_one_group_though_its_ends_differ(image_store, add, scene):
    fade = [add(Image.blend(scene(0), scene(1), step / 30), f"{step}.png") for step in range(31)]
    other = add(scene(2), "other.png")
    assert len(lookalike_groups(image_store, [fade[0], fade[-1]])) == 2
    assert lookalike_groups(image_store, [other, *fade, other]) == [[other, other], fade]
    assert lookalike_groups(image_store, []) == []


@settings(max_examples=15)
@given(st.integers(0, 2**32))
def test_the_index_finds_what_comparing_all_pairs_finds(seed):
    random = np.random.default_rng(seed)
    flip_chance = np.repeat([0.06, 0.12], [64, 256])
    bits = random.integers(0, 2, (4, 320), dtype=bool)[random.integers(0, 4, (80, 8))]
    bits ^= random.random(bits.shape) < flip_chance
    marks = [np.packbits(row).tobytes().hex() for row in bits]
    apart = bits[:50, None, :1] != bits[None, 10:]
    close = (
        (apart[..., :64].sum(3) <= fingerprints.COARSE_BITS_APART)
        & (apart[..., 64:].sum(3) <= fingerprints.FINE_BITS_APART)
    ).any(2)
    assert [fingerprints.look_alike(marks[0], other) for other in marks[10:]] == close[0].tolist()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(fingerprints, "_PAIRS_AT_ONCE", 16)
        batches = list(fingerprints.close_pairs(marks[:50], marks[10:]))
    found = {pair for ours, theirs, _ in batches for pair in zip(ours, theirs, strict=True)}
    assert found == set(zip(*np.nonzero(close), strict=True))


def test_real_scans_match_their_turned_and_recompressed_copies_and_not_each_other(shared, image_store, add):
    files = sorted(shared.glob("data/sensors/xray_baggage_yolo/*/images/*.jpg"))
    scans = list(image_store.pictures((Location.of(file), "xray") for file in files))
    assert len(lookalike_groups(image_store, scans)) == len(scans) == 180
    copies = [
        add(render(scan).transpose(n % 7).resize((224, 224)), f"{n}.jpg", quality=60)
        for n, scan in enumerate(scans)
    ]
    assert find_leaks(image_store, copies, scans).similar == list(zip(copies, scans, strict=True))
