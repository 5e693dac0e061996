import hashlib
import io
import os
import struct
import zlib

import cv2
import imagecodecs
import numpy as np
import openjpeg
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageOps

from funduscope.core.errors import InputError
from funduscope.io.photograph import read_photograph

RGB = cv2.blur(np.random.default_rng(0).integers(0, 256, (48, 64, 3), np.uint8), (2, 2))
RGB[0, :2] = [(255, 255, 255), (0, 0, 0)]
LOSSLESS_OPTIONS = {
    "a.png": {},
    "a.TIF": {},
    "lzw.tiff": {"compression": "tiff_lzw"},
    "a.bmp": {},
    "a.ppm": {},
    "a.webp": {"lossless": True},
    "a.jp2": {},
    "a.j2k": {},
}
JPEG_OPTIONS = {
    "a.jpg": {},
    "progressive.jpg": {"progressive": True},
    "full.jpg": {"subsampling": 0},
}


def save_image(path, image=None, **options):
    (image or Image.fromarray(RGB)).save(path, **options)
    return path


@pytest.mark.parametrize("name", LOSSLESS_OPTIONS)
def test_lossless_formats_decode_to_identical_pixels(name, tmp_path):
    path = save_image(tmp_path / name, **LOSSLESS_OPTIONS[name])
    photograph = read_photograph(path)
    assert np.array_equal(photograph.rgb, RGB)
    assert photograph.content_hash == hashlib.sha256(path.read_bytes()).hexdigest()


@pytest.mark.parametrize("name", JPEG_OPTIONS)
def test_jpeg_and_png_copy_decode_to_identical_pixels(name, tmp_path):
    original = save_image(tmp_path / name, **JPEG_OPTIONS[name])
    copy = save_image(tmp_path / "copy.png", Image.open(original))
    assert np.array_equal(read_photograph(original).rgb, read_photograph(copy).rgb)


@pytest.mark.parametrize("factor", [256, 257])
@pytest.mark.parametrize("name", ["a.png", "a.tif", "a.ppm", "a.j2k", "planar.tif"])
def test_16_bit_files_decode_like_8_bit_files(name, factor, tmp_path):
    samples, path = RGB.astype(np.uint16) * factor, tmp_path / name
    if name == "a.j2k":
        path.write_bytes(openjpeg.encode(samples, bits_stored=16, photometric_interpretation=1))
    elif name == "planar.tif":
        tifffile.imwrite(
            path, np.moveaxis(samples, 2, 0), photometric="rgb", planarconfig="separate"
        )
    else:
        cv2.imwrite(str(path), samples[..., ::-1])
    assert np.array_equal(read_photograph(path).rgb, RGB)


@pytest.mark.parametrize(("mode", "name"), [("P", "a.png"), ("RGBA", "a.png"), ("CMYK", "a.tif")])
def test_other_colour_modes_are_converted_to_rgb(mode, name, tmp_path):
    image = Image.fromarray(RGB).convert(mode)
    rgb = read_photograph(save_image(tmp_path / name, image)).rgb
    assert np.array_equal(rgb, image.convert("RGB"))


def test_cmyk_jpeg_keeps_its_colours(tmp_path):
    path = save_image(tmp_path / "a.jpg", Image.fromarray(RGB).convert("CMYK"), quality=100)
    assert np.array_equal(read_photograph(path).rgb, Image.open(path).convert("RGB"))


@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.tif", "a.webp"])
def test_exif_orientation_is_applied(name, tmp_path):
    for orientation in range(1, 9):
        exif = Image.Exif()
        exif[0x0112] = orientation
        path = save_image(tmp_path / name, exif=exif)
        expected = np.asarray(ImageOps.exif_transpose(Image.open(path)))
        assert expected.shape[0] == (64 if orientation > 4 else 48)
        assert np.array_equal(read_photograph(path).rgb, expected)
        assert np.array_equal(read_photograph(Image.open(path)).rgb, expected)


@pytest.mark.parametrize("name", [*LOSSLESS_OPTIONS, *JPEG_OPTIONS])
@given(fraction=st.floats(0, 0.95))
def test_truncated_file_is_rejected(name, fraction, tmp_path_factory):
    path = save_image(
        tmp_path_factory.mktemp("cut") / name, **(LOSSLESS_OPTIONS | JPEG_OPTIONS)[name]
    )
    path.write_bytes(path.read_bytes()[: round(fraction * path.stat().st_size)])
    with pytest.raises(InputError, match=f"{name}: .*(cut off|empty)"):
        read_photograph(path)


@pytest.mark.parametrize("padding", [b"\xff\xd9", bytes(100_000)], ids=["EOI marker", "zeros"])
def test_truncated_jpeg_is_rejected_despite_padding(padding, tmp_path):
    path = save_image(tmp_path / "a.jpg", quality=95)
    path.write_bytes(path.read_bytes()[:-400] + padding)
    with pytest.raises(InputError, match="cut off"):
        read_photograph(path)


def test_extraneous_jpeg_bytes_are_ignored(tmp_path):
    path = save_image(tmp_path / "a.jpg")
    expected = read_photograph(path).rgb
    path.write_bytes(path.read_bytes().replace(b"\xff\xdb", b"\0\0\xff\xdb", 1) + b"trailer")
    assert np.array_equal(read_photograph(path).rgb, expected)


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("side", [11_000, 60_000])
def test_over_120_megapixels_is_rejected_from_header(side, tmp_path):
    path = save_image(tmp_path / "a.png")
    content = bytearray(path.read_bytes())
    content[16:24] = struct.pack(">II", side, side)
    content[29:33] = struct.pack(">I", zlib.crc32(content[12:29]))
    path.write_bytes(content)
    with pytest.raises(InputError, match="120 megapixels"):
        read_photograph(path)


