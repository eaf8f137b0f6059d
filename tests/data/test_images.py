import io
import struct
import zlib

import imagecodecs
import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from matplotlib import colormaps
from PIL import Image

from vsx_ray.config.sensors import Display
from vsx_ray.data.images import render_content
from vsx_ray.data.sensors import Sensors
from vsx_ray.errors import VsxError

LEVELS = np.tile(np.arange(256, dtype=np.uint8), (8, 1))
RAMP = 7000 + 4 * LEVELS.astype(np.uint16)


def saved(write):
    file = io.BytesIO()
    write(file)
    return file.getvalue()


def npy(array):
    return saved(lambda file: np.save(file, array))


def tiff(array, **options):
    return saved(lambda file: tifffile.imwrite(file, array, **options))


def pillow(image, kind="PNG", **options):
    return saved(lambda file: image.save(file, kind, **options))


def shown(content, **display):
    image = render_content(content, Display(**display), "x").image
    assert image.mode == "RGB"
    return np.asarray(image)


def grey(content, **display):
    pixels = shown(content, **display)
    assert (pixels == pixels[..., :1]).all()
    return pixels[..., 0]


RAMPS = {
    "png": pillow(Image.fromarray(RAMP)),
    "png, three equal channels": imagecodecs.png_encode(np.dstack([RAMP] * 3)),
    "png with alpha": imagecodecs.png_encode(np.dstack([RAMP, np.full_like(RAMP, 65535)])),
    "pgm": pillow(Image.fromarray(RAMP), "PPM"),
    "ppm": b"P6\n# made here\n256 8\n65535\n" + np.dstack([RAMP] * 3).astype(">u2").tobytes(),
    "jpeg 2000": imagecodecs.jpeg2k_encode(RAMP, level=0),
    "jpeg 2000, colour": imagecodecs.jpeg2k_encode(np.dstack([RAMP] * 3), level=0),
    "jpeg 2000, bare, 13 bits": imagecodecs.jpeg2k_encode(
        np.dstack([RAMP] * 3), level=0, codecformat="j2k", bitspersample=13
    ),
    "avif, 12 bits": imagecodecs.avif_encode(RAMP - 6000, level=100, bitspersample=12),
    "tiff, lzw": tiff(RAMP, compression="lzw"),
    "tiff, big-endian": tiff(RAMP, byteorder=">"),
    "tiff, signed": tiff(RAMP.astype(np.int16) - 7500),
    "tiff, float": tiff(RAMP.astype(np.float32) / 25),
    "tiff, white is zero": tiff(65535 - RAMP, photometric="miniswhite"),
    "tiff, planar colour": tiff(np.stack([RAMP] * 3), photometric="rgb", planarconfig="separate"),
    "npy, float": npy(RAMP / 1e6),
    "npy, half": npy(LEVELS.astype(np.float16) * 200),
    "npy, big-endian": npy(RAMP.astype(">u2")),
    "npy, batch axes": npy(RAMP[None, None]),
    "npy, complex": npy(RAMP * np.exp(1j * LEVELS)),
    "npy, large offset": npy(RAMP.astype(np.int64) + 2**40),
}


@pytest.mark.parametrize("name", RAMPS)
def test_a_ramp_keeps_all_its_levels(name):
    assert (grey(RAMPS[name]) == LEVELS).all()


@pytest.mark.parametrize(
    "encode", [npy, tiff, lambda a: pillow(Image.fromarray(a)), lambda a: pillow(Image.fromarray(a), "BMP")]
)
@pytest.mark.parametrize("shape", [(6, 7), (6, 7, 3)])
def test_8_bit_pictures_pass_unchanged_whatever_the_range(encode, shape):
    pixels = np.random.default_rng(0).integers(90, 120, shape, dtype=np.uint8)
    assert (shown(encode(pixels), range=(7000, 8000), missing=100) == np.atleast_3d(pixels)).all()


