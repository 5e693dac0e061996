"""File suffixes, signatures and size limits. Imports no imaging library."""

from pathlib import Path

MAX_PIXELS = 120_000_000
MIN_SIDE, MAX_SIDE = 16, 20_000  # pixels
MAX_FILE_SIZE = 750_000_000  # bytes; MAX_PIXELS of uncompressed 16-bit RGB take 720 MB

DICOM_SUFFIXES = frozenset([".dcm", ".dicom"])
IMAGE_SUFFIXES = DICOM_SUFFIXES | {
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".tif", ".tiff", ".bmp"),
    *(".ppm", ".pnm", ".webp", ".jp2", ".j2k", ".j2c", ".jpc", ".jpf", ".jpx"),
}
VENDOR_SUFFIXES = frozenset([".fda", ".fds", ".e2e"])  # proprietary: Topcon and Heidelberg
WORKBOOK_SUFFIXES = frozenset([".xlsx", ".xlsm", ".xls", ".ods"])
SIGNATURE_LENGTH = 132  # DICOM's 128-byte preamble and its "DICM" prefix (PS3.10, section 7.1)
# File names that exporters write. Input discovery uses them to skip export directories.
SEGMENTATION_FILE, REPORT_FILE, DATASET_FILE = "segmentation.dcm", "report.dcm", "dataset.json"
GENERATED_MARKER_FILE = ".funduscope-generated"


def is_dicom(signature: bytes, suffix: str) -> bool:
    """Whether a file is DICOM, given its first `SIGNATURE_LENGTH` bytes and its `suffix`."""
    # Some writers omit the preamble and the prefix, and begin with a tag of group 2 or 8.
    lacks_preamble = suffix.lower() in DICOM_SUFFIXES and signature[:2] in (b"\x02\0", b"\x08\0")
    return lacks_preamble or signature[128:SIGNATURE_LENGTH] == b"DICM"


def mark_generated_directory(directory: Path) -> None:
    """Create `directory`, and mark it so that input discovery skips the images in it."""
    directory.mkdir(parents=True, exist_ok=True)
    (directory / GENERATED_MARKER_FILE).touch()
