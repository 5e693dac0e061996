"""DICOM photographs as cameras write them, for tests and benchmarks."""

import io

import numpy as np
import pydicom
from PIL import Image
from pydicom import uid
from pydicom.encaps import encapsulate

OPHTHALMIC = uid.OphthalmicPhotography8BitImageStorage
PRIVATE = {"PatientName": "Zzyzx^Ünïcode", "PatientID": "QX7731", "PatientBirthDate": "19510203"}


def make_dataset(rgb, sop_class=OPHTHALMIC, bits=8, **attributes):
    dataset = pydicom.Dataset()
    dataset.set_pixel_data(rgb, "RGB", bits)
    dataset.update(
        {
            "SpecificCharacterSet": "ISO_IR 100",
            "SOPClassUID": sop_class,
            "StudyInstanceUID": uid.generate_uid(),
            "SeriesInstanceUID": uid.generate_uid(),
            "StudyDate": "20240506",
            "StudyTime": "101500",
            "StudyID": "1",
            "Modality": "OP",
            **PRIVATE,
            **attributes,
        }
    )
    return dataset


def encapsulate_jpeg(dataset, content, colours="YBR_FULL_422", syntax=uid.JPEGBaseline8Bit):
    dataset.file_meta.TransferSyntaxUID = syntax
    dataset.PhotometricInterpretation = colours
    dataset.LossyImageCompression = "01"
    dataset.PixelData = encapsulate([content])
    dataset["PixelData"].is_undefined_length = True
    return dataset


def encode_jpeg(rgb, **options):
    content = io.BytesIO()
    Image.fromarray(np.asarray(rgb)).save(content, "JPEG", quality=92, **options)
    return content.getvalue()


def save_dataset(dataset, path):
    dataset.save_as(path, enforce_file_format=True)
    return path
