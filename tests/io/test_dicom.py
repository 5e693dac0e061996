import copy
import io

import cv2
import imagecodecs
import numpy as np
import pytest
from dicom_helpers import encapsulate_jpeg, encode_jpeg, make_dataset, save_dataset
from PIL import Image
from pydicom import Dataset, dcmread, uid
from pydicom.data import get_testdata_file
from pydicom.pixels import convert_color_space

from funduscope.core.errors import InputError
from funduscope.io.dicom import read_tags
from funduscope.io.photograph import read_photograph


@pytest.fixture(scope="module")
def rgb(retina):
    return cv2.resize(retina, (96, 80), interpolation=cv2.INTER_AREA)


def save_and_read(dataset, tmp_path):
    return read_photograph(save_dataset(dataset, tmp_path / "IM0001"))


def compute_mean_error(first, second):
    return np.abs(first.astype(int) - second).mean()


@pytest.mark.parametrize(
    "syntax", [None, uid.RLELossless, uid.JPEGLSLossless, uid.JPEG2000Lossless]
)
@pytest.mark.parametrize("bit_depth", [8, 12, 16])
def test_lossless_transfer_syntaxes_decode_to_identical_pixels(syntax, bit_depth, rgb, tmp_path):
    samples = rgb if bit_depth == 8 else rgb.astype(np.uint16) << (bit_depth - 8)
    dataset = make_dataset(samples, uid.OphthalmicPhotography16BitImageStorage, bit_depth)
    if syntax:
        dataset.compress(syntax)
    assert np.array_equal(save_and_read(dataset, tmp_path).rgb, rgb)


def test_encapsulated_jpeg_decodes_like_a_jpeg_file(rgb, tmp_path):
    dataset = encapsulate_jpeg(make_dataset(rgb, uid.VLPhotographicImageStorage), encode_jpeg(rgb))
    assert np.array_equal(
        save_and_read(dataset, tmp_path).rgb, Image.open(io.BytesIO(encode_jpeg(rgb)))
    )


def test_colour_space_is_converted_exactly_once(rgb, tmp_path):
    raw = make_dataset(
        convert_color_space(rgb, "RGB", "YBR_FULL"), uid.SecondaryCaptureImageStorage
    )
    raw.PhotometricInterpretation = "YBR_FULL"
    untransformed = encapsulate_jpeg(make_dataset(rgb), encode_jpeg(rgb, keep_rgb=True), "RGB")
    mislabelled = encapsulate_jpeg(make_dataset(rgb), encode_jpeg(rgb), "RGB")
    for dataset in (raw, untransformed, mislabelled):
        assert compute_mean_error(save_and_read(dataset, tmp_path).rgb, rgb) < 4


@pytest.mark.parametrize("kind", ["jpeg_gdcm", "dcmtk_+eb+cr", "dcmtk_+eb+cy+np", "gdcm_KY"])
def test_files_from_other_toolkits_decode_to_correct_colours(kind):
    expected = dcmread(get_testdata_file("SC_rgb_rle.dcm", download=False)).pixel_array
    path = get_testdata_file(f"SC_rgb_{kind}.dcm", download=False)
    assert compute_mean_error(read_photograph(path).rgb, expected) < 4


def test_palette_is_applied(rgb, tmp_path):
    image = Image.fromarray(rgb).quantize()
    dataset = make_dataset(rgb)
    dataset.set_pixel_data(np.asarray(image), "PALETTE COLOR", 8)
    palette = np.array(image.getpalette(), "<u2").reshape(-1, 3) * 257
    for name, column in zip(("Red", "Green", "Blue"), palette.T, strict=True):
        dataset.add_new(f"{name}PaletteColorLookupTableDescriptor", "US", [len(column), 0, 16])
        dataset.add_new(f"{name}PaletteColorLookupTableData", "OW", column.tobytes())
    assert np.array_equal(save_and_read(dataset, tmp_path).rgb, image.convert("RGB"))


def test_file_without_preamble_is_decoded(rgb, tmp_path):
    path = save_dataset(make_dataset(rgb), tmp_path / "bare.DCM")
    path.write_bytes(path.read_bytes()[132:])
    assert np.array_equal(read_photograph(path).rgb, rgb)
    assert read_tags(path, ["PatientID"]) == {"PatientID": "QX7731"}