def test_dead_and_hot_pixels_do_not_set_the_range():
    frame = RAMP.copy()
    frame[0, 10:12] = 0, 65535
    levels = grey(npy(frame))
    assert levels[0, 10:12].tolist() == [0, 255]
    assert (levels[1:] == LEVELS[1:]).all()


def test_a_small_warm_target_keeps_its_detail():
    frame = np.tile(np.arange(7000, 7100, dtype=np.uint16), (100, 1))
    frame[0, :3] = 7110, 7125, 7140
    levels = grey(npy(frame))
    assert levels[1:].max() < levels[0, 0] < levels[0, 1] < levels[0, 2] == 255


def test_a_lone_object_on_a_flat_background_shows():
    frame = np.full((50, 50), 300.0)
    frame[0, :2] = 305, 310
    assert grey(npy(frame))[0, :3].tolist() == [128, 255, 0]


@pytest.mark.parametrize("hole", [0, np.nan, np.inf])
@pytest.mark.parametrize("style", [{}, {"invert": True}, {"colormap": "viridis"}])
def test_missing_readings_are_black_and_leave_the_rest_alone(hole, style):
    depth = RAMP.astype(np.float32)
    depth[:6] = hole
    pixels = shown(npy(depth), missing=0, **style)
    assert not pixels[:6].any()
    assert (pixels[6:] == shown(npy(RAMP), **style)[6:]).all()


@pytest.mark.parametrize("tag", ["-9999", "-3.4028234663852886e+38", "3.4028235e+38", "-5,5", "nan"])
def test_a_geotiffs_own_nodata_value_is_missing_and_its_zeros_are_not(tag, caplog):
    heights = LEVELS.astype(np.float32) - 100
    heights[:6] = float(tag.replace(",", "."))
    content = tiff(heights, extratags=[(42113, "s", 0, tag)])
    assert (grey(content) == np.vstack([0 * LEVELS[:6], LEVELS[6:]])).all()
    assert "from -100 to 155; 75.0% missing" in render_content(content, Display(), "x").note
    assert not caplog.records


def test_a_nodata_value_that_the_type_cannot_hold_marks_nothing():
    assert (
        "missing"
        not in render_content(tiff(RAMP - 7000, extratags=[(42113, "s", 0, "-9999")]), Display(), "x").note
    )


@pytest.mark.parametrize("rows", [1, 30])
@pytest.mark.parametrize("display", [{}, {"percentiles": (0, 100)}, {"scale": "auto"}])
@pytest.mark.parametrize(
    "markers",
    [
        [65535],
        [9999],
        [0],
        [-9999],
        [123456],
        [-3.4e38],
        [-1.7e308],
        [0, 65535],
        [65534, 65535],
        [-9999, -32768],
    ],
    ids=str,
)
def test_an_untagged_marker_never_takes_the_range(markers, display, rows):
    frame = np.vstack([RAMP, *(np.full((rows, 256), float(marker)) for marker in markers)])
    levels = grey(npy(frame), **display)
    assert (levels[:8] == LEVELS).all()
    assert (levels[8:] == 255 * (frame[8:] > 8020)).all()


def test_a_marker_is_found_past_the_stray_values_that_resampling_leaves():
    frame = np.vstack([RAMP, np.full_like(RAMP, 65535)])
    frame[8, :5] = 20000, 30000, 40000, 50000, 60000
    assert (grey(npy(frame))[:8] == LEVELS).all()


@pytest.mark.parametrize(
    "frame",
    [
        np.vstack([RAMP, np.full_like(RAMP, 15000)]),
        np.vstack([RAMP, RAMP + 50000]),
        np.vstack([RAMP - 5000, 0 * RAMP]),
        np.repeat([[20.0, 21, 80]], 9, axis=0),
        np.repeat([[0.0, 65535]], 9, axis=0),
    ],
    ids=["flat hot plate", "far hot object", "black border", "flat areas", "mask"],
)
def test_real_extremes_are_not_taken_for_markers(frame):
    assert np.abs(grey(npy(frame)) - (frame - frame.min()) / np.ptp(frame) * 255).max() <= 0.501