def test_invalid_file_error_names_the_cause(tmp_path):
    (tmp_path / "text.jpg").write_text("plain text")
    save_image(tmp_path / "grey.png", Image.fromarray(RGB[..., 0]))
    causes = {"text.jpg": "not JPEG", "grey.png": "grey", "gone.jpg": "opened", "": "ordinary"}
    if hasattr(os, "mkfifo"):
        os.mkfifo(tmp_path / "pipe.jpg")
        causes["pipe.jpg"] = "ordinary"
    for name, cause in causes.items():
        with pytest.raises(InputError, match=cause):
            read_photograph(tmp_path / name)


def test_other_array_layouts_convert_to_identical_pixels():
    with_alpha = np.dstack([RGB, RGB[..., 0]])
    for array in (
        RGB / 255,
        RGB.astype(np.float32),
        RGB.astype(np.uint16) << 4,
        RGB.astype(np.uint16) * 257,
        with_alpha,
        np.asfortranarray(RGB),
    ):
        rgb = read_photograph(array).rgb
        assert np.array_equal(rgb, RGB) and rgb.dtype == np.uint8 and rgb.flags.c_contiguous
    assert np.shares_memory(read_photograph(RGB).rgb, RGB)


@pytest.mark.parametrize(
    "source",
    [
        RGB[..., 0],
        RGB.T,
        RGB[:0],
        RGB * 2.0,
        RGB - 128.0,
        RGB * np.nan,
        RGB.astype(int),
        None,
        io.StringIO("a"),
    ],
)
def test_non_rgb_array_is_rejected(source):
    with pytest.raises(InputError, match="Give"):
        read_photograph(source)


class ReadOnlyStream:
    def __init__(self, content):
        self.read = io.BytesIO(content).read


@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.tif"])
def test_bytes_and_file_objects_decode_like_the_path(name, tmp_path):
    path = save_image(tmp_path / name)
    expected, content = read_photograph(path), path.read_bytes()
    unrewound = io.BytesIO()
    unrewound.write(content)
    with path.open("rb") as file:
        for source in (content, bytearray(content), file, unrewound, ReadOnlyStream(content)):
            decoded = read_photograph(source)
            assert np.array_equal(decoded.rgb, expected.rgb)
            assert (decoded.content_hash, decoded.path) == (expected.content_hash, None)
        assert not file.closed


@pytest.mark.parametrize(
    ("size", "cause"), [((16, 20_001), "over 20,000 pixels a side"), ((15, 99), "15 × 99 pixels")]
)
def test_side_length_outside_the_limits_is_rejected(size, cause, tmp_path):
    with pytest.raises(InputError, match=cause):
        read_photograph(save_image(tmp_path / "a.png", Image.new("RGB", size)))


@pytest.mark.parametrize(
    ("megabytes", "limit"), [(100, "64 MB for 3,072 pixels"), (1000, "750 MB")]
)
def test_oversized_file_is_rejected_without_being_read(megabytes, limit, tmp_path):
    path = save_image(tmp_path / "a.jpg")
    os.truncate(path, megabytes * 10**6)
    with path.open("rb") as file:
        with pytest.raises(InputError, match=f"{megabytes:,} MB, over the limit of {limit}"):
            read_photograph(file)
        assert file.tell() < 10**6


def test_unsupported_encoding_is_not_called_damaged(tmp_path):
    (tmp_path / "deep.jpg").write_bytes(
        imagecodecs.jpeg8_encode(RGB.astype(np.uint16) << 4, bitspersample=12)
    )
    tifffile.imwrite(tmp_path / "lab.tif", RGB, photometric="cielab")
    save_image(tmp_path / "a.gif")
    for name, cause in {
        "deep.jpg": "12 bits per sample",
        "lab.tif": "CIELAB",
        "a.gif": "GIF",
    }.items():
        with pytest.raises(InputError, match=f"{cause} is not supported"):
            read_photograph(tmp_path / name)


@pytest.mark.parametrize("name", ["a.tif", "a.png", "a.webp", "a.mpo"])
def test_file_with_two_full_images_is_rejected(name, tmp_path):
    path = save_image(tmp_path / name, save_all=True, append_images=[Image.fromarray(255 - RGB)])
    with pytest.raises(InputError, match=r"holds 2 (full-size pages|frames)"):
        read_photograph(path)


def test_appended_jpeg_preview_is_skipped(tmp_path):
    preview = Image.fromarray(RGB[::2, ::2])
    path = save_image(tmp_path / "a.mpo", save_all=True, append_images=[preview])
    assert np.array_equal(read_photograph(path).rgb, Image.open(path))


@pytest.mark.parametrize(
    "layout", ["flagged first", "unflagged first", "unflagged last", "sub-IFD"]
)
def test_tiff_thumbnail_is_skipped(layout, tmp_path):
    with tifffile.TiffWriter(tmp_path / "a.tif") as writer:
        if layout == "unflagged last":
            writer.write(RGB, metadata=None)
        options = {"flagged first": {"subfiletype": 1}, "sub-IFD": {"subifds": 1}}.get(layout, {})
        writer.write(RGB[::2, ::2], metadata=None, **options)
        if layout != "unflagged last":
            writer.write(RGB, metadata=None)
    assert np.array_equal(read_photograph(tmp_path / "a.tif").rgb, RGB)
