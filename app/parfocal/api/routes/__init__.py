"""Routes: thin callers of the archive's functions. Their function names are the operation ids."""
