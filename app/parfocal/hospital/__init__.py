"""DICOMweb, resumable uploads and webhooks."""
