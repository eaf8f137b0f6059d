import io
from pathlib import Path

import imagecodecs
import numpy as np
import pydicom
import pytest
from pydicom import Dataset, encaps, pixels, uid

from vsx_ray.config.sensors import Display
from vsx_ray.data.images import read_file, render_content
from vsx_ray.errors import VsxError
from vsx_ray.storage import Location

STORED = np.tile(np.arange(0, 1024, 4, dtype=np.uint16), (4, 1))
LEVELS = STORED // 4


def item(**tags):
    dataset = Dataset()
    dataset.update(tags)
    return dataset


def dicom(stored=STORED, photometric="MONOCHROME2", bits=12, **tags):
    dataset = item(SOPClassUID=uid.ComputedRadiographyImageStorage, **tags)
    dataset.set_pixel_data(stored, photometric, bits)
    file = io.BytesIO()
    dataset.save_as(file, enforce_file_format=True)
    return file.getvalue()


def grey(content, **display):
    return np.asarray(render_content(content, Display(**display), "x").image)[..., 0].astype(int)


def test_monochrome1_is_inverted():
    assert (grey(dicom()) == LEVELS).all()
    assert (grey(dicom(photometric="MONOCHROME1")) == 255 - LEVELS).all()


@pytest.mark.parametrize("photometric", ["MONOCHROME1", "MONOCHROME2"])
def test_an_inverse_presentation_is_inverted_once(photometric):
    assert (grey(dicom(photometric=photometric, PresentationLUTShape="INVERSE")) == 255 - LEVELS).all()


@pytest.mark.parametrize("function", ["LINEAR", "SIGMOID"])
@pytest.mark.parametrize("centre", [-3000, 3000])
def test_a_window_that_misses_the_data_is_refused(function, centre):
    content = dicom(WindowCenter=centre, WindowWidth=100, VOILUTFunction=function, PixelPaddingValue=0)
    with pytest.raises(VsxError, match=r"blank: its own DICOM window.*from 4 to 1020"):
        grey(content)
    assert np.ptp(grey(content, percentiles=(0, 100))) == 255


def test_12_bit_lossy_jpeg():
    dataset = pydicom.dcmread(io.BytesIO(dicom(np.stack([STORED] * 2))))
    dataset.file_meta.TransferSyntaxUID = uid.JPEGExtended12Bit
    frames = [imagecodecs.jpeg8_encode(each, level=100, bitspersample=12) for each in (STORED, 1020 - STORED)]
    dataset.add_new("PixelData", "OB", encaps.encapsulate(frames))
    dataset.save_as(file := io.BytesIO())
    assert np.abs(grey(file.getvalue(), frame=1) - (255 - LEVELS)).max() <= 1


def test_8_bit_levels_stay():
    stored = (LEVELS // 2).astype(np.uint8)
    assert (grey(dicom(stored, bits=8, RescaleSlope=1, RescaleIntercept=0)) == stored).all()
    assert (grey(dicom(stored, "MONOCHROME1", bits=8)) == 255 - stored).all()


@pytest.mark.parametrize("function", ["LINEAR", "LINEAR_EXACT", "SIGMOID"])
def test_rescale_then_first_window_as_pydicom_applies_them(function):
    window = {"WindowCenter": [40, 900], "WindowWidth": [80, 10], "VOILUTFunction": function}
    content = dicom(RescaleSlope=2, RescaleIntercept=-1000, **window)
    dataset = pydicom.dcmread(io.BytesIO(content))
    windowed = pixels.apply_voi_lut(pixels.apply_modality_lut(STORED, dataset), dataset)
    assert np.abs(grey(content) - 255 * (windowed + 1000) / (2 * 4095)).max() <= 0.501


def test_an_enhanced_files_window_is_found():
    window = {"WindowCenter": 128, "WindowWidth": 256}
    groups = [item(FrameVOILUTSequence=[item(**window)])]
    assert (grey(dicom(SharedFunctionalGroupsSequence=groups)) == np.minimum(STORED, 255)).all()


def test_a_look_up_table_is_applied():
    table = item()
    table.add_new("LUTDescriptor", "US", [1024, 0, 8])
    table.add_new("LUTData", "US", [value // 8 for value in range(1024)])
    assert (grey(dicom(VOILUTSequence=[table])) == STORED // 8).all()


def test_a_fixed_range_replaces_the_window_in_rescaled_units():
    content = dicom(RescaleSlope=1, RescaleIntercept=-1000, WindowCenter=0, WindowWidth=10)
    assert (grey(content, range=(-1000, -745)) == np.minimum(STORED, 255)).all()


def test_padding_is_missing():
    stored = np.vstack([STORED, np.full_like(STORED, 4095)])
    assert (grey(dicom(stored, PixelPaddingValue=4095)) == np.vstack([LEVELS, 0 * LEVELS])).all()


def test_a_frame_must_be_chosen():
    content = dicom(np.stack([STORED, STORED[:, ::-1]]))
    assert (grey(content, frame=1) == 255 - LEVELS).all()
    with pytest.raises(VsxError, match="2 frames"):
        grey(content)


@pytest.mark.parametrize("form", ["RLE", "bigendian", "implicit", "jp2klossless", "jpeg_ls_lossless"])
def test_compression_does_not_change_the_picture(form):
    samples = Path(pydicom.__file__).parent / "data" / "test_files"
    plain, other = (grey((samples / f"MR_small{end}.dcm").read_bytes()) for end in ("", f"_{form}"))
    assert (plain == other).all()


def test_a_real_monochrome1_chest_has_dark_lungs(shared):
    chest = grey(read_file(Location.of(shared / "data/formats/CR-MONO1-10-chest")))
    lung, spine = chest[150:250, 80:140].mean(), chest[300:400, 200:240].mean()
    assert lung + 50 < spine
