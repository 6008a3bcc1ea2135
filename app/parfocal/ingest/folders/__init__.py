"""Slides that stay in their own folders, which are scanned or watched."""
