"""What is said of slides and patients, and which of it holds."""
