"""The one failure this package reports."""


class ModelError(ValueError):
    """A model cannot be loaded or fitted as asked. The message names the cause and the remedy."""
