"""Training on the archive: who is trained on, the classifiers that result, and their predictions."""
