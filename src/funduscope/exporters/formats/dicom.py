"""DICOM export: a Segmentation and a TID 1500 report in the study of the source image."""

import hashlib
import io
from pathlib import Path
from typing import Any

import highdicom as hd
import numpy as np
import pydicom
from highdicom.spatial import is_multiframe_image
from pydicom.datadict import dictionary_VR
from pydicom.sr.codedict import codes

from funduscope import __version__
from funduscope.core import layers
from funduscope.core.analysis import Analysis
from funduscope.core.errors import InputError
from funduscope.core.review import Review
from funduscope.exporters import dicom_report
from funduscope.exporters.dicom_identity import (
    PLACEHOLDER_UID,
    encode_reproducibly,
    get_content_time,
)
from funduscope.exporters.image_files import write_image_files
from funduscope.exporters.stored_results import NotApplicableError, OutputSummary, StoredResults
from funduscope.io.dicom import read_dataset
from funduscope.io.formats import REPORT_FILE, SEGMENTATION_FILE, is_dicom
from funduscope.storage.results import get_source_path, require_unchanged_source

DEFAULT_DESTINATION = "dicom"
_SUFFIXES = (f"/{SEGMENTATION_FILE}", f"/{REPORT_FILE}")
_REQUIRED_UID_KEYWORDS = ("StudyInstanceUID", "SeriesInstanceUID", "SOPInstanceUID", "SOPClassUID")
# highdicom rejects malformed values of these (a PatientSex of U, for example) and quotes them in
# its errors. They are therefore passed empty, and copied unchanged from the source afterwards.
_PATIENT_KEYWORDS = (
    *("PatientID", "PatientName", "PatientBirthDate", "PatientSex", "AccessionNumber"),
    *("StudyID", "StudyDate", "StudyTime", "ReferringPhysicianName"),
)
_COMMON_ARGUMENTS: dict[str, Any] = {
    "manufacturer": "Funduscope",
    "manufacturer_model_name": "Funduscope",
    "software_versions": __version__,
    "device_serial_number": "none",
    "specific_character_set": "ISO_IR 192",
    "instance_number": 1,
    "series_instance_uid": PLACEHOLDER_UID,
    "sop_instance_uid": PLACEHOLDER_UID,
}


def write_export(results: StoredResults, destination: Path) -> OutputSummary:
    """Write both objects for each DICOM source to the directory `destination/<image>`."""

    def build_files(_: str, analysis: Analysis, review: Review | None) -> dict[str, bytes]:
        return dict(zip(_SUFFIXES, build_dicom_objects(analysis, review), strict=True))

    return write_image_files(results, destination, build_files, _SUFFIXES, _is_own_object)


def build_dicom_objects(analysis: Analysis, review: Review | None = None) -> tuple[bytes, bytes]:
    """Encode the Segmentation and the report of `analysis`, to which `review` was applied.

    The same result gives the same bytes and UIDs, so a repeated export creates no duplicates in an
    archive.

    Raises `NotApplicableError` if the source is not DICOM, and `InputError` if it is missing, has
    changed since the analysis or has an invalid header.
    """
    source = _read_source_header(analysis)
    content_time = get_content_time(source, review.at if review else None)
    patient_elements = [source[keyword] for keyword in _PATIENT_KEYWORDS if keyword in source]
    for keyword in _PATIENT_KEYWORDS:
        source[keyword] = pydicom.DataElement(keyword, dictionary_VR(keyword), None)
    segment_layers = [
        layer for layer in dicom_report.LAYER_CONCEPTS if _is_segment(layer, analysis)
    ]

    def encode_object(dataset: pydicom.Dataset) -> bytes:
        dataset.CodingSchemeIdentificationSequence = [dicom_report.build_coding_scheme()]
        for element in patient_elements:
            dataset[element.tag] = element
        return encode_reproducibly(dataset, content_time)

    try:
        segmentation = _build_segmentation(analysis, segment_layers, source, review is not None)
        segmentation_content = encode_object(segmentation)  # first: the report refers to its UIDs
        report = hd.sr.ComprehensiveSR(
            evidence=[source, segmentation],
            content=dicom_report.build_measurement_report(
                analysis, segment_layers, segmentation, source, bool(review and review.finished)
            ),
            series_number=902,
            series_description="Funduscope report (research use)",
            is_complete=True,
            **_COMMON_ARGUMENTS,
        )
        return segmentation_content, encode_object(report)
    except (ValueError, AttributeError) as error:
        raise InputError(
            f"{analysis.provenance.path}: its header is not valid DICOM ({error}). "
            "Check it with a validator, and export it again from the camera."
        ) from error


