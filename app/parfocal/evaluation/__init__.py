"""Measuring search on the archive's own diagnoses, and keeping the results."""
