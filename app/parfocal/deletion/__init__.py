"""Deleting slides and patients, with all that was stored of them."""
