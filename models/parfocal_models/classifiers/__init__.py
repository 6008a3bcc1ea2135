"""Slide classifiers over bags: attention MIL and the cluster barcode."""
