"""Reproducible encoding of DICOM objects, so that two share a UID only if their bytes are equal."""

import hashlib
import io
import re
from datetime import datetime

import pydicom
from pydicom.uid import UID, generate_uid

PLACEHOLDER_UID = "1.2.3"  # for the constructors; `encode_reproducibly` replaces it

_CLOCK_KEYWORDS = (
    *("InstanceCreationDate", "InstanceCreationTime", "SeriesDate", "SeriesTime"),
    "ContributionDateTime",
)
_UNKNOWN_DATE = "19700101"


def get_content_time(source: pydicom.Dataset, review_time: str | None) -> tuple[str, str]:
    """Return Content Date and Time: of the last edit (ISO 8601), or else of the `source` image."""
    if review_time:
        local_time = datetime.fromisoformat(review_time).astimezone()
        return f"{local_time:%Y%m%d}", f"{local_time:%H%M%S}"
    for prefix in ("Content", "Study"):
        date, time = (str(source.get(prefix + part) or "") for part in ("Date", "Time"))
        if re.fullmatch(r"\d{8}", date):
            return date, time[:6] if re.match(r"\d{6}", time) else "000000"
    return _UNKNOWN_DATE, "000000"


def encode_reproducibly(dataset: pydicom.Dataset, content_time: tuple[str, str]) -> bytes:
    """Replace the clock times and random UIDs in `dataset` by derived ones, and encode it."""

    def remove_clock_time(item: pydicom.Dataset, element: pydicom.DataElement) -> None:
        if element.keyword in _CLOCK_KEYWORDS:
            del item[element.tag]

    dataset.walk(remove_clock_time)
    dataset.ContentDate, dataset.ContentTime = content_time
    _assign_uids(dataset, "")
    _assign_uids(dataset, hashlib.sha256(_encode_dataset(dataset)).hexdigest())
    return _encode_dataset(dataset)


def _assign_uids(dataset: pydicom.Dataset, content_hash: str) -> None:
    def derive_uid(role: str) -> UID:
        return generate_uid(entropy_srcs=[content_hash, role])

    dataset.SeriesInstanceUID = derive_uid("series")
    dataset.SOPInstanceUID = dataset.file_meta.MediaStorageSOPInstanceUID = derive_uid("instance")
    for keyword in ("DimensionOrganizationSequence", "DimensionIndexSequence"):
        for item in dataset.get(keyword, ()):
            item.DimensionOrganizationUID = derive_uid("dimensions")


def _encode_dataset(dataset: pydicom.Dataset) -> bytes:
    content = io.BytesIO()
    dataset.save_as(content)
    return content.getvalue()
