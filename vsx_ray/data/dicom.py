"""DICOM files, shown as a radiologist's viewer would."""

import io
from collections.abc import Callable

import numpy as np
import pydicom
from pydicom import encaps, pixels, uid

from vsx_ray.config.sensors import Display
from vsx_ray.data.levels import Readings
from vsx_ray.data.limits import check_image_size
from vsx_ray.errors import VsxError

# By (implicit VR, little-endian), for old files without the header that names their syntax.
_SYNTAXES = {
    (True, True): uid.ImplicitVRLittleEndian,
    (False, True): uid.ExplicitVRLittleEndian,
    (False, False): uid.ExplicitVRBigEndian,
}


def decode_dicom(content: bytes, display: Display) -> Readings:
    dataset = pydicom.dcmread(io.BytesIO(content), force=True)
    if "Rows" not in dataset:
        raise VsxError("this DICOM file holds no image")
    frames = int(dataset.get("NumberOfFrames") or 1)
    check_image_size(dataset.Columns, dataset.Rows, frames * dataset.SamplesPerPixel)
    if not dataset.file_meta.get("TransferSyntaxUID"):
        implicit, little_endian = dataset.original_encoding
        dataset.file_meta.TransferSyntaxUID = _SYNTAXES[bool(implicit), bool(little_endian)]

    frame = display.frame or 0
    if frames > 1 and display.frame is None:
        raise VsxError(f"it has {frames} frames; choose one, from 0, with the sensor's display.frame")
    if frame >= frames:
        raise VsxError(f"display.frame asks for frame {frame}, but it has 0 to {frames - 1}")
    stored = _stored(dataset, frame, frames)

    if dataset.PhotometricInterpretation == "PALETTE COLOR":
        stored = pixels.apply_color_lut(stored, dataset)[..., :3]
    if stored.ndim == 3:
        return Readings(stored, colour=True)

    _adopt_functional_groups(dataset, frame)
    is_rescaled = (dataset.get("RescaleSlope") or 1, dataset.get("RescaleIntercept") or 0) != (1, 0)
    values = (
        pixels.apply_modality_lut(stored, dataset)
        if is_rescaled or "ModalityLUTSequence" in dataset
        else stored
    )
    window, curve = None, None
    if not (display.range or display.percentiles or display.scale == "log"):
        window, curve = _window(dataset)
    if window is None and dataset.get("BitsStored", 8) < 8 and values is stored:
        window = (0, 2**dataset.BitsStored - 1)
    return Readings(
        values[..., None],
        absent=_padding(stored, dataset),
        window=window,
        curve=curve,
        # Together they say the same thing twice, and do not cancel: DICOM PS3.3 C.8.11.3.
        low_is_white=dataset.PhotometricInterpretation == "MONOCHROME1"
        or dataset.get("PresentationLUTShape") == "INVERSE",
    )


def _stored(dataset: pydicom.Dataset, frame: int, frames: int) -> np.ndarray:
    if dataset.file_meta.TransferSyntaxUID != uid.JPEGExtended12Bit or dataset.BitsStored <= 8:
        return pixels.pixel_array(dataset, index=frame)
    # Neither Pillow nor GDCM, through which pydicom decodes, reads 12-bit lossy JPEG.
    from imagecodecs import jpeg8_decode

    bands = (dataset.SamplesPerPixel,) if dataset.SamplesPerPixel > 1 else ()
    # With `out`, a JPEG larger than the size that was checked is refused.
    out = np.empty((dataset.Rows, dataset.Columns, *bands), np.uint16)
    return jpeg8_decode(encaps.get_frame(dataset.PixelData, frame, number_of_frames=frames), out=out)


def _adopt_functional_groups(dataset: pydicom.Dataset, frame: int) -> None:
    """Enhanced files keep rescale and window in nested groups, where pydicom does not look."""
    shared = dataset.get("SharedFunctionalGroupsSequence", [])[:1]
    own = dataset.get("PerFrameFunctionalGroupsSequence", [])[frame : frame + 1]
    for group in (*shared, *own):
        for name in ("PixelValueTransformationSequence", "FrameVOILUTSequence"):
            for item in group.get(name, [])[:1]:
                dataset.update(item)


def _window(
    dataset: pydicom.Dataset,
) -> tuple[tuple[float, float] | None, Callable[[np.ndarray], np.ndarray] | None]:
    """The file's first look-up table or window: what is black and white, and any curve to apply first."""
    if dataset.get("VOILUTSequence"):
        descriptor = dataset.VOILUTSequence[0].LUTDescriptor
        entries, first, depth = descriptor
        # pydicom 3.0 holds indices in the type of the table's output, where they wrap around.
        descriptor[2] = 16
        table = pixels.apply_voi_lut(first + np.arange(entries or 2**16), dataset)
        return (0, 2**depth - 1), lambda values: table.take(
            np.rint(values).astype(np.int64) - first, mode="clip"
        )
    if dataset.get("WindowCenter") is None or dataset.get("WindowWidth") is None:
        return None, None
    centre, width = (float(np.ravel(dataset.get(name))[0]) for name in ("WindowCenter", "WindowWidth"))
    if width <= 0:
        return None, None
    # The three functions of DICOM PS3.3 C.11.2.1.
    match dataset.get("VOILUTFunction"):
        case "SIGMOID":
            return (-1, 1), lambda values: np.tanh(2 * (values - centre) / width)
        case "LINEAR_EXACT":
            return (centre - width / 2, centre + width / 2), None
        case _:
            return (centre - width / 2, centre + width / 2 - 1), None


def _padding(stored: np.ndarray, dataset: pydicom.Dataset) -> np.ndarray | None:
    first = dataset.get("PixelPaddingValue")
    if first is None:
        return None
    last = dataset.get("PixelPaddingRangeLimit")
    low, high = sorted((first, first if last is None else last))
    return (stored >= low) & (stored <= high)
