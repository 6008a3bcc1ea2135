"""Measuring search on an archive's own diagnoses, and drawing advice for later searches from what is measured."""
