"""Search pathology slide archives by appearance."""
