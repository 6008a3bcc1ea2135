"""Files to pixels: readers, scale, tissue and the patch plan. No database, no web."""
