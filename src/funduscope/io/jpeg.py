"""JPEG decoding that rejects corrupt scan data and accepts harmless padding.

libjpeg reports corrupt data only as a warning. Pillow and OpenCV discard it and return grey or
shifted rows; simplejpeg propagates it.
"""

import re
from contextlib import suppress
from dataclasses import dataclass

import imagecodecs
import numpy as np
import simplejpeg

from funduscope.io.validation import make_unsupported_error

_APP0, _APP14, _DHT, _SOS = 0xE0, 0xEE, 0xC4, 0xDA
_SEQUENTIAL_HUFFMAN_SOFS = (0xC0, 0xC1)
_FIRST_AC_TABLE, _END_OF_BLOCK = 0x10, 0
_PROGRESSIVE_SOF, _LOSSLESS_SOF = 0xC2, 0xC3
_SUPPORTED_SOFS = (0xC0, 0xC1, _PROGRESSIVE_SOF, _LOSSLESS_SOF, 0xC9, 0xCA)
_SOFS = set(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
_SOI, _EOI = b"\xff\xd8", b"\xff\xd9"
_SEGMENT_MARKER = re.compile(rb"\xff([\xc0-\xcf\xda-\xfe])")
_EXTRANEOUS_BYTES = re.compile(r"(\d+) extraneous bytes before marker 0x(\w\w)")
_MAX_ARBITRARY_PADDING = 64  # bytes; some encoders flush a few unused bytes before a marker
_ZEROED_SECTOR = bytes(500)  # a 512-byte sector, less a margin
_NONZERO_BYTE = re.compile(rb"[^\0]")


@dataclass(frozen=True)
class JpegStream:
    """A JPEG stream split at its first scan, without stray bytes between header segments."""

    segments: list[tuple[int, bytes]]  # (marker, payload)
    scan_data: bytes  # from the first SOS marker to the end of the file

    @classmethod
    def from_bytes(cls, content: bytes) -> JpegStream:
        """Parse `content`. Raises `ValueError` if it ends before a frame header and a scan."""
        segments: list[tuple[int, bytes]] = []
        offset = len(_SOI)
        while (match := _SEGMENT_MARKER.search(content, offset)) and match[1][0] != _SOS:
            offset = match.end() + max(2, int.from_bytes(content[match.end() : match.end() + 2]))
            segments.append((match[1][0], content[match.end() + 2 : offset]))
        if match is None or _SOFS.isdisjoint(marker for marker, _ in segments):
            raise ValueError("the JPEG header is incomplete")
        return cls(segments, content[match.start() :])

    def to_bytes(self) -> bytes:
        header = (
            bytes([0xFF, marker]) + (len(payload) + 2).to_bytes(2) + payload
            for marker, payload in self.segments
        )
        return b"".join([_SOI, *header, self.scan_data])

    @property
    def frame_header(self) -> tuple[int, bytes]:
        """The SOF segment."""
        return next(segment for segment in self.segments if segment[0] in _SOFS)

    @property
    def precision(self) -> int:
        """Bits per sample."""
        return self.frame_header[1][0]

    @property
    def shape(self) -> tuple[int, int, int]:
        """Height, width and component count."""
        payload = self.frame_header[1]
        return int.from_bytes(payload[1:3]), int.from_bytes(payload[3:5]), payload[5]

    @property
    def is_lossless(self) -> bool:
        return self.frame_header[0] == _LOSSLESS_SOF

    @property
    def is_ycbcr(self) -> bool | None:
        """Whether the stream identifies its components as YCbCr; `None` if it does not say."""
        for marker, payload in self.segments:
            if marker == _APP14 and payload.startswith(b"Adobe"):
                return payload[11:12] != b"\0"
        components = self.frame_header[1][6:]  # identifier, sampling factors, table; for each
        if components[::3].upper() == b"RGB":
            return False
        has_jfif = any(
            marker == _APP0 and payload.startswith(b"JFIF") for marker, payload in self.segments
        )
        return True if has_jfif or len(set(components[1::3])) > 1 else None

    @property
    def can_contain_zero_runs(self) -> bool:
        """Whether zero bits can encode uniform blocks, as they may with optimized tables."""
        if self.frame_header[0] not in _SEQUENTIAL_HUFFMAN_SOFS:
            return True
        for marker, payload in self.segments:
            while marker == _DHT and len(payload) > 17:  # identifier, 16 code counts, symbols
                if payload[0] == _FIRST_AC_TABLE:
                    return payload[17] == _END_OF_BLOCK
                payload = payload[17 + sum(payload[1:17]) :]
        return False  # the standard tables apply

    def with_colour_transform(self, is_ycbcr: bool) -> JpegStream:
        """Return a copy that decoders convert from YCbCr if `is_ycbcr`, and else leave as it is."""
        adobe_segment = (_APP14, b"Adobe\0\x64\0\0\0\0" + bytes([is_ycbcr]))
        segments = [segment for segment in self.segments if segment[0] not in (_APP0, _APP14)]
        return JpegStream([adobe_segment, *segments], self.scan_data)

    def check_process(self) -> None:
        """Raise `InputError` for the hierarchical and lossless arithmetic coding processes."""
        if (marker := self.frame_header[0]) not in _SUPPORTED_SOFS:
            raise make_unsupported_error(f"JPEG with the frame type SOF{marker - 0xC0}")


def decode_jpeg(content: bytes) -> np.ndarray:
    """Decode JPEG `content` to (H, W, 3) RGB: uint8, or uint16 for a precision above 8 bits.

    Raises `ValueError` if it is truncated or corrupt, and `InputError` if it is unsupported.
    """
    if _ZEROED_SECTOR in content:  # it may decode without any warning
        stream = JpegStream.from_bytes(content)
        if not stream.can_contain_zero_runs:
            _check_zero_runs(stream.scan_data)
        elif stream.frame_header[0] == _PROGRESSIVE_SOF:
            _check_zero_runs(stream.scan_data, ac_scans_only=True)
    with suppress(ValueError):
        return simplejpeg.decode_jpeg(content, strict=True)
    stream = JpegStream.from_bytes(content)
    stream.check_process()
    # libjpeg reports only its first warning, so stray header bytes must go before the scan counts.
    content = stream.to_bytes()
    try:
        return simplejpeg.decode_jpeg(content, strict=True)
    except ValueError as error:
        _check_scan_data(stream.scan_data, str(error))
    return imagecodecs.jpeg8_decode(content, outcolorspace="RGB")


def _check_scan_data(scan_data: bytes, warning: str) -> None:
    """Raise `ValueError` unless libjpeg's `warning` has a harmless cause."""
    end = scan_data.find(_EOI)
    if end < 0:
        raise ValueError("the JPEG data ends before its end marker")
    if extraneous := _EXTRANEOUS_BYTES.search(warning):
        # After corrupt data, the decoder completes the image early and leaves real data unread.
        byte_count = int(extraneous[1])
        is_fill = extraneous[2] == "d9" and len(set(scan_data[end - byte_count : end])) <= 2
        if byte_count > _MAX_ARBITRARY_PADDING and not is_fill:
            raise ValueError(f"{byte_count:,} bytes of JPEG data do not belong to any pixel")
    elif warning.startswith(("Premature", "Corrupt")):
        raise ValueError(warning)
    _check_zero_runs(scan_data)


def _check_zero_runs(scan_data: bytes, *, ac_scans_only: bool = False) -> None:
    """Raise `ValueError` for a sector of zeros, except as a margin or padding at either end."""
    start = scan_data.find(_ZEROED_SECTOR)
    image_end = scan_data.find(_EOI) if start >= 0 else -1
    while 0 <= start < image_end and (match := _NONZERO_BYTE.search(scan_data, start)):
        end = match.start()
        is_interior = start > _MAX_ARBITRARY_PADDING and end < image_end - _MAX_ARBITRARY_PADDING
        if is_interior and (not ac_scans_only or _is_in_ac_scan(scan_data, start)):
            raise ValueError(f"{end - start:,} bytes of JPEG data are zeroed")
        start = scan_data.find(_ZEROED_SECTOR, end)


def _is_in_ac_scan(scan_data: bytes, offset: int) -> bool:
    """A progressive AC scan encodes uniform blocks as run lengths, so it has no long zero run."""
    header_offset = scan_data.rfind(bytes([0xFF, _SOS]), 0, offset)
    component_count = scan_data[header_offset + 4]
    return scan_data[header_offset + 5 + 2 * component_count] > 0  # the first coefficient's index
