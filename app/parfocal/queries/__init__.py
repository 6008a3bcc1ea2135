"""Searches, from request to reply."""
