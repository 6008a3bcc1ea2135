"""Speed and accuracy measurements, each beside its peer in the same run."""