def test_several_values_can_be_missing():
    frame = np.vstack([RAMP, 0 * RAMP + 6999, 0 * RAMP + 8021])
    assert (grey(npy(frame), missing=[6999, 8021]) == np.vstack([LEVELS, 0 * LEVELS, 0 * LEVELS])).all()


@pytest.mark.parametrize("noise", [0, 3])
@pytest.mark.parametrize("far", [(2500, 2600), (4000, 9000), (3000, 60000)])
@pytest.mark.parametrize("far_rows", [4, 36])
def test_a_far_region_leaves_near_things_and_holes_distinct(far, far_rows, noise):
    depth = np.random.default_rng(0).normal(900, noise, (100, 100))
    depth[60:75, 20:50] -= 50
    depth[:far_rows] = np.repeat(far, 50) + np.arange(100)
    depth[90:] = 0
    levels = np.asarray(render_content(npy(depth), Sensors()["depth"].display, "x").image)[..., 0]
    holes, box, table, beyond = levels[90:], levels[60:75, 20:50], levels[40:60], levels[:far_rows]
    assert holes.max() == 0
    assert 40 < box.mean() < table.mean() - 40 < beyond.mean() - 40


def test_an_evenly_filled_depth_map_stays_linear():
    assert (grey(npy(RAMP), scale="auto") == LEVELS).all()


@pytest.mark.parametrize(("order", "scale"), [("<", b"-1.0"), (">", b"1")])
def test_colour_pfm_runs_from_the_bottom_up(order, scale):
    pixels = np.random.default_rng(0).permutation(np.arange(768) % 256).reshape(8, 32, 3)
    assert (shown(b"PF\n32 8\n%s\n" % scale + pixels[::-1].astype(f"{order}f4").tobytes()) == pixels).all()


@pytest.mark.parametrize("options", [{}, {"progressive": True}, {"restart_marker_rows": 1}], ids=str)
def test_a_jpeg_without_its_end_marker_renders_only_if_whole(options):
    noise = np.random.default_rng(0).integers(0, 256, (48, 48, 3), dtype=np.uint8)
    whole = pillow(Image.fromarray(noise), "JPEG", **options)
    for ending in (b"", b"\xff", bytes(100)):
        assert (shown(whole[:-2] + ending) == shown(whole)).all()
    restart = whole.rfind(b"\xff\xd1")
    for end in (-8, -200, *([restart, restart + 2] if "restart_marker_rows" in options else [])):
        with pytest.raises(VsxError, match="truncated"):
            shown(whole[:end])


@pytest.mark.parametrize(
    ("display", "expected"),
    [
        ({"range": (0, 255)}, [1, 10, 100, 255, 255]),
        ({"range": (0, 255), "invert": True}, [254, 245, 155, 0, 0]),
        ({"range": (1, 1000), "scale": "log"}, [0, 85, 170, 255, 255]),
        ({"percentiles": (25, 75)}, [0, 0, 23, 255, 255]),
    ],
)
def test_display_rules(display, expected):
    assert grey(npy(np.array([[1.0, 10, 100, 1000, 10000]])), **display)[0].tolist() == expected


@pytest.mark.parametrize("content", [npy(RAMP), pillow(Image.fromarray(LEVELS))], ids=["16", "8"])
def test_a_colour_map_colours_grey_images(content):
    assert (shown(content, colormap="inferno") == colormaps["inferno"](LEVELS, bytes=True)[..., :3]).all()


def test_a_colour_map_leaves_false_colour_pictures_alone():
    assert (shown(pillow(Image.new("RGB", (2, 2), (9, 8, 7))), colormap="inferno") == (9, 8, 7)).all()


def test_rotated_bits():
    assert (grey(npy((RAMP * 2 << 3) | (RAMP * 2 >> 13)), rotate_bits=3) == LEVELS).all()


CUBE = np.dstack([RAMP, RAMP * 0, RAMP[:, ::-1], RAMP * 0, RAMP * 3])


def pages(cube):
    def write(file):
        with tifffile.TiffWriter(file) as writer:
            for band in np.moveaxis(cube, 2, 0):
                writer.write(band)

    return saved(write)


