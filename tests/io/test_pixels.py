"""Bit depths and colour spaces, through `read_photograph`."""

import io

import cv2
import imagecodecs
import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from PIL import ExifTags, Image, PngImagePlugin

from funduscope.io.colour_profiles import get_named_profile
from funduscope.io.photograph import read_photograph


@pytest.fixture(scope="module")
def rgb(retina):
    return cv2.resize(retina, (96, 80), interpolation=cv2.INTER_AREA)


def encode_tiff(samples, **options):
    tifffile.imwrite(file := io.BytesIO(), samples, photometric="rgb", **options)
    return file.getvalue()


def encode_ppm(samples, max_value):
    header = b"P6 %d %d %d\n" % (*samples.shape[1::-1], max_value)
    return header + samples.astype(">u2" if max_value > 255 else "u1").tobytes()


def encode_png(samples, significant_bits=None):
    content = bytes(imagecodecs.png_encode(samples))
    chunk = io.BytesIO()
    if significant_bits:
        PngImagePlugin.putchunk(chunk, b"sBIT", bytes([significant_bits] * 3))
    return content[:33] + chunk.getvalue() + content[33:]  # after IHDR


def encode_with_pillow(samples, image_format="PNG", **options):
    Image.fromarray(samples).save(file := io.BytesIO(), image_format, **options)
    return file.getvalue()


def compute_mean_error(source, expected):
    return np.abs(read_photograph(source).rgb.astype(int) - expected).mean()


@pytest.mark.parametrize("bit_depth", [8, 10, 12, 14, 16])
@pytest.mark.parametrize("is_shifted", [True, False])
def test_16_bit_samples_are_scaled_by_the_bits_in_use(bit_depth, is_shifted, rgb):
    factor = 2 ** (bit_depth - 8) if is_shifted else (2**bit_depth - 1) / 255
    samples = np.rint(rgb * float(factor)).astype(np.uint16)
    for source in (
        samples,
        encode_tiff(samples, compression="lzw"),
        encode_tiff(samples, byteorder=">"),
        encode_png(samples),
        Image.open(io.BytesIO(encode_png(samples))),
        encode_ppm(samples, 65535),
    ):
        assert np.array_equal(read_photograph(source).rgb, rgb)


def test_dark_image_keeps_its_stated_depth(rgb):
    samples = rgb.astype(np.uint16) << 2  # 10 bits in use
    for source in (
        encode_tiff(samples, extratags=[(281, "H", 3, (4095,) * 3)]),
        encode_tiff(samples, bitspersample=12),
        encode_png(samples, significant_bits=12),
        encode_png(samples << 4, significant_bits=12),
        encode_ppm(samples, 4095),
        (rgb >> 2).astype(np.uint16) * 257,
    ):
        assert np.array_equal(read_photograph(source).rgb, rgb >> 2)


def test_saturated_text_does_not_change_the_depth(rgb):
    samples, expected = rgb.astype(np.uint16) << 6, rgb.copy()
    samples[:5, :20], expected[:5, :20] = 65535, 255
    assert np.array_equal(read_photograph(samples).rgb, expected)


@given(max_value=st.integers(200, 65534))
def test_ppm_is_scaled_by_its_maxval(max_value, rgb):
    content = encode_ppm(np.rint(rgb * (max_value / 255)), max_value)
    assert np.abs(read_photograph(content).rgb.astype(int) - rgb).max() <= 1


@pytest.mark.parametrize("white_level", [1, 255])
@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_float_tiff_decodes_like_8_bits(dtype, white_level, rgb):
    samples = (rgb * (white_level / 255)).astype(dtype)
    assert np.array_equal(read_photograph(encode_tiff(samples)).rgb, rgb)


def convert_from_srgb(rgb, name, dtype=np.uint8):
    profile = get_named_profile(name)
    samples = imagecodecs.cms_transform(rgb, get_named_profile("SRGB"), profile, outdtype=dtype)
    return samples, profile


def test_adobe_rgb_red_has_its_published_value():
    samples = np.full((16, 16, 3), (219, 0, 0), np.uint8)  # sRGB's primary red
    content = encode_with_pillow(samples, icc_profile=get_named_profile("ADOBERGB"))
    assert compute_mean_error(content, (255, 0, 0)) < 1


@pytest.mark.parametrize("name", ["ADOBERGB", "DISPLAYP3", "ROMMRGB"])
def test_embedded_profile_is_converted_to_srgb(name, rgb):
    samples, profile = convert_from_srgb(rgb, name)
    assert compute_mean_error(samples, rgb) > 2.5
    loaded_image = Image.open(io.BytesIO(encode_with_pillow(samples, icc_profile=profile))).copy()
    for source in (
        encode_with_pillow(samples, "JPEG", icc_profile=profile, quality=100, subsampling=0),
        encode_with_pillow(samples, "WEBP", icc_profile=profile, lossless=True),
        encode_with_pillow(samples, "TIFF", icc_profile=profile),
        encode_tiff(convert_from_srgb(rgb, name, np.uint16)[0], iccprofile=profile),
        loaded_image,
    ):
        assert compute_mean_error(source, rgb) < 1.2


def test_adobe_rgb_named_by_exif_or_png_chunks_is_converted(rgb):
    samples, _ = convert_from_srgb(rgb, "ADOBERGB")
    exif = Image.Exif()
    exif[ExifTags.IFD.Exif] = {ExifTags.Base.ColorSpace: 0xFFFF, ExifTags.IFD.Interop: {1: "R03"}}
    chunks = PngImagePlugin.PngInfo()
    chromaticities = [31270, 32900, 64000, 33000, 21000, 71000, 15000, 6000]
    chunks.add(b"cHRM", np.array(chromaticities, ">u4").tobytes())
    for content in (
        encode_with_pillow(samples, "JPEG", exif=exif.tobytes(), quality=100, subsampling=0),
        encode_with_pillow(samples, pnginfo=chunks),
    ):
        assert compute_mean_error(content, rgb) < 1.2


@pytest.mark.parametrize(
    "profile", [get_named_profile("SRGB"), b"invalid"], ids=["sRGB", "invalid"]
)
def test_srgb_or_invalid_profile_leaves_pixels_unchanged(profile, rgb):
    assert np.array_equal(read_photograph(encode_with_pillow(rgb, icc_profile=profile)).rgb, rgb)
