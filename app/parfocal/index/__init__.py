"""From stored bags to the index that answers searches, and keeping that current."""
