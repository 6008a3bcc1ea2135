"""Arrays in, arrays out: encoders, hashing, the learned metric, classifiers and training."""
