"""Slides, metadata, bags, generations, and the live index that follows them."""
