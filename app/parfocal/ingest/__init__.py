"""How slides come in: by upload, by reference, from folders or as imported features."""
