"""Patches in, features out."""

from parfocal_models.encoders.encoder import Encoder, load_encoders

__all__ = ["Encoder", "load_encoders"]
