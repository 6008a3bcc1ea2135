"""Who did what, and what must stay deleted."""
