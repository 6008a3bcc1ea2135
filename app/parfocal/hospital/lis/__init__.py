"""The laboratory information system's messages about cases and patients."""
