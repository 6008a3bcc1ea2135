"""Searches by a region or a picture, which compare patches and not whole slides."""
