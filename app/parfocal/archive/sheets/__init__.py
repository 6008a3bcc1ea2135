"""Metadata sheets."""