@pytest.mark.parametrize(
    ("content", "axis"),
    [
        (npy(CUBE), "last"),
        (npy(np.moveaxis(CUBE, 2, 0)), "first"),
        (tiff(CUBE, photometric="minisblack", planarconfig="contig"), "last"),
        (tiff(np.moveaxis(CUBE, 2, 0), photometric="minisblack"), "last"),
        (pages(CUBE), "last"),
    ],
    ids=["npy", "npy, bands first", "tiff", "tiff stack", "tiff pages"],
)
def test_three_bands_of_a_cube_are_stretched_separately(content, axis):
    assert (
        shown(content, bands=(4, 2, 0), band_axis=axis) == np.dstack([LEVELS, 255 - LEVELS, LEVELS])
    ).all()
    with pytest.raises(VsxError, match=r"5 bands.*display\.bands"):
        shown(content, band_axis=axis)


@pytest.mark.parametrize("orientation", [3, 6, 8])
def test_orientation_is_applied_once(orientation):
    exif = Image.Exif()
    exif[274] = orientation
    upright = np.rot90(LEVELS, {3: 2, 6: -1, 8: 1}[orientation])
    tag = [(274, "H", 1, orientation)]
    for content in (
        pillow(Image.fromarray(LEVELS), "JPEG", exif=exif, quality=100),
        pillow(Image.fromarray(RAMP), exif=exif),
        tiff(RAMP, extratags=tag),
        tiff(LEVELS, extratags=tag),
    ):
        assert np.abs(grey(content).astype(int) - upright).max() <= 1
        rendered = render_content(content, Display(), "x")
        assert not rendered.image.getexif()
        assert rendered.orientation == orientation


def palette_image():
    image = Image.new("P", (4, 4), 1)
    image.putpalette([0, 0, 0, 200, 100, 50])
    return image


@pytest.mark.parametrize(
    ("content", "colour"),
    [
        (pillow(palette_image()), (200, 100, 50)),
        (pillow(palette_image(), "TIFF"), (200, 100, 50)),
        (pillow(Image.new("RGBA", (4, 4), (200, 100, 50, 255))), (200, 100, 50)),
        (pillow(Image.new("RGBA", (4, 4), (0, 0, 0, 128)), "TIFF"), (127, 127, 127)),
        (pillow(Image.new("LA", (4, 4), (0, 51))), (204, 204, 204)),
        (pillow(Image.new("CMYK", (8, 8), (0, 255, 255, 0)), "JPEG"), (255, 0, 0)),
        (pillow(Image.new("CMYK", (8, 8), (0, 255, 255, 0)), "TIFF"), (255, 0, 0)),
        (pillow(Image.new("1", (4, 4), 1), "TIFF"), (255, 255, 255)),
    ],
    ids=lambda value: "" if isinstance(value, bytes) else None,
)
def test_palette_alpha_and_cmyk(content, colour):
    assert (shown(content) == colour).all()


@given(arrays(np.float32, (4, 6), elements=st.floats(width=32)).filter(lambda a: np.isfinite(a).any()))
def test_a_higher_reading_is_never_darker(values):
    present = np.isfinite(values)
    levels = grey(npy(values))[present].astype(int)
    assert (np.diff(levels[np.argsort(values[present])]) >= 0).all()


def png_claiming(width, height):
    content = bytearray(pillow(Image.new("L", (1, 1))))
    content[16:24] = struct.pack(">II", width, height)
    content[29:33] = struct.pack(">I", zlib.crc32(content[12:29]))
    return bytes(content)


def npy_claiming(*shape):
    header = {"descr": "<f4", "fortran_order": False, "shape": shape}
    return saved(lambda file: np.lib.format.write_array_header_1_0(file, header))


