"""DICOMweb, cases and webhooks."""
