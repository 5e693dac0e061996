import json
import shutil
import socket
import subprocess
import time
from dataclasses import replace

import highdicom as hd
import httpx2
import numpy as np
import pytest
from dicom_helpers import OPHTHALMIC, PRIVATE, make_dataset, save_dataset
from factories import PROVENANCE, make_findings, make_lesion
from PIL import Image
from pydicom import dcmread, uid

from funduscope.clinical.assessment import assess_findings
from funduscope.core.analysis import Quality
from funduscope.core.errors import InputError
from funduscope.core.review import Review
from funduscope.exporters.formats.dicom import build_dicom_objects
from funduscope.io.photograph import read_photograph

RGB = np.full((1000, 1000, 3), (180, 90, 40), np.uint8)
LESIONS = make_lesion("hemorrhages", 300, 200, side=21), make_lesion("hard_exudates", 520, 510)
SCALED = {"ImageLaterality": "R", "PixelSpacing": [0.01, 0.01], "NumberOfFrames": 1}


def make_analysis(path, gradable=True):
    decoded = read_photograph(path)
    provenance = replace(
        PROVENANCE,
        models={"net": "ab" * 32},
        path=path,
        content_hash=decoded.content_hash,
        pixel_size_mm=decoded.pixel_size_mm,
    )
    quality = Quality(gradable, None if gradable else "too dark")
    return assess_findings(make_findings(*LESIONS), quality, provenance, lambda: decoded.rgb)


def export_dicom(analysis, directory, review=None):
    contents = build_dicom_objects(analysis, review)
    directory.mkdir(exist_ok=True)
    paths = [directory / "segmentation.dcm", directory / "report.dcm"]
    for path, content in zip(paths, contents, strict=True):
        path.write_bytes(content)
    return paths


def require_executable(name):
    return shutil.which(name) or shutil.which(name, path="/usr/sbin") or pytest.skip(f"no {name}")


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    directory = tmp_path_factory.mktemp("export")
    source = save_dataset(make_dataset(RGB, **SCALED), directory / "source.dcm")
    return make_analysis(source), source, *export_dicom(make_analysis(source), directory / "out")


def test_segmentation_contains_masks_and_references_source(exported):
    analysis, source, path, _ = exported
    segmentation, original = hd.seg.segread(path), dcmread(source)
    labels = [segment.SegmentLabel for segment in segmentation.SegmentSequence]
    assert set(labels) == set(analysis.findings.kinds)
    for label, frame in zip(labels, segmentation.pixel_array, strict=True):
        assert np.array_equal(frame, analysis.masks[label])
    assert segmentation.get_source_image_uids() == [
        (original.StudyInstanceUID, original.SeriesInstanceUID, original.SOPInstanceUID)
    ]
    assert dcmread(path).PatientName == PRIVATE["PatientName"]


def test_report_contains_measurements_and_screening_result(exported):
    analysis, _, segmentation, path = exported
    content = hd.sr.srread(path).content
    groups = {g.tracking_identifier: g for g in content.get_volumetric_roi_measurement_groups()}
    values = [measure.value for measure in groups["hemorrhages"].get_measurements()]
    assert values == pytest.approx([1, 441, 0.0441])
    reference = groups["hemorrhages"].referenced_segment
    assert reference.referenced_sop_instance_uid == dcmread(segmentation).SOPInstanceUID
    (screening,) = content.get_image_measurement_groups()
    evaluations = {e.name.value: e.value.meaning for e in screening.get_qualitative_evaluations()}
    assert evaluations == {"GRADABLE": "Yes", "REFERABLE": "Yes", "RED": "Yes", "REVIEWED": "No"}
    assert analysis.screening.evidence.encode() in path.read_bytes()


def test_ungradable_image_is_reported_as_not_assessed(exported, tmp_path):
    _, path = export_dicom(make_analysis(exported[1], gradable=False), tmp_path)
    content = hd.sr.srread(path).content
    (screening,) = content.get_image_measurement_groups()
    evaluations = {e.name.value: e.value.meaning for e in screening.get_qualitative_evaluations()}
    assert evaluations["REFERABLE"] == evaluations["RED"] == "Not assessed"
    assert not content.get_volumetric_roi_measurement_groups()