REFUSALS = {
    "is empty": (b"", {}),
    "not a PNG": (b"<html>", {}),
    "Git LFS": (b"version https://git-lfs.github.com/spec/v1", {}),
    "damaged": (RAMPS["tiff, float"][:400], {}),
    "truncated": (pillow(Image.fromarray(LEVELS), "JPEG")[:-40], {}),
    "over the limit of 89,000,000 pixels": (png_claiming(50_000, 50_000), {}),
    "20000 x 30000 is over the limit": (npy_claiming(30_000, 20_000), {}),
    "limit of 1,000,000,000 readings": (npy_claiming(3000, 3000, 200), {}),
    "not an image": (npy(np.arange(5)), {}),
    "not numbers": (npy(np.array([["a", "b"]] * 2)), {}),
    "band_axis: first": (npy(np.ones((3, 8, 8))), {}),
    "band 7, but it has 0 to 4": (npy(CUBE), {"bands": (7,)}),
    "every reading in it is missing": (npy(RAMP * 0), {"missing": 0}),
    "7000 to 8020, all outside": (npy(RAMP), {"range": (15, 40)}),
    "blank: .*range of 0 to 1e.09 gives one level": (npy(RAMP), {"range": (0, 1e9)}),
    "blank: display.bands .1. holds one value": (npy(CUBE), {"bands": (1,)}),
    "blank: its alpha is 0": (pillow(Image.fromarray(np.dstack([LEVELS, 0 * LEVELS]))), {}),
    "alpha is 0 everywhere": (pillow(palette_image(), transparency=1), {}),
    "blank: its transparent parts": (pillow(Image.fromarray(np.dstack([LEVELS | 255, LEVELS]))), {}),
    "each is marked as transparent": (imagecodecs.png_encode(np.dstack([RAMP, 0 * RAMP])), {}),
    "each is 0 or less, on a log scale": (npy(-1.0 * RAMP), {"scale": "log"}),
    "30000 x 20000 is over the limit": (b"PF 30000 20000 -1\n", {}),
    "needs 16-bit": (npy(RAMP / 2), {"rotate_bits": 3}),
}


@pytest.mark.parametrize("message", REFUSALS)
def test_refusals_name_the_cause(message):
    content, display = REFUSALS[message]
    with pytest.raises(VsxError, match=f"cannot read image x: .*{message}"):
        shown(content, **display)


@pytest.mark.parametrize(
    ("name", "sensor", "size"),
    [
        ("thermal_16bit.tiff", "thermal", (640, 512)),
        ("flir_ax8_radiometric.jpg", "thermal", (640, 480)),
        ("depth_16bit_bit_rotated.png", "depth", (640, 480)),
        ("CR-MONO1-10-chest", "X-ray", (440, 440)),
        ("mono2_jpeg_8bit.dcm", "xray", (1024, 1024)),
        ("exif_orientation_6.jpg", "rgb", (1800, 1200)),
    ],
)
def test_render_command_on_real_files(shared, vsx, tmp_path, name, sensor, size):
    assert vsx("render", shared / "data/formats" / name, "--sensor", sensor, "-o", tmp_path / "o.png")[0] == 0
    image = Image.open(tmp_path / "o.png")
    assert image.size == size
    assert len(np.unique(image)) > 200


def test_render_command_uses_a_declared_sensor(vsx, tmp_path):
    np.save(tmp_path / "a.npy", np.array([[10.0, 20.0]]))
    (tmp_path / "s.yaml").write_text("sensors: {SAR: {display: {range: [0, 255]}}}")
    arguments = ("render", tmp_path / "a.npy", "--sensor", "sar", "-o", tmp_path / "o.png")
    assert "default display rule" in vsx(*arguments)[1]
    assert "shown from 0 to 255" in vsx(*arguments, "--sensors", tmp_path / "s.yaml")[1]
    assert np.asarray(Image.open(tmp_path / "o.png"))[0, :, 0].tolist() == [10, 20]


def test_render_command_never_overwrites_the_sensor_file(vsx, tmp_path):
    file = tmp_path / "a.png"
    file.write_bytes(RAMPS["png"])
    assert vsx("render", file, "--sensor", "depth", "-o", file)[0] == 2
    assert file.read_bytes() == RAMPS["png"]
