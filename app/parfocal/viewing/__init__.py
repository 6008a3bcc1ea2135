"""Pixels for the service, decoded outside its own process."""
