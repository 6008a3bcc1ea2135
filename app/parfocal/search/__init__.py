"""Bags to rankings: indexes, kernels, fusion, votes and evaluation. No database, no web."""
