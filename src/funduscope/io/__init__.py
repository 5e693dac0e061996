"""Image and DICOM decoding, tables and atomic writes."""