def test_objects_share_a_uid_exactly_if_their_bytes_are_equal(exported, tmp_path):
    analysis, _, *paths = exported
    time.sleep(1)  # the clock must not enter the content
    assert list(build_dicom_objects(analysis)) == [path.read_bytes() for path in paths]
    review = Review("A. Grader", "2026-01-02T12:00:00+00:00")
    fewer_lesions = replace(analysis, findings=make_findings(LESIONS[0]))
    paths += export_dicom(analysis, tmp_path / "reviewed", review)
    paths += export_dicom(fewer_lesions, tmp_path / "changed")
    assert len({dcmread(path).SOPInstanceUID for path in paths}) == 6
    assert [dcmread(path).ContentDate[:6] for path in paths[1:3]] == ["202405", "202601"]


def test_objects_state_the_eye_and_the_model(exported):
    _, _, segmentation_path, report_path = exported
    segmentation = dcmread(segmentation_path)
    region = segmentation.SegmentSequence[0].AnatomicRegionSequence[0]
    assert segmentation.ImageLaterality == "R"
    assert region.AnatomicRegionModifierSequence[0].CodeMeaning == "Right"
    assert b"net model SHA-256: " + b"ab" * 32 in report_path.read_bytes()


@pytest.mark.parametrize(
    ("sop_class", "attributes"),
    [
        (OPHTHALMIC, SCALED | {"FrameOfReferenceUID": "1.2.3"}),
        (OPHTHALMIC, {}),
        (uid.VLPhotographicImageStorage, {"PixelSpacing": [1, 1]}),
        (uid.SecondaryCaptureImageStorage, {}),
        (uid.MultiFrameTrueColorSecondaryCaptureImageStorage, {"NumberOfFrames": 1}),
    ],
)
def test_dciodvfy_reports_no_error(sop_class, attributes, tmp_path):
    source = save_dataset(make_dataset(RGB, sop_class, **attributes), tmp_path / "source")
    paths = export_dicom(make_analysis(source), tmp_path)
    for path, kind in zip(paths, (b"Segmentation", b"ComprehensiveSR"), strict=True):
        validator_output = subprocess.run(
            [require_executable("dciodvfy"), path], capture_output=True
        ).stderr
        assert kind in validator_output
        assert b"Error" not in validator_output, validator_output


@pytest.mark.filterwarnings("ignore::UserWarning:pydicom", "error::UserWarning:highdicom")
def test_malformed_patient_attributes_are_copied_without_warnings(tmp_path):
    attributes = {"PatientName": "Jane Doe", "PatientBirthDate": "03.02.1951", "PatientSex": "U"}
    source = save_dataset(make_dataset(RGB, **attributes), tmp_path / "source")
    for path in export_dicom(make_analysis(source), tmp_path):
        assert {keyword: dcmread(path).get(keyword) for keyword in attributes} == attributes


def test_non_dicom_incomplete_or_changed_source_is_rejected(tmp_path):
    Image.fromarray(RGB).save(tmp_path / "a.png")
    with pytest.raises(InputError, match="not DICOM"):
        export_dicom(make_analysis(tmp_path / "a.png"), tmp_path / "out")
    analysis = make_analysis(
        save_dataset(make_dataset(RGB, StudyInstanceUID=""), tmp_path / "a.dcm")
    )
    with pytest.raises(InputError, match="StudyInstanceUID"):
        export_dicom(analysis, tmp_path / "out")
    save_dataset(make_dataset(RGB), tmp_path / "a.dcm")
    with pytest.raises(InputError, match="changed"):
        export_dicom(analysis, tmp_path / "out")
    assert not (tmp_path / "out").exists()


@pytest.fixture
def orthanc(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    settings = {
        "HttpPort": port,
        "HttpBindAddresses": ["127.0.0.1"],  # older versions listen widely, and refuse others
        "RemoteAccessAllowed": False,
        "DicomServerEnabled": False,
        "StorageDirectory": str(tmp_path / "archive"),
    }
    (tmp_path / "orthanc.json").write_text(json.dumps(settings))
    server = subprocess.Popen(
        [require_executable("Orthanc"), tmp_path / "orthanc.json"], stderr=subprocess.PIPE
    )
    try:
        assert any(b"Orthanc has started" in line for line in server.stderr)
        with httpx2.Client(
            base_url=f"http://127.0.0.1:{port}", trust_env=False, timeout=60
        ) as client:
            yield client
    finally:
        server.kill()
        server.communicate()


def test_orthanc_stores_export_in_source_study(exported, orthanc):
    stored = [orthanc.post("/instances", content=path.read_bytes()).json() for path in exported[1:]]
    assert [resource["Status"] for resource in stored] == ["Success"] * 3
    assert len({resource["ParentStudy"] for resource in stored}) == 1
    series = orthanc.get(f"/studies/{stored[0]['ParentStudy']}/series").json()
    assert {resource["MainDicomTags"]["Modality"] for resource in series} == {"OP", "SEG", "SR"}
