"""Fetching slides from a PACS by DICOMweb."""
