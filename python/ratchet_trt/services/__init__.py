"""The ways into a hospital: an HTTP service and a DICOM node."""
