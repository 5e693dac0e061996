"""Content tree and coded concepts of the DICOM measurement report (TID 1500)."""

import highdicom as hd
import pydicom
from pydicom.sr.codedict import codes
from pydicom.sr.coding import Code
from pydicom.uid import generate_uid

from funduscope import __version__
from funduscope.core import layers
from funduscope.core.analysis import Analysis
from funduscope.core.notice import RESEARCH_NOTICE


def _make_private_code(value: str, meaning: str) -> Code:
    return Code(value, layers.PRIVATE_CODING_SCHEME, meaning)


# Lesions first: this is the order of the segments.
LAYER_CONCEPTS = {
    name: Code(*concept)
    for name in sorted(layers.LAYERS, key=lambda name: name not in layers.LESION_LAYERS)
    if (concept := layers.REGISTRY[name].dicom_concept)
}
_LESION_COUNT = Code("246206008", "SCT", "Number of lesions")
_DENSITY = _make_private_code("DENSITY", "Share of the field")
_CRAE = _make_private_code("CRAE", "Central retinal artery equivalent")
_CRVE = _make_private_code("CRVE", "Central retinal vein equivalent")
_PIXELS = Code("{pixels}", "UCUM", "pixels")
_NO_UNITS = codes.UCUM.NoUnits
_BOOLEAN_CODES = {
    True: codes.SCT.Yes,
    False: codes.SCT.No,
    None: _make_private_code("NA", "Not assessed"),
}
LATERALITY_CODES = {"left": codes.SCT.Left, "right": codes.SCT.Right}
# (suffix of the summary.csv column, concept, unit)
_LESION_MEASURES = (
    ("_count", _LESION_COUNT, _NO_UNITS),
    ("_area_px", codes.SCT.Area, _PIXELS),
    ("_area_mm2", codes.SCT.Area, codes.UCUM.SquareMillimeter),
)
_ANATOMY_MEASURES = {
    layers.DISC: (
        ("disc_diameter_px", codes.SCT.Diameter, _PIXELS),
        ("disc_diameter_mm", codes.SCT.Diameter, codes.UCUM.Millimeter),
    ),
    layers.VESSELS: (
        ("vessel_density", _DENSITY, _NO_UNITS),
        ("avr", _make_private_code("AVR", "Arteriolar-to-venular ratio"), _NO_UNITS),
    ),
    layers.ARTERIES: (
        ("artery_density", _DENSITY, _NO_UNITS),
        ("crae_px", _CRAE, _PIXELS),
        ("crae_mm", _CRAE, codes.UCUM.Millimeter),
    ),
    layers.VEINS: (
        ("vein_density", _DENSITY, _NO_UNITS),
        ("crve_px", _CRVE, _PIXELS),
        ("crve_mm", _CRVE, codes.UCUM.Millimeter),
    ),
}
_SCREENING_MEASURES = {
    "referable_probability": _make_private_code(
        "PROBABILITY", "Probability of referable diabetic retinopathy"
    ),
    "grade": _make_private_code("ESTIMATE", "Estimated ICDR grade"),
    "min_grade": _make_private_code("GRADE", "Least ICDR grade"),
    "dme_risk": _make_private_code("DME", "Risk of macular edema"),
}


def build_coding_scheme() -> pydicom.Dataset:
    """Build the Coding Scheme Identification item that declares the private codes."""
    return hd.coding_schemes.CodingSchemeIdentificationItem(
        layers.PRIVATE_CODING_SCHEME, name="Funduscope"
    )


