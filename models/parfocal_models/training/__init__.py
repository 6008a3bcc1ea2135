"""Trains encoders and the tissue U-Net, and holds what every trainer shares."""
