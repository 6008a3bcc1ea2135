"""Rows of metadata sheets, kept for slides that arrive later."""
