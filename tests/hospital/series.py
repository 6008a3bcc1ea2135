"""DICOM series to put in a PACS."""

import io

import numpy as np
import pydicom
from PIL import Image
from pydicom.dataset import Dataset, FileMetaDataset
from pydicom.encaps import encapsulate
from pydicom.uid import JPEGBaseline8Bit, VLWholeSlideMicroscopyImageStorage, generate_uid


def stamp(datasets, accession, patient, study_uid=None, **attributes):
    study_uid, series_uid = study_uid or generate_uid(), generate_uid()
    for dataset in datasets:
        dataset.SpecificCharacterSet = "ISO_IR 192"
        dataset.StudyInstanceUID, dataset.SeriesInstanceUID = study_uid, series_uid
        dataset.SOPInstanceUID = dataset.file_meta.MediaStorageSOPInstanceUID = generate_uid()
        dataset.update({"AccessionNumber": accession, "PatientID": patient, **attributes})
    return datasets


def real_series(test_data, accession, patient, **attributes):
    """A copy of the public series, which has no identifiers of its own."""
    paths = sorted((test_data / "formats/cmu1-series").iterdir())
    return stamp([pydicom.dcmread(path) for path in paths], accession, patient, **attributes)


def small_series(accession="S26-1", patient="P1", instances=2, padding_bytes=0, **attributes):
    """Enough of a whole-slide series to be stored and fetched. The last instance is the largest."""
    return stamp([_instance(level, padding_bytes) for level in range(instances)], accession, patient, **attributes)


def _instance(level, padding_bytes):
    dataset = Dataset()
    dataset.file_meta = FileMetaDataset()
    dataset.file_meta.TransferSyntaxUID = JPEGBaseline8Bit
    dataset.SOPClassUID = dataset.file_meta.MediaStorageSOPClassUID = VLWholeSlideMicroscopyImageStorage
    dataset.preamble = bytes(128)
    dataset.update({"Modality": "SM", "Rows": 16, "Columns": 16, "SamplesPerPixel": 3, "BitsAllocated": 8})
    Image.new("RGB", (16, 16), "pink").save(tile := io.BytesIO(), "JPEG")
    padding = np.random.default_rng(level).bytes(padding_bytes + 100 * level)
    dataset.PixelData = encapsulate([tile.getvalue() + padding])
    dataset["PixelData"].VR, dataset["PixelData"].is_undefined_length = "OB", True
    return dataset