@pytest.mark.parametrize(
    ("attributes", "eye", "size"),
    [
        ({"ImageLaterality": "L", "PixelSpacing": [0.01, 0.01]}, "left", 0.01),
        ({"Laterality": "R", "PixelSpacing": [0, 0]}, "right", None),
        ({"ImageLaterality": "B", "PixelSpacing": [0.01, 0.02]}, None, None),
        ({"ImageLaterality": "", "PixelSpacing": None}, None, None),
    ],
)
def test_laterality_and_plausible_pixel_spacing_are_read(attributes, eye, size, rgb, tmp_path):
    decoded = save_and_read(make_dataset(rgb, **attributes), tmp_path)
    assert (decoded.eye, decoded.pixel_size_mm) == (eye, size)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("syntax", [None, uid.JPEGLSLossless, uid.JPEG2000Lossless, "jpeg"])
def test_truncated_file_is_rejected(syntax, rgb, tmp_path):
    dataset = make_dataset(rgb)
    if syntax == "jpeg":
        encapsulate_jpeg(dataset, encode_jpeg(rgb))
    elif syntax:
        dataset.compress(syntax)
    path = save_dataset(dataset, tmp_path / "cut.dcm")
    content = path.read_bytes()
    for length in (140, 500, len(content) // 2, len(content) - 100):
        path.write_bytes(content[:length])
        with pytest.raises(InputError, match="cut off"):
            read_photograph(path)


def test_truncated_frame_in_complete_file_is_rejected(rgb, tmp_path):
    with pytest.raises(InputError, match="cut off"):
        save_and_read(
            encapsulate_jpeg(make_dataset(rgb), encode_jpeg(rgb)[:-500] + b"\xff\xd9"), tmp_path
        )


@pytest.mark.parametrize(
    ("attributes", "cause"),
    [
        ({"PhotometricInterpretation": "MONOCHROME2"}, "grey"),
        ({"NumberOfFrames": 5}, "5 frames"),
        ({"Rows": 20_000, "Columns": 20_000}, "120 megapixels"),
    ],
)
def test_grayscale_multiframe_and_oversized_images_are_rejected(attributes, cause, rgb, tmp_path):
    with pytest.raises(InputError, match=cause):
        save_and_read(make_dataset(rgb, **attributes), tmp_path)


@pytest.mark.parametrize("used_bits", [8, 10, 12, 14])
def test_16_stored_bits_are_scaled_by_the_bits_in_use(used_bits, rgb):
    dataset = make_dataset(rgb.astype(np.uint16) << (used_bits - 8), bits=16)
    assert np.array_equal(read_photograph(dataset).rgb, rgb)


def test_dark_image_keeps_its_stated_depth(rgb):
    dataset = make_dataset(rgb.astype(np.uint16) << 2, bits=12)
    assert np.array_equal(read_photograph(dataset).rgb, rgb >> 2)


def strip_jfif(content):
    return content[:2] + content[20:] if content[6:10] == b"JFIF" else content


def add_adobe_marker(content, transform):
    return content[:2] + b"\xff\xee\0\x0eAdobe\0\x64\0\0\0\0" + bytes([transform]) + content[2:]


def test_jpeg_stream_overrides_an_rgb_label_only_with_evidence(rgb):
    full_chroma = strip_jfif(encode_jpeg(rgb, subsampling=0))
    unmarked_rgb = strip_jfif(imagecodecs.jpeg8_encode(rgb, colorspace="YCbCr", subsampling="444"))
    subsampled = strip_jfif(encode_jpeg(rgb, subsampling=1))
    for frame in (subsampled, add_adobe_marker(full_chroma, 1), unmarked_rgb):
        dataset = encapsulate_jpeg(make_dataset(rgb), bytes(frame), "RGB")
        assert compute_mean_error(read_photograph(dataset).rgb, rgb) < 4


@pytest.mark.parametrize("photometric", ["RGB", "YBR_FULL"])
@pytest.mark.parametrize("has_jfif", [False, True])
@pytest.mark.parametrize("bit_depth", [8, 12])
def test_lossless_jpeg_follows_the_label(bit_depth, has_jfif, photometric, rgb):
    samples = convert_color_space(rgb, "RGB", photometric)
    if bit_depth > 8:
        samples = samples.astype(np.uint16) << (bit_depth - 8)
    frame = bytes(imagecodecs.jpeg8_encode(samples, lossless=True, bitspersample=bit_depth))
    header = encode_jpeg(rgb)[: 20 if has_jfif else 2]
    frame = header + frame[frame.index(b"\xff\xc3") :]
    dataset = make_dataset(samples, bits=bit_depth)
    encapsulate_jpeg(dataset, frame, photometric, uid.JPEGLosslessSV1)
    assert compute_mean_error(read_photograph(dataset).rgb, rgb) < 1


@pytest.mark.parametrize("photometric", ["RGB", "YBR_FULL"])
def test_zeroed_tail_is_rejected(photometric, rgb):
    dataset = make_dataset(convert_color_space(rgb, "RGB", photometric))
    dataset.PhotometricInterpretation = photometric
    dataset.PixelData = dataset.PixelData[:-5000] + bytes(5000)
    with pytest.raises(InputError, match=r"damaged.*zeroed"):
        read_photograph(dataset)


@pytest.mark.parametrize("keyword", ["ColorSpace", "ICCProfile"])
def test_colour_space_is_converted_to_srgb(keyword, rgb):
    profile = imagecodecs.cms_profile("adobergb")
    samples = imagecodecs.cms_transform(rgb, imagecodecs.cms_profile("srgb"), profile)
    dataset = make_dataset(samples, **{keyword: profile if keyword == "ICCProfile" else "ADOBERGB"})
    assert (
        compute_mean_error(read_photograph(dataset).rgb, rgb) < 1 < compute_mean_error(samples, rgb)
    )


@pytest.mark.parametrize("groups_keyword", ["Shared", "PerFrame"])
def test_functional_groups_give_pixel_spacing_and_laterality(groups_keyword, rgb):
    groups, measures, anatomy = Dataset(), Dataset(), Dataset()
    measures.PixelSpacing, anatomy.FrameLaterality = [0.02, 0.02], "L"
    groups.PixelMeasuresSequence, groups.FrameAnatomySequence = [measures], [anatomy]
    dataset = make_dataset(rgb, **{f"{groups_keyword}FunctionalGroupsSequence": [groups]})
    decoded = read_photograph(dataset)
    assert (decoded.pixel_size_mm, decoded.eye) == (0.02, "left")


def test_dataset_and_bytes_decode_like_the_file_and_stay_unchanged(rgb, tmp_path):
    dataset = make_dataset(rgb, ImageLaterality="R")
    content = save_dataset(dataset, tmp_path / "a.dcm").read_bytes()
    del dataset.file_meta
    original = copy.deepcopy(dataset)
    for source in (dataset, content, content[132:]):
        decoded = read_photograph(source)
        assert np.array_equal(decoded.rgb, rgb) and decoded.eye == "right"
    assert dataset == original and not hasattr(dataset, "file_meta")


def test_invalid_or_unsupported_header_error_names_the_attribute(rgb):
    video = encapsulate_jpeg(make_dataset(rgb), encode_jpeg(rgb), syntax=uid.MPEG2MPML)
    widefield_class = uid.WideFieldOphthalmicPhotography3DCoordinatesImageStorage
    for dataset, cause in (
        (make_dataset(rgb, SamplesPerPixel=1), "Samples per Pixel is 1"),
        (make_dataset(rgb, PhotometricInterpretation="HSV"), "'HSV' is not supported"),
        (video, "MPEG2.* is not supported"),
        (make_dataset(rgb, widefield_class), "widefield"),
        (
            encapsulate_jpeg(make_dataset(rgb), encode_jpeg(rgb[:40])),
            r"JPEG data has \(40, 96, 3\)",
        ),
    ):
        with pytest.raises(InputError, match=cause):
            read_photograph(dataset)


def test_high_bit_above_bits_stored_is_honoured(rgb):
    dataset = make_dataset(rgb.astype(np.uint16) << 8, bits=16, BitsStored=12, HighBit=15)
    assert np.array_equal(read_photograph(dataset).rgb, rgb)
