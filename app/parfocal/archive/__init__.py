"""What every feature builds on: the open archive, and its slides, roots, bags, recipes and tombstones."""