def build_measurement_report(
    analysis: Analysis,
    segment_layers: list[str],
    segmentation: hd.seg.Segmentation,
    source: pydicom.Dataset,
    is_signed: bool,
) -> hd.sr.MeasurementReport:
    """Build the screening group, then a group for each of `segment_layers`, in segment order."""
    device = hd.sr.DeviceObserverIdentifyingAttributes(
        uid=generate_uid(entropy_srcs=["Funduscope", __version__]), name="Funduscope"
    )
    site = hd.sr.FindingSite(codes.SCT.Retina, laterality=LATERALITY_CODES.get(analysis.eye or ""))
    groups: list = [_build_screening_group(analysis, segmentation, source, site, is_signed)]
    if analysis.quality.gradable:  # otherwise a count of zero would read as healthy
        groups += [
            hd.sr.VolumetricROIMeasurementsAndQualitativeEvaluations(
                _make_tracking_identifier(layer, segmentation),
                referenced_segment=_make_segment_reference(segmentation, source, segment_number),
                finding_type=LAYER_CONCEPTS[layer],
                finding_sites=[site],
                algorithm_id=_make_algorithm_identification(analysis),
                measurements=_build_measurements(analysis, layer),
            )
            for segment_number, layer in enumerate(segment_layers, 1)
        ]
    return hd.sr.MeasurementReport(
        hd.sr.ObservationContext(
            observer_device_context=hd.sr.ObserverContext(codes.DCM.Device, device)
        ),
        procedure_reported=codes.cid100.ImagingProcedure,
        imaging_measurements=groups,
    )


def _make_algorithm_identification(analysis: Analysis) -> hd.sr.AlgorithmIdentification:
    provenance = analysis.provenance
    parameters = [f"{name} model SHA-256: {digest}" for name, digest in provenance.models.items()]
    return hd.sr.AlgorithmIdentification(f"Funduscope {provenance.method}", __version__, parameters)


def _make_tracking_identifier(
    name: str, segmentation: hd.seg.Segmentation
) -> hd.sr.TrackingIdentifier:
    uid = generate_uid(entropy_srcs=[segmentation.SOPInstanceUID, name])
    return hd.sr.TrackingIdentifier(uid, name)


def _make_segment_reference(
    segmentation: hd.seg.Segmentation, source: pydicom.Dataset, segment_number: int
) -> hd.sr.ReferencedSegment:
    """Follows TID 1411. TID 1410 would add the frame number, which dciodvfy rejects."""
    return hd.sr.ReferencedSegment(
        segmentation.SOPClassUID,
        segmentation.SOPInstanceUID,
        segment_number=segment_number,
        source_images=[hd.sr.SourceImageForSegmentation(source.SOPClassUID, source.SOPInstanceUID)],
    )


def _build_measurements(analysis: Analysis, layer: str) -> list[hd.sr.Measurement]:
    lesion_measures = tuple(
        (layer + suffix, concept, unit) for suffix, concept, unit in _LESION_MEASURES
    )
    return [
        hd.sr.Measurement(concept, float(value), unit)
        for column, concept, unit in _ANATOMY_MEASURES.get(layer, lesion_measures)
        if (value := analysis.measurements.get(column)) is not None
    ]


def _build_screening_group(
    analysis: Analysis,
    segmentation: hd.seg.Segmentation,
    source: pydicom.Dataset,
    site: hd.sr.FindingSite,
    is_signed: bool,
) -> hd.sr.MeasurementsAndQualitativeEvaluations:
    screening = analysis.screening
    evaluations = {
        _make_private_code("GRADABLE", "Gradable"): analysis.quality.gradable,
        _make_private_code("REFERABLE", "Referable diabetic retinopathy"): getattr(
            screening, "referable", None
        ),
        _make_private_code("RED", "Has red lesions"): analysis.has_red_lesions,
        _make_private_code("REVIEWED", "Reviewed by a person"): is_signed,
    }
    group = hd.sr.MeasurementsAndQualitativeEvaluations(
        _make_tracking_identifier("screening", segmentation),
        finding_sites=[site],
        algorithm_id=_make_algorithm_identification(analysis),
        measurements=[
            hd.sr.Measurement(concept, float(value), _NO_UNITS)
            for name, concept in _SCREENING_MEASURES.items()
            if (value := getattr(screening, name, None)) is not None
        ],
        qualitative_evaluations=[
            hd.sr.QualitativeEvaluation(concept, _BOOLEAN_CODES[value])
            for concept, value in evaluations.items()
        ],
        source_images=[
            hd.sr.SourceImageForMeasurementGroup(source.SOPClassUID, source.SOPInstanceUID)
        ],
    )
    if screening:
        comments = [screening.evidence, f"Not assessed: {', '.join(screening.not_assessed)}."]
    else:
        comments = [f"Ungradable: {analysis.quality.reason}."]
    for text in (*comments, RESEARCH_NOTICE):
        comment = hd.sr.TextContentItem(codes.DCM.Comment, text, "CONTAINS")
        group[0].ContentSequence.append(comment)
    return group
