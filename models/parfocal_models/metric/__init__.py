"""The `learned` metric: a Euclidean space fitted to an archive's diagnoses."""
