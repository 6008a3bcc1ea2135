"""Backing up, restoring and checking an archive."""