def _is_own_object(content: bytes) -> bool:
    if not is_dicom(content, ""):
        return False
    try:
        header = read_dataset(io.BytesIO(content), header_only=True)
        return header.get("Manufacturer") == _COMMON_ARGUMENTS["manufacturer"]
    except Exception:  # pydicom raises many exception types for a corrupt file
        return False


def _read_source_header(analysis: Analysis) -> pydicom.Dataset:
    """Read the source's header, and add the attributes that highdicom requires."""
    path = get_source_path(analysis.provenance)
    try:
        content = path.read_bytes()
    except OSError as error:
        raise InputError(f"{path}: cannot be opened ({error.strerror}). Put it back.") from error
    require_unchanged_source(analysis.provenance, hashlib.sha256(content).hexdigest())
    if not is_dicom(content, path.suffix):
        raise NotApplicableError(f"{path}: not DICOM, so there is no study to put its results in.")
    source = read_dataset(io.BytesIO(content), header_only=True)
    if missing := [keyword for keyword in _REQUIRED_UID_KEYWORDS if not source.get(keyword)]:
        raise InputError(f"{path}: it has no {missing[0]} to refer to. Export it with its UIDs.")
    source.decode()  # the output is UTF-8, regardless of the source's character set
    # A photograph has no position in the patient coordinate system: masks are in image pixels.
    source.pop("FrameOfReferenceUID", None)
    if is_multiframe_image(source):
        shared_groups = pydicom.Dataset()
        # A placeholder, which `_build_segmentation` removes.
        shared_groups.PixelMeasuresSequence = hd.PixelMeasuresSequence([1, 1], None)
        source.SharedFunctionalGroupsSequence = [shared_groups]
        source.NumberOfFrames = 1
    return source


def _is_segment(layer: str, analysis: Analysis) -> bool:
    """A composite layer is a segment only if the method does not distinguish its components."""
    is_composite_lesion = layer in layers.LESION_LAYERS and layers.get_components(layer)
    return layer in (analysis.findings.kinds if is_composite_lesion else analysis.masks)


def _build_segmentation(
    analysis: Analysis,
    segment_layers: list[str],
    source: pydicom.Dataset,
    is_corrected: bool,
) -> hd.seg.Segmentation:
    algorithm = hd.AlgorithmIdentificationSequence(
        name=f"Funduscope {analysis.provenance.method}",
        family=codes.cid7162.ArtificialIntelligence,
        version=__version__,
        parameters=dict(analysis.provenance.models) or None,
    )
    segments = [
        hd.seg.SegmentDescription(
            segment_number=segment_number,
            segment_label=layer,
            segmented_property_category=codes.SCT.MorphologicallyAbnormalStructure
            if layer in layers.LESION_LAYERS
            else codes.SCT.AnatomicalStructure,
            segmented_property_type=dicom_report.LAYER_CONCEPTS[layer],
            algorithm_type="SEMIAUTOMATIC" if is_corrected else "AUTOMATIC",
            algorithm_identification=algorithm,
            anatomic_regions=[codes.SCT.Retina],
        )
        for segment_number, layer in enumerate(segment_layers, 1)
    ]
    # Segment-major memory order, because highdicom encodes one segment at a time.
    planes = np.stack([analysis.mask(layer) for layer in segment_layers]).view(np.uint8)
    segmentation = hd.seg.Segmentation(
        source_images=[source],
        pixel_array=np.moveaxis(planes, 0, -1)[None],
        segmentation_type="BINARY",
        segment_descriptions=segments,
        series_number=901,
        series_description="Funduscope masks (research use)",
        content_label="FUNDUSCOPE",
        omit_empty_frames=False,  # an empty frame records that the layer was assessed
        **_COMMON_ARGUMENTS,
    )
    # Readers require a slice thickness with any pixel spacing, and a photograph has none.
    segmentation.SharedFunctionalGroupsSequence[0].pop("PixelMeasuresSequence", None)
    segmentation.PatientOrientation = source.get("PatientOrientation", "")
    if laterality_code := dicom_report.LATERALITY_CODES.get(analysis.eye or ""):
        segmentation.ImageLaterality = laterality_code.meaning[0]
        for segment in segmentation.SegmentSequence:
            modifier = hd.sr.CodedConcept.from_code(laterality_code)
            segment.AnatomicRegionSequence[0].AnatomicRegionModifierSequence = [modifier]
    return segmentation
